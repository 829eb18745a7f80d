"""Implements `tosa-run`, which runs a TOSA file on given inputs."""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

from tosa_tools.cli import data_flags
from tosa_tools.cli.common import (
    ExecutorFlag,
    ForceFlag,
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
from tosa_tools.cli.data_flags import DATA_HELP, dataset, preprocessing_from, show_remarks
from tosa_tools.cli.destinations import checked_destination
from tosa_tools.cli.display import counted
from tosa_tools.cli.parsing import parse_size
from tosa_tools.errors import UsageError
from tosa_tools.messages import Message

if TYPE_CHECKING:
    from tosa_tools.data.dataset import Dataset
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
    inputs: Annotated[list[str] | None, Option("--inputs", metavar="DATA", help=DATA_HELP)] = None,
    out: Annotated[
        str | None,
        Option(
            "-o",
            "--out",
            metavar="OUT.npz",
            help="Where to write; a single output also as .npy. Without it, a preview.",
        ),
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
    """Run a TOSA file. The outputs of several samples are stacked along a new first axis."""
    data = dataset(inputs, preprocessing_from(locals(), bool(inputs)))
    from tosa_tools.comparison.runners.executors import check_limits, device_of, executor_for
    from tosa_tools.data.archive import write_npy, write_npz
    from tosa_tools.model import load

    limits = {} if loop_limit is None else {"loop_limit": loop_limit}
    if memory_limit is not None:
        limits["memory_limit"] = parse_size("--memory-limit", memory_limit)
    suffix = ".npy" if out and out.lower().endswith(".npy") else ".npz"
    destination = (
        None if out is None else checked_destination(out, suffix, path, inputs, force=force)
    )
    model = load(path)
    model.require_valid()
    if suffix == ".npy" and len(model.outputs) != 1:
        raise UsageError(
            f"cannot write {out}: an .npy holds one array, and the model has "
            f"{counted(len(model.outputs), 'output')}; give a name that ends in .npz"
        )
    chosen = executor_for(model, executor, time_limit)
    check_limits(executor, limits)

    def run_stored(arrays: "Mapping[str, Array]") -> "dict[str, Array]":
        chosen.reset()
        return chosen.run(arrays, **limits)

    samples, outputs = (_on_real_values if real else _on_stored_values)(model, run_stored, data)
    count = len(samples)
    if destination and suffix == ".npy":
        write_npy(destination, *outputs.values())
    elif destination:
        write_npz(destination, outputs)
    device = device_of(chosen)
    if as_json:
        tensors = [tensor.to_json() for tensor in model.outputs]
        summary = {"path": destination, "samples": count, "outputs": tensors, "device": device}
        remarks = {"preprocessing": samples.preprocessing, "warnings": samples.warnings}
        print_json({"ok": True} | summary | remarks)
        return
    done = f"Wrote {destination}" if destination else "Ran without -o, so nothing is written"
    say(f"{done} ({counted(count, 'sample')}{f', on {device}' if device else ''})", "bold green")
    say_table((name, f"{x.dtype.name} {list(x.shape)}", _preview(x)) for name, x in outputs.items())


def _on_real_values(
    model: "Model", run: "Run", inputs: "Dataset | None"
) -> "tuple[Samples, dict[str, Array]]":
    from tosa_tools.comparison.runners.real_values import RealValues

    values = RealValues(model)
    samples = values.read(inputs or ())
    outputs = _run_all(lambda x: values.from_stored(run(values.to_stored(x))), samples)
    show_remarks((), clipped := tuple(values.clipping.warnings(len(samples))))
    return replace(samples, warnings=samples.warnings + clipped), outputs


def _on_stored_values(
    model: "Model", run: "Run", inputs: "Dataset | None"
) -> "tuple[Samples, dict[str, Array]]":
    from tosa_tools.data.reader import read_samples
    from tosa_tools.data.stored import expected_inputs, with_signedness

    try:
        samples = read_samples(expected_inputs(model.graph), inputs or ())
        return samples, _run_all(lambda x: with_signedness(model.graph, run(x)), samples)
    except UsageError as error:
        ports = model.graph.record.inputs.values() if model.graph.record else ()
        if inputs and any(port.params or port.perm for port in ports):
            hint = "\nThe file takes stored values. For real ones in ONNX's layout, add --real."
            raise UsageError(Message(error.headline, hint), error.errors) from None
        raise


def _run_all(run: "Run", samples: "Samples") -> "dict[str, Array]":
    import numpy as np

    show_remarks(samples.preprocessing, samples.warnings)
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
