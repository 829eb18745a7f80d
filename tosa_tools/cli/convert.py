"""Implements `tosa-convert`, which converts an ONNX model to a TOSA file."""

import gc
import os
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Option

from tosa_tools.cli import data_flags
from tosa_tools.cli.common import (
    ForceFlag,
    JsonFlag,
    VersionFlag,
    command,
    finish,
    make_app,
    print_json,
    progress,
    say,
    say_table,
)
from tosa_tools.cli.data_flags import DATA_HELP, dataset, preprocessing_from, show_remarks
from tosa_tools.cli.destinations import checked_destination, spare_external_data
from tosa_tools.cli.display import TARGET_NAMES, counted, format_size, show_comparison
from tosa_tools.cli.layer_display import show_divergence
from tosa_tools.cli.parsing import (
    parse_constants,
    parse_dims,
    parse_ranges,
    parse_shapes,
    parse_states,
    parse_types,
)
from tosa_tools.cli.search_display import show_fp32_nodes, show_search
from tosa_tools.errors import UsageError
from tosa_tools.files import is_tosa_file
from tosa_tools.overwriting import suffix_of_model

if TYPE_CHECKING:
    from tosa_tools.comparison.session import Result
    from tosa_tools.data.dataset import Dataset
    from tosa_tools.model import Model

app = make_app()
Words = list[str] | None


