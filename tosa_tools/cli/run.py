"""Implements `tosa-run`, which runs a TOSA file on given inputs."""

from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

from tosa_tools.cli.common import (
    ExecutorFlag,
    JsonFlag,
    TimeLimitFlag,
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
from tosa_tools.errors import UsageError
from tosa_tools.messages import Message

if TYPE_CHECKING:
    from tosa_tools.data.samples import Samples
    from tosa_tools.data.states import Run
    from tosa_tools.model import Model
    from tosa_tools.spec.types import Array

app = make_app()


@command(
    app,
    examples=[
        "tosa-run model.tosa --inputs inputs.npz -o outputs.npz",
        "tosa-run vad.tosa --inputs input=audio.npy --inputs state=zeros.bin -o outputs.npz",
        "tosa-run int8.tosa --inputs image.npy --real",
        "tosa-run model.tosa --inputs inputs.npz --executor vulkan",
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
    real: Annotated[
        bool, Option("--real", help="Take and give real values, in ONNX's types and layout.")
    ] = False,
    executor: ExecutorFlag = "builtin",
    time_limit: TimeLimitFlag = None,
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
    from tosa_tools.comparison.runners.executors import check_limits, device_of, executor_for
    from tosa_tools.data.archive import write_npz
    from tosa_tools.model import load

    limits = {} if loop_limit is None else {"loop_limit": loop_limit}
    if memory_limit is not None:
        limits["memory_limit"] = parse_size("--memory-limit", memory_limit)
    if destination:
        check_destination(destination, inputs or (), path)
    model = load(path)
    model.require_valid()
    chosen = executor_for(model, executor, time_limit)
    check_limits(executor, limits)

    def run_stored(arrays: "Mapping[str, Array]") -> "dict[str, Array]":
        chosen.reset()
        return chosen.run(arrays, **limits)

    count, outputs = (_on_real_values if real else _on_stored_values)(
        model, run_stored, inputs or []
    )
    if destination:
        write_npz(destination, outputs)
    device = device_of(chosen)
    if as_json:
        tensors = [tensor.to_json() for tensor in model.outputs]
        summary = {"path": destination, "samples": count, "outputs": tensors, "device": device}
        print_json({"ok": True} | summary)
        return
    done = f"Wrote {destination}" if destination else "Ran without -o, so nothing is written"
    say(f"{done} ({counted(count, 'sample')}{f', on {device}' if device else ''})", "bold green")
    say_table((name, f"{x.dtype.name} {list(x.shape)}", _preview(x)) for name, x in outputs.items())


def _on_real_values(
    model: "Model", run: "Run", inputs: list[str]
) -> "tuple[int, dict[str, Array]]":
    from tosa_tools.comparison.runners.real_values import RealValues
    from tosa_tools.data.reader import read_samples

    values = RealValues(model)
    samples = read_samples(values.expected, inputs)
    return len(samples), _run_all(lambda x: values.from_stored(run(values.to_stored(x))), samples)


def _on_stored_values(
    model: "Model", run: "Run", inputs: list[str]
) -> "tuple[int, dict[str, Array]]":
    from tosa_tools.data.reader import read_samples
    from tosa_tools.data.stored import expected_inputs, with_signedness

    try:
        samples = read_samples(expected_inputs(model.graph), inputs)
        return len(samples), _run_all(lambda x: with_signedness(model.graph, run(x)), samples)
    except UsageError as error:
        ports = model.graph.record.inputs.values() if model.graph.record else ()
        if inputs and any(port.params or port.perm for port in ports):
            hint = "\nThe file takes stored values. For real ones in ONNX's layout, add --real."
            raise UsageError(Message(error.headline, hint), error.errors) from None
        raise


def _run_all(run: "Run", samples: "Samples") -> "dict[str, Array]":
    import numpy as np

    results = []
    with progress("Running") as advance:
        for sample in samples:
            results.append(run(sample.arrays))
            advance(len(results), len(samples))
    if not samples.is_series:
        return results[0]
    return {name: np.stack([result[name] for result in results]) for name in results[0]}


def _preview(array: "Array", count: int = 6) -> str:
    values = [f"{x:.6g}" if isinstance(x, float) else str(x) for x in array.flat[:count].tolist()]
    return " ".join(values + ["..."] * (array.size > count))
