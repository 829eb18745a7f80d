"""Implements `tosa-convert`, which converts an ONNX model to a TOSA file."""

import os
from dataclasses import fields
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from tosa_tools.cli.command import Flag, command, finish, out_flag
from tosa_tools.cli.declared import flags_of, keywords_from
from tosa_tools.cli.destinations import checked_destination, refuse_stdout, spare_external_data
from tosa_tools.cli.display import counted, format_size, show_comparison
from tosa_tools.cli.layer_display import show_divergence
from tosa_tools.cli.search_display import (
    show_alternatives,
    show_fp32_nodes,
    show_search,
    show_speed,
)
from tosa_tools.cli.terminal import (
    print_json,
    progress,
    say,
    say_table,
    show_notes,
)
from tosa_tools.options import (
    ConvertOptions,
    Preprocessing,
)
from tosa_tools.support.declaring import OTHER
from tosa_tools.support.errors import InvalidModelError, UsageError, VerificationError, abridged
from tosa_tools.support.files import is_tosa_file
from tosa_tools.support.overwriting import suffix_of_model

if TYPE_CHECKING:
    from tosa_tools.api.model import Model
    from tosa_tools.comparison.result import Result
    from tosa_tools.runtime.ports import Port

_MOST_STATES = 4


@command(
    click.Argument(["source"], metavar="MODEL"),
    click.Argument(["vela_flags"], metavar="[-- VELA_FLAGS...]", nargs=-1),
    out_flag("FILE", "Where to write, by default MODEL with .tosa. A .mlir file gets MLIR text."),
    *flags_of(ConvertOptions),
    Flag(["--dry-run"], OTHER, is_flag=True, help="Do everything but write."),
    *flags_of(Preprocessing),
    examples=[
        "tosa-convert model.onnx --verify",
        "tosa-convert model.onnx -o out.tosa --dim batch=1",
        "tosa-convert vad.onnx --shape input=1,576 --shape state=2,1,128 --const sr=16000",
        "tosa-convert model.onnx --target ethos-u85 --quantize auto --calibration samples.npz",
        "tosa-convert kws.onnx --accelerator ethos-u55-128 --quantize auto --calibration words.npz "
        "--max-drop 1",
        "tosa-convert int8.onnx --accelerator ethos-u55-128 --sram 256K --stream frames=1:8",
        "tosa-convert net.onnx --quantize int8 --calibration photos --mean 0.5 --std 0.25",
        "tosa-convert model.onnx -o model.mlir",
        "tosa-convert model.onnx --dry-run",
    ],
)
def app(
    source: str,
    vela_flags: tuple[str, ...],
    out: str | None,
    dry_run: bool,
    as_json: bool,
    **flags: Any,
) -> None:
    """Convert an ONNX model to TOSA 1.0, or save a TOSA file again. The result is validated."""
    keywords, is_tosa = keywords_from(ConvertOptions, flags), is_tosa_file(source)
    force = keywords.get("force", False)
    if vela_flags and not vela_flags[0].startswith("-"):
        raise UsageError(f"only one model can be given, and {vela_flags[0]} is a second")
    keywords |= {"vela_flags": [*vela_flags]} if vela_flags else {}
    if out is None and not dry_run and not os.path.isfile(source):
        raise UsageError(f"{source} is no file to name the result after; give a name with -o")
    out = str(Path(source).with_suffix(".tosa")) if out is None else out
    if not dry_run:
        data = flags["inputs"], flags["calibration"]
        checked_destination(out, suffix_of_model(out), source, *data, force=force)
        if "html" in keywords and os.path.realpath(keywords["html"]) == os.path.realpath(out):
            raise UsageError(f"{out} cannot hold both the model and the page")
        if not is_tosa:
            spare_external_data(Path(out), Path(source))
    if "html" in keywords:
        refuse_stdout(keywords["html"])
    model = _reloaded(source, keywords) if is_tosa else _converted(source, keywords)
    comparison = model.verification
    ok = comparison is None or comparison.ok
    if ok and not dry_run:
        model.save(out, force=force)
    elif ok:
        model.serialized()  # A dry run must also fail if the model is too large for a file.
    summary = _summary(model, Path(out), ok and not dry_run, comparison)
    if as_json:
        print_json(summary)
    else:
        _show(summary, model, keywords.get("quantize"))
        if "html" in keywords:
            say(f"Wrote {keywords['html']}")
    finish(ok)


