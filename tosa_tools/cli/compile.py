"""Implements `tosa-compile`, which compiles a TOSA file for a device."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

from tosa_tools.cli import data_flags
from tosa_tools.cli.common import (
    ForceFlag,
    JsonFlag,
    VersionFlag,
    command,
    make_app,
    print_json,
    progress,
    relay,
    say,
    say_table,
)
from tosa_tools.cli.data_flags import DATA_HELP, dataset, preprocessing_from, show_remarks
from tosa_tools.cli.destinations import check_folder, checked_destination
from tosa_tools.cli.display import ACCELERATOR_NAMES, counted, format_size
from tosa_tools.cli.parsing import parse_size
from tosa_tools.errors import UsageError
from tosa_tools.files import write_files
from tosa_tools.overwriting import check_destination, refuse_overwriting

if TYPE_CHECKING:
    from tosa_tools.backends.result import Compiled

app = make_app()
_MOST_NODES = 15


@command(
    app,
    examples=[
        "tosa-compile net.tosa --accelerator ethos-u55-128 -o firmware",
        "tosa-compile net.tosa --accelerator ethos-u85-256 --sram 256K --html cycles.html",
        "tosa-compile net.tosa --accelerator ethos-u65-256 -o out -- --memory-mode Dedicated_Sram",
        "tosa-compile net.tosa --accelerator vulkan -o out",
    ],
)
def main(
    path: Annotated[Path, Argument(metavar="FILE", help="The TOSA file.")],
    accelerator: Annotated[
        str,
        Option("--accelerator", metavar="NAME", help=f"{ACCELERATOR_NAMES}."),
    ],
    vela_flags: Annotated[
        list[str] | None, Argument(metavar="[-- VELA_FLAGS...]", help="Passed on to Vela.")
    ] = None,
    folder: Annotated[
        Path | None,
        Option("-o", "--out", metavar="DIR", help="Where to write. Without it, only the report."),
    ] = None,
    sram: Annotated[
        str | None, Option("--sram", metavar="SIZE", help="The most SRAM to use, such as 256K.")
    ] = None,
    inputs: Annotated[
        list[str] | None,
        Option("--inputs", metavar="DATA", help=f"For the test vector. {DATA_HELP}"),
    ] = None,
    page: Annotated[
        str | None, Option("--html", metavar="FILE", help="Draw the costs on one page.")
    ] = None,
    sample_rate: data_flags.SampleRateFlag = None,
    hop: data_flags.HopFlag = None,
    audio_max: data_flags.AudioMaxFlag = None,
    mean: data_flags.MeanFlag = None,
    std: data_flags.StdFlag = None,
    pixel_max: data_flags.PixelMaxFlag = None,
    channel_order: data_flags.ChannelOrderFlag = None,
    resize: data_flags.ResizeFlag = None,
    columns: data_flags.ColumnsFlag = None,
    decimal: data_flags.DecimalFlag = None,
    header: data_flags.HeaderFlag = None,
    force: ForceFlag = False,
    as_json: JsonFlag = False,
    version: VersionFlag = False,
) -> None:
    """Compile a TOSA file into firmware's files for an Ethos-U, or into a VGF for Vulkan.

    For an Ethos-U, it reports the cycles of each ONNX node, and the memory.
    """
    data = dataset(inputs, preprocessing_from(locals(), bool(inputs)))
    from tosa_tools.backends.compiling import compile

    html = None if page is None else Path(page)
    budget, flags = None if sram is None else parse_size("--sram", sram), vela_flags or []
    if html and accelerator == "vulkan":
        raise UsageError("--html draws Vela's estimates, and there are none for Vulkan")
    if folder:
        check_folder(folder)
    if page is not None and Path(page).parent == folder and not folder.exists():
        check_destination(page, ".html", force)  # Its folder is made later.
    elif page is not None:
        checked_destination(page, ".html", path, inputs, force=force)
    with progress("Compiling"):
        compiled = compile(
            path, accelerator=accelerator, sram=budget, inputs=data, vela_flags=flags
        )
    if any(flag.startswith(("--verbose", "--show")) for flag in flags):
        relay(compiled.log)
    show_remarks(compiled.preprocessing, compiled.warnings)
    written = _write(compiled, path, inputs, folder, html, force)
    if as_json:
        print_json({"ok": True} | compiled.to_json() | {"files": written})
        return
    done = f"Wrote {', '.join(map(str, written))}"
    say(done if written else "Compiled without -o, so nothing is written", "bold green")
    if compiled.cycles is not None:
        _show_costs(compiled)


def _write(
    compiled: "Compiled",
    path: Path,
    inputs: object,
    folder: Path | None,
    html: Path | None,
    force: bool,
) -> list[Path]:
    """Write the files and the page together, so that a failure leaves none of them."""
    from tosa_tools.backends.page import render

    contents = {folder / name: data for name, data in compiled.files.items()} if folder else {}
    for destination in contents:
        refuse_overwriting(destination, path)
        check_destination(destination, destination.suffix, force)
    if html:
        contents[html] = render(compiled, path.name, inputs).encode()
    write_files(contents)
    return list(contents)


def _show_costs(compiled: "Compiled") -> None:
    sizes = compiled.sram_bytes, compiled.flash_bytes, compiled.arena_bytes
    sram, flash, arena = (format_size(size or 0) for size in sizes)
    say(f"  Vela's estimate for {compiled.accelerator}, {compiled.system}, {compiled.memory_mode}:")
    say(f"  {compiled.cycles:,} cycles, {1000 * (compiled.seconds or 0):.3g} ms")
    say(f"  {sram} of SRAM, {flash} of flash; the tensor arena takes {arena}")
    say(f"  The test vector adds {format_size(compiled.test_vector_bytes or 0)} of flash")
    if compiled.fast_memory_bytes:
        say(f"  Give ethosu_init a fast memory of {compiled.fast_memory_bytes:,} bytes or more")
    total = sum(node.cycles for node in compiled.nodes) or 1
    costs = [(node.cycles, node.op_type, node.node) for node in compiled.nodes[:_MOST_NODES]]
    if rest := compiled.nodes[_MOST_NODES:]:
        costs.append((sum(node.cycles for node in rest), "", counted(len(rest), "other node")))
    width = max(len(f"{total:,}"), len("cycles"))
    rows = [(f"{cycles:{width},}", f"{cycles / total:6.1%}", *names) for cycles, *names in costs]
    heading = ("cycles".rjust(width), " share", "type", "node")
    say_table([heading, *rows], ["dim", *[None] * len(rows)])
