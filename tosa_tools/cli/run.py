"""Implements `tosa-run`, which runs a TOSA file on given inputs."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

from tosa_tools.cli.common import (
    JsonFlag,
    VersionFlag,
    command,
    make_app,
    print_json,
    progress,
    say,
    say_table,
)
from tosa_tools.cli.destinations import check_destination
from tosa_tools.cli.display import INPUTS_HELP, counted
from tosa_tools.cli.parsing import parse_size

if TYPE_CHECKING:
    from tosa_tools.data.samples import Samples
    from tosa_tools.model import Model
    from tosa_tools.spec.types import Array

app = make_app()


@command(
    app,
    examples=[
        "tosa-run model.tosa --inputs inputs.npz -o outputs.npz",
        "tosa-run vad.tosa --inputs input=audio.npy --inputs state=zeros.bin -o outputs.npz",
    ],
)
def main(
    path: Annotated[Path, Argument(metavar="FILE", help="The TOSA file.")],
    inputs: Annotated[
        list[str] | None, Option("--inputs", metavar="DATA", help=INPUTS_HELP)
    ] = None,
    destination: Annotated[
        Path | None,
        Option("-o", "--out", metavar="OUT.npz", help="Where to write. Without it, a preview."),
    ] = None,
    loop_limit: Annotated[
        int | None,
        Option(
            "--loop-limit",
            metavar="N",
            min=0,
            help="Limit on region calls; a loop iteration makes two.",
        ),
    ] = None,
    memory_limit: Annotated[
        str | None,
        Option("--memory-limit", metavar="SIZE", help="The most memory for tensors, such as 4G."),
    ] = None,
    as_json: JsonFlag = False,
    version: VersionFlag = False,
) -> None:
    """Run a TOSA file. The outputs of several samples are stacked along a new first axis."""
    from tosa_tools.data.archive import write_npz
    from tosa_tools.data.reader import read_samples
    from tosa_tools.data.stored import expected_inputs
    from tosa_tools.model import load

    limits = {} if loop_limit is None else {"loop_limit": loop_limit}
    if memory_limit is not None:
        limits["memory_limit"] = parse_size("--memory-limit", memory_limit)
    if destination:
        check_destination(destination, inputs or (), path)
    model = load(path)
    model.require_valid()
    samples = read_samples(expected_inputs(model.graph), inputs or ())
    outputs = _run_all(model, samples, limits)
    if destination:
        write_npz(destination, outputs)
    if as_json:
        tensors = [tensor.to_json() for tensor in model.outputs]
        print_json({"ok": True, "path": destination, "samples": len(samples), "outputs": tensors})
        return
    done = f"Wrote {destination}" if destination else "Ran without -o, so nothing is written"
    say(f"{done} ({counted(len(samples), 'sample')})", "bold green")
    say_table((name, f"{x.dtype.name} {list(x.shape)}", _preview(x)) for name, x in outputs.items())


def _run_all(model: "Model", samples: "Samples", limits: dict[str, int]) -> "dict[str, Array]":
    import numpy as np

    from tosa_tools.data.stored import with_signedness

    results = []
    with progress("Running") as advance:
        for sample in samples:
            model.reset()
            results.append(with_signedness(model.graph, model.run(sample.arrays, **limits)))
            advance(len(results), len(samples))
    if not samples.is_series:
        return results[0]
    return {name: np.stack([result[name] for result in results]) for name in results[0]}


def _preview(array: "Array", count: int = 6) -> str:
    values = [f"{x:.6g}" if isinstance(x, float) else str(x) for x in array.flat[:count].tolist()]
    return " ".join(values + ["..."] * (array.size > count))
