"""Implements `tosa-compile`, which compiles a TOSA file for a device."""

from collections import Counter
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from tosa_tools.cli.command import command, out_flag
from tosa_tools.cli.declared import flags_of, keywords_from
from tosa_tools.cli.destinations import check_folder, checked_destination
from tosa_tools.cli.display import counted, format_size
from tosa_tools.cli.terminal import print_json, progress, relay, say, say_table, show_notes
from tosa_tools.options import CompileOptions, Preprocessing
from tosa_tools.support.errors import abridged
from tosa_tools.support.files import write_files
from tosa_tools.support.overwriting import check_destination, refuse_overwriting

if TYPE_CHECKING:
    from tosa_tools.firmware.result import Compiled

_MOST_NODES = 15


@command(
    click.Argument(["path"], metavar="FILE"),
    click.Argument(["vela_flags"], metavar="[-- VELA_FLAGS...]", nargs=-1),
    out_flag("DIR", "Where to write. All files are written, or none. Without it, only the report."),
    *flags_of(CompileOptions, Preprocessing),
    examples=[
        "tosa-compile net.tosa --accelerator ethos-u55-128 -o firmware",
        "tosa-compile net.tosa --accelerator ethos-u85-256 --sram 256K --html cycles.html",
        "tosa-compile net.tosa --accelerator ethos-u65-256 -o out -- --memory-mode Dedicated_Sram",
        "tosa-compile forest.tosa --accelerator cpu -o firmware --name forest",
        "tosa-compile net.tosa --accelerator vulkan -o out",
    ],
)
def app(
    path: str, vela_flags: tuple[str, ...], out: str | None, as_json: bool, **flags: Any
) -> None:
    """Compile a TOSA file into firmware's files for an Ethos-U or a CPU, or into a VGF for Vulkan.

    For an Ethos-U, it reports the cycles of each ONNX node, and the memory. VELA_FLAGS are passed
    on to Vela.
    """
    keywords = keywords_from(CompileOptions, flags)
    keywords["vela_flags"] = vela_flags
    options, folder = CompileOptions(**keywords), None if out is None else Path(out)
    from tosa_tools.api.compile import compile

    if folder:
        check_folder(folder)
    if (page := options.html) is not None and Path(page).parent == folder and not folder.exists():
        check_destination(page, ".html", options.force)  # Its folder is made later.
    elif page is not None:
        checked_destination(page, ".html", path, options.inputs, force=options.force)
    with progress("Compiling"):
        compiled = compile(path, **keywords | {"html": None})  # The page is written with the files.
    if any(flag.startswith(("--verbose", "--show")) for flag in vela_flags):
        relay(compiled.log)
    show_notes(compiled.preprocessing, compiled.warnings)
    written = _write(compiled, Path(path), folder, options)
    if as_json:
        print_json({"ok": True} | compiled.to_json() | {"files": written})
        return
    done = f"Wrote {', '.join(map(str, written))}"
    say(done if written else "Compiled without -o, so nothing is written", "bold green")
    if compiled.arena_bytes is not None:
        _show_verification(compiled)
        _show_cpu(compiled)
    if compiled.cycles is not None:
        _show_costs(compiled)


def _write(
    compiled: "Compiled", path: Path, folder: Path | None, options: CompileOptions
) -> list[Path]:
    """Write the files and the page together, so that a failure leaves none of them."""
    for name in compiled.files if folder else ():
        refuse_overwriting(Path(folder or "", name), path)
    contents = compiled.files_in(folder, options.force) if folder else {}
    if folder and len(contents) < len(compiled.files):
        show_notes([], [f"{folder} has a CMakeLists.txt of its own, which is left as it is"])
    if options.html is not None:
        from tosa_tools.report.compilation import render

        contents[Path(options.html)] = render(compiled, path.name, options.inputs).encode()
    write_files(contents)
    return list(contents)


def _show_verification(compiled: "Compiled") -> None:
    if (verified := compiled.verified) is None:
        say("  Not verified: the firmware was not executed", "yellow")
        return
    others = counted(verified.runs - 1, "random input")
    device = f"a simulated {compiled.accelerator}" if compiled.npu_parts else "this computer"
    say(f"  Verified on {device}: the test vector and {others}")
    for name, (low, high) in verified.narrowed.items():
        say(f"  Input '{name}' was tried from {low:,} to {high:,}; more can overflow the model")
    for repair in verified.repairs:
        place = f"{repair.op_type} node '{repair.node}'"
        say(f"  At {place}, Vela's firmware {repair.fault}; {repair.remedy} put that right")


def _show_cpu(compiled: "Compiled") -> None:
    if not compiled.npu_parts:
        arena, flash = (format_size(x or 0) for x in (compiled.arena_bytes, compiled.flash_bytes))
        say(f"  The arena takes {arena}, and the constants {flash} of flash")
    elif types := Counter(node.op_type for node in compiled.cpu_nodes):
        listed = abridged(f"{count} {name}" for name, count in types.most_common())
        say(f"  {counted(compiled.npu_parts, 'part')} on the NPU. On the CPU: {listed}")


def _show_costs(compiled: "Compiled") -> None:
    sizes = compiled.sram_bytes, compiled.flash_bytes, compiled.arena_bytes
    sram, flash, arena = (format_size(size or 0) for size in sizes)
    say(f"  Vela's estimate for {compiled.accelerator}, {compiled.system}, {compiled.memory_mode}:")
    say(f"  {compiled.cycles:,} cycles, {1000 * (compiled.seconds or 0):.3g} ms")
    say(f"  {sram} of SRAM, {flash} of flash; the arena takes {arena}")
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