def _converted(source: str, keywords: dict[str, Any]) -> "Model":
    """Return the model, even if it fails its verification. The summary then says so."""
    from tosa_tools.api.convert import convert

    try:
        with progress("Calibrating" if "calibration" in keywords else "Converting") as advance:
            model = convert(source, progress=advance, **keywords)
    except VerificationError as error:
        model = error.refused
    notes: list[Model | Result] = [model, *filter(None, [model.verification])]
    show_notes(
        dict.fromkeys(line for each in notes for line in each.preprocessing),
        dict.fromkeys(line for each in notes for line in each.warnings),
    )
    return model


def _reloaded(source: str, keywords: dict[str, Any]) -> "Model":
    from tosa_tools.api.model import load

    target, _ = keywords.pop("target", "generic"), keywords.pop("force", False)
    if any(value != getattr(ConvertOptions(), name) for name, value in keywords.items()):
        raise UsageError(
            f"{source} is a TOSA file, and flags such as --shape or --verify need an ONNX model"
        )
    model = load(source)
    if not (report := model.validate(target=target)).ok:
        raise InvalidModelError(f"{source} is not valid for target '{target}':", report.errors)
    return model


def _summary(
    model: "Model", path: Path, written: bool, comparison: "Result | None"
) -> dict[str, Any]:
    from tosa_tools.metrics.top1 import top1_to_json
    from tosa_tools.search.log import Cost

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
        "states": model.states,
        **(vars(model.cost) if model.cost else dict.fromkeys(x.name for x in fields(Cost))),
        "rewrites": [vars(each) for each in model.rewrites],
        "trials": [each.to_json() for each in model.trials],
        "snr_db": model.snr_db,
        "agreement": model.agreement,
        **top1_to_json(model.top1),
        "alternatives": [each.to_json() for each in model.alternatives],
        "precision": {node: vars(each) for node, each in model.precision.items()},
        "widened": [vars(each) for each in model.widened],
        "float_nodes": [vars(origin) for origin in model.float_nodes],
        "fp32_nodes": [vars(each) for each in model.fp32_nodes],
        "preprocessing": model.preprocessing,
        "warnings": model.warnings,
        "verification": comparison.to_json() if comparison else None,
        "errors": [each.to_json() for each in comparison.failures] if comparison else [],
    }


def _show(summary: dict[str, Any], model: "Model", quantize: str | None) -> None:
    comparison = model.verification
    samples = "held-out samples" if quantize else "the calibration data"
    if summary["written"]:
        say(f"Wrote {summary['path']}", "bold green")
    elif comparison is None or comparison.ok:
        say(f"Would write {summary['path']}", "bold")
    else:
        say(f"Did not write {summary['path']}: {comparison.refusal}", "bold red")
    say_table(
        (port.role, port.name, f"{port.dtype} {list(port.shape)}{_meaning(port)}")
        for port in (*model.inputs, *model.outputs)
    )
    if states := summary["states"]:
        say(f"  Feed back: {abridged((f'{y} to {x}' for x, y in states.items()), _MOST_STATES)}")
    size, requires = format_size(summary["weight_bytes"]), summary["requires"]
    needs = ", ".join([*requires["profiles"], *requires["extensions"]])
    operators = counted(summary["operators"], "operator")
    say(f"  {operators}, {size} of weights; needs {needs or 'any profile'}")
    for name, snr in summary["snr_db"].items():
        closeness = "equal to" if snr == float("inf") else f"{snr:.1f} dB from"
        say(f"  {name}: {closeness} the float model, on {samples}")
    for name, share in summary["agreement"].items():
        what = "has the float model's top-1 in" if name in summary["snr_db"] else "agrees in"
        say(f"  {name}: {what} {share:.1%} of {samples}")
    if model.top1:
        say(f"  {model.top1}")
    show_fp32_nodes(summary["fp32_nodes"])
    if quantize == "auto":
        show_search(summary["precision"], summary["widened"])
    show_speed(summary)
    show_alternatives(model.alternatives)
    if comparison:
        show_comparison(comparison)
        show_divergence(comparison.first_divergence)


def _meaning(port: "Port") -> str:
    if port.encoding.pixels:
        return ", read as uint8: pixels from 0 to 255"
    safe = ", for values from {} to {}".format(*port.range) if port.range else ""
    if port.scale is None:
        return safe
    return f", scale {port.scale:.6g}, zero point {port.zero_point}{safe}"
