"""Implements `tosa-run`, which runs a TOSA file on given inputs."""

from typing import TYPE_CHECKING, Any

import click

from tosa_tools.cli.command import command, force_flag, out_flag
from tosa_tools.cli.declared import datasets, flags_of, keywords_from
from tosa_tools.cli.destinations import checked_destination
from tosa_tools.cli.display import counted
from tosa_tools.cli.terminal import print_json, progress, say, say_table, show_notes
from tosa_tools.options import Preprocessing, RunOptions
from tosa_tools.support.errors import UsageError

if TYPE_CHECKING:
    from tosa_tools.spec.types import Array


@command(
    click.Argument(["path"], metavar="FILE"),
    click.Option(
        ["--inputs"],
        metavar="DATA",
        multiple=True,
        help="Arrays, recordings, pictures or tables, as FILE, FOLDER or NAME=FILE. "
        "Can be repeated.",
    ),
    out_flag("OUT.npz", "Where to write; a single output also as .npy. Without it, a preview."),
    *flags_of(RunOptions),
    force_flag(),
    *flags_of(Preprocessing),
    examples=[
        "tosa-run model.tosa --inputs inputs.npz -o outputs.npz",
        "tosa-run vad.tosa --inputs input=audio.npy --inputs state=zeros.bin -o outputs.npz",
        "tosa-run int8.tosa --inputs image.npy --real",
        "tosa-run model.tosa --inputs inputs.npz --executor vulkan",
        "tosa-run firmware/net.tflite --inputs inputs.npz -o outputs.npz",
    ],
)
def app(
    path: str, inputs: tuple[str, ...], out: str | None, force: bool, as_json: bool, **flags: Any
) -> None:
    """Run a TOSA file, or a TFLite file from Vela on a simulated Ethos-U.

    The outputs of several samples are stacked along a new first axis.
    """
    data = datasets({"inputs": inputs} if inputs else {}, flags).get("inputs", ())
    options = RunOptions(**keywords_from(RunOptions, flags))
    from tosa_tools.api.run import prepared, run_series
    from tosa_tools.data.archive import write_npy, write_npz
    from tosa_tools.runtime.ports import Signature

    suffix = ".npy" if out and out.lower().endswith(".npy") else ".npz"
    destination = (
        None if out is None else checked_destination(out, suffix, path, inputs, force=force)
    )
    with progress("Loading"):
        graph, executor = prepared(path, options)
    ports = [port.to_json() for port in Signature.of(graph).outputs]
    if suffix == ".npy" and len(ports) != 1:
        raise UsageError(
            f"cannot write {out}: an .npy holds one array, and the model has "
            f"{counted(len(ports), 'output')}; give a name that ends in .npz"
        )
    with progress("Running") as advance:
        series = run_series(graph, executor, data, options, advance)
    samples, outputs, device = series.samples, series.outputs, series.device
    show_notes(samples.preprocessing, samples.warnings)
    if destination and suffix == ".npy":
        write_npy(destination, *outputs.values())
    elif destination:
        write_npz(destination, outputs)
    if as_json:
        summary = {"path": destination, "samples": len(samples), "outputs": ports, "device": device}
        notes = {"preprocessing": samples.preprocessing, "warnings": samples.warnings}
        print_json({"ok": True} | summary | notes)
        return
    done = f"Wrote {destination}" if destination else "Ran without -o, so nothing is written"
    place = f", on {device}" if device else ""
    say(f"{done} ({counted(len(samples), 'sample')}{place})", "bold green")
    say_table((name, f"{x.dtype.name} {list(x.shape)}", _preview(x)) for name, x in outputs.items())


def _preview(array: "Array", count: int = 6) -> str:
    values = [f"{x:.6g}" if isinstance(x, float) else str(x) for x in array.flat[:count].tolist()]
    return " ".join([*values, "..."] if array.size > count else values)