@command(
    app,
    examples=[
        "tosa-convert model.onnx --verify",
        "tosa-convert model.onnx -o out.tosa --dim batch=1",
        "tosa-convert vad.onnx --shape input=1,576 --shape state=2,1,128 --const sr=16000",
        "tosa-convert model.onnx --target ethos-u85 --quantize auto --calibration samples.npz",
        "tosa-convert net.onnx --quantize int8 --calibration photos --mean 0.5 --std 0.25",
        "tosa-convert model.onnx -o model.mlir",
        "tosa-convert model.onnx --dry-run",
    ],
)
def main(
    source: Annotated[Path, Argument(metavar="MODEL", help="An ONNX model, or a TOSA file.")],
    out: Annotated[
        str | None,
        Option(
            "-o",
            "--out",
            metavar="FILE",
            help="Where to write, by default MODEL with .tosa. A .mlir file gets MLIR text.",
        ),
    ] = None,
    shape: Annotated[
        Words, Option("--shape", metavar="NAME=1,576", help="Pin an input's shape.")
    ] = None,
    dim: Annotated[
        Words, Option("--dim", metavar="NAME=1", help="Pin a named dimension in all inputs.")
    ] = None,
    const: Annotated[
        Words, Option("--const", metavar="NAME=VALUE", help="Fix an input to a number or a list.")
    ] = None,
    output: Annotated[
        Words, Option("--output", metavar="TENSOR", help="Cut the model at this ONNX tensor.")
    ] = None,
    start: Annotated[
        Words, Option("--from", metavar="TENSOR", help="Start the model at this ONNX tensor.")
    ] = None,
    target: Annotated[
        str, Option("--target", metavar="NAME", help=f"The kind of device: {TARGET_NAMES}.")
    ] = "generic",
    rnn: Annotated[
        str, Option("--rnn", metavar="auto|unroll|loop", help="The form of recurrent layers.")
    ] = "auto",
    quantize: Annotated[
        str | None,
        Option(
            "--quantize",
            metavar="auto|int8|int16",
            help="Quantise: by a search, or to this activation type.",
        ),
    ] = None,
    min_snr: Annotated[
        float | None,
        Option(
            "--min-snr",
            metavar="DB",
            help="The accuracy to reach: by default 25 for auto, 20 for int8 and int16, and 45 "
            "for --float16. 0 refuses no file for its accuracy or its data.",
        ),
    ] = None,
    precision: Annotated[
        Words,
        Option(
            "--precision",
            metavar="PATTERN=int8|int16",
            help="Fix the type of the nodes whose name or operator matches.",
        ),
    ] = None,
    io_type: Annotated[
        Words,
        Option(
            "--io-type",
            metavar="NAME=int8|int16|int32|float32",
            help="Fix the type of an input or output.",
        ),
    ] = None,
    input_range: Annotated[
        Words,
        Option("--range", metavar="INPUT=LOW,HIGH", help="The values that an input takes."),
    ] = None,
    budget: Annotated[
        float,
        Option(metavar="FACTOR", help="Multiply the limits on folding, unrolling and functions."),
    ] = 1.0,
    float16: Annotated[
        bool, Option("--float16", help="Narrow weights and activations to FP16 where that is safe.")
    ] = False,
    calibration: Annotated[
        Words,
        Option(
            "--calibration",
            metavar="DATA",
            help=f"Samples for --quantize or --float16. {DATA_HELP}",
        ),
    ] = None,
    state: Annotated[
        Words,
        Option("--state", metavar="INPUT=OUTPUT", help="An output that is fed back to an input."),
    ] = None,
    io_layout: Annotated[
        str, Option("--io-layout", metavar="onnx|nhwc", help="The order of 4-D inputs and outputs.")
    ] = "onnx",
    verify: Annotated[
        bool, Option("--verify", help="Compare with onnxruntime, and write only on a match.")
    ] = False,
    inputs: Annotated[
        Words,
        Option(
            "--inputs",
            metavar="DATA",
            help="Samples for --verify, instead of those of --calibration.",
        ),
    ] = None,
    dry_run: Annotated[bool, Option("--dry-run", help="Do everything but write.")] = False,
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
    """Convert an ONNX model to TOSA 1.0. The result is validated before it is written."""
    preprocessing = preprocessing_from(locals(), bool(inputs or calibration))
    if inputs and not verify:
        raise UsageError("--inputs is the data for --verify, which was not given")
    options: dict[str, Any] = {
        "shapes": parse_shapes(shape or ()),
        "dims": parse_dims(dim or ()),
        "constants": parse_constants(const or ()),
        "outputs": output,
        "from_tensors": start,
        "quantize": quantize,
        "calibration": dataset(calibration, preprocessing),
        "min_snr": min_snr,
        "float16": float16,
        "precision": parse_types("--precision", precision or (), "PATTERN=int16"),
        "io_types": parse_types("--io-type", io_type or (), "NAME=int16"),
        "ranges": parse_ranges(input_range or ()),
        "states": parse_states(state or ()),
    }
    changed_forms = (rnn, io_layout, budget) != ("auto", "onnx", 1)
    is_tosa = is_tosa_file(source)
    if out is None and not dry_run and not os.path.isfile(source):
        raise UsageError(f"{source} is no file to name the result after; give a name with -o")
    out = str(source.with_suffix(".tosa")) if out is None else out
    destination = Path(out)
    if not dry_run:
        checked_destination(out, suffix_of_model(out), source, inputs, calibration, force=force)
        if not is_tosa:
            spare_external_data(destination, source)
    if is_tosa:
        model = _reload(source, target, any(options.values()) or verify or changed_forms)
    else:
        from tosa_tools.pipeline.convert import convert

        options |= {"target": target, "rnn": rnn, "io_layout": io_layout, "budget": budget}
        with progress("Calibrating" if calibration else "Converting") as advance:
            model = convert(source, progress=advance, **options)
    show_remarks(model.preprocessing, model.warnings)
    comparison = None
    if verify:
        from tosa_tools.pipeline.verification import as_written

        model = as_written(model)
        gc.collect()  # The converted graph has cycles, and holds a second copy of the weights.
        comparison = _verify(source, model, dataset(inputs or calibration, preprocessing), min_snr)
    ok = comparison is None or comparison.ok
    if ok and not dry_run:
        model.save(destination, force=force)
    elif ok:
        model.serialized()  # A dry run must also fail if the model is too large for a file.
    summary = _summary(model, destination, ok and not dry_run, comparison)
    if as_json:
        print_json(summary)
    else:
        _show(summary, comparison, quantize)
    finish(ok)


def _reload(source: Path, target: str, has_onnx_flags: bool) -> "Model":
    from tosa_tools.errors import InvalidModelError
    from tosa_tools.model import load

    if has_onnx_flags:
        raise UsageError(
            f"{source} is a TOSA file, and flags such as --shape or --verify need an ONNX model"
        )
    model = load(source)
    if not (report := model.validate(target=target)).ok:
        raise InvalidModelError(f"{source} is not valid for target '{target}':", report.errors)
    return model


def _verify(
    source: Path, model: "Model", inputs: "Dataset | None", min_snr: float | None
) -> "Result":
    from tosa_tools.comparison.session import diff
    from tosa_tools.pipeline.verification import verified_snr

    with progress("Verifying") as advance:
        result = diff(source, model, inputs=inputs, progress=advance, min_snr=verified_snr(min_snr))
    show_remarks(
        (line for line in result.preprocessing if line not in model.preprocessing),
        (warning for warning in result.warnings if warning not in model.warnings),
    )
    return result


def _summary(
    model: "Model", path: Path, written: bool, comparison: "Result | None"
) -> dict[str, Any]:
    operators = list(model.graph.operators())
    weights = [operator.output for operator in operators if operator.kind == "CONST"]
    return {
        "ok": comparison is None or comparison.ok,
        "path": str(path),
        "written": written,
        "inputs": [tensor.to_json() for tensor in model.inputs],
        "outputs": [tensor.to_json() for tensor in model.outputs],
        "operators": sum(operator.kind not in ("CONST", "CONST_SHAPE") for operator in operators),
        "weight_bytes": sum(value.dtype.byte_size(value.size) for value in weights),
        "requires": model.validate().requires.to_json(),
        "snr_db": model.snr_db,
        "agreement": model.agreement,
        "precision": {node: vars(each) for node, each in model.precision.items()},
        "widened": [vars(each) for each in model.widened],
        "float_nodes": [vars(origin) for origin in model.float_nodes],
        "fp32_nodes": [vars(each) for each in model.fp32_nodes],
        "preprocessing": model.preprocessing,
        "warnings": model.warnings,
        "verification": comparison.to_json() if comparison else None,
        "errors": _errors(comparison) if comparison else [],
    }


def _errors(comparison: "Result") -> list[dict[str, Any]]:
    from tosa_tools.pipeline.verification import failures

    return [failure.to_json() for failure in failures(comparison)]


def _show(summary: dict[str, Any], comparison: "Result | None", quantize: str | None) -> None:
    samples = "held-out samples" if quantize else "the calibration data"
    if summary["written"]:
        say(f"Wrote {summary['path']}", "bold green")
    elif comparison is None or comparison.ok:
        say(f"Would write {summary['path']}", "bold")
    else:
        from tosa_tools.pipeline.verification import refusal

        say(f"Did not write {summary['path']}: {refusal(comparison)}", "bold red")
    say_table(
        (direction, tensor["name"], f"{tensor['dtype']} {tensor['shape']}{_quantization(tensor)}")
        for direction in ("input", "output")
        for tensor in summary[f"{direction}s"]
    )
    size, requires = format_size(summary["weight_bytes"]), summary["requires"]
    needs = ", ".join([*requires["profiles"], *requires["extensions"]])
    operators = counted(summary["operators"], "operator")
    say(f"  {operators}, {size} of weights; needs {needs or 'any profile'}")
    for name, snr in summary["snr_db"].items():
        closeness = "equal to" if snr == float("inf") else f"{snr:.1f} dB from"
        say(f"  {name}: {closeness} the float model, on {samples}")
    for name, share in summary["agreement"].items():
        say(f"  {name}: {share:.1%} agree with the float model, on {samples}")
    show_fp32_nodes(summary["fp32_nodes"])
    if quantize == "auto":
        show_search(summary["precision"], summary["widened"])
    if comparison:
        show_comparison(comparison)
        show_divergence(comparison.first_divergence)


def _quantization(tensor: dict[str, Any]) -> str:
    safe = ", for values from {} to {}".format(*tensor["range"]) if "range" in tensor else ""
    if tensor["scale"] is None:
        return safe
    return f", scale {tensor['scale']:.6g}, zero point {tensor['zero_point']}{safe}"
