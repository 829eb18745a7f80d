"""Implements `tosa-diff`, which compares a TOSA file with a reference."""

from pathlib import Path
from typing import Any

import click

from tosa_tools.cli.command import command, finish
from tosa_tools.cli.declared import flags_of, keywords_from
from tosa_tools.cli.destinations import refuse_stdout
from tosa_tools.cli.display import show_comparison
from tosa_tools.cli.layer_display import show_divergence, show_layers
from tosa_tools.cli.terminal import print_json, progress, say, show_notes
from tosa_tools.options import DiffOptions, Preprocessing


@command(
    click.Argument(["reference"]),
    click.Argument(["candidate"]),
    *flags_of(DiffOptions, Preprocessing),
    examples=[
        "tosa-diff model.onnx model.tosa",
        "tosa-diff model.onnx model.tosa --inputs samples.npz --json",
        "tosa-diff model.onnx model.tosa --layers --save-repro bug",
        "tosa-diff vad.onnx vad.tosa --inputs input=audio.npy --inputs state=zeros.bin",
        "tosa-diff vad.onnx vad.tosa --inputs frames.npz --state state=stateN --html drift.html",
        "tosa-diff float.tosa int8.tosa --inputs samples.npz",
        "tosa-diff model.tosa device_outputs.npz --inputs device_inputs.npz",
        "tosa-diff model.onnx model.tosa --executor vulkan",
        "tosa-diff model.onnx net.tosa --executor ethos-u55-128",
        "tosa-diff net.tosa firmware/net.tflite",
    ],
)
def app(reference: str, candidate: str, as_json: bool, **flags: Any) -> None:
    """Compare a TOSA file with its ONNX model, with another TOSA file, or with saved outputs.

    REFERENCE is an ONNX model, a TOSA file or saved outputs. CANDIDATE is a TOSA file, outputs
    saved from one, or the TFLite file that Vela made of it. The default tolerances follow the type
    and the scale of each output.
    """
    keywords = keywords_from(DiffOptions, flags)
    from tosa_tools.api.diff import diff

    if "html" in keywords:
        refuse_stdout(keywords["html"])
    with progress("Comparing") as advance:
        result = diff(Path(reference), Path(candidate), progress=advance, **keywords)
    show_notes(result.preprocessing, result.warnings)
    if as_json:
        print_json(result.to_json())
    else:
        show_comparison(result)
        if result.by_layer and keywords.keys() & {"layers", "save_repro"}:
            show_layers(result.by_layer, all(output.ok for output in result.outputs))
        else:
            show_divergence(result.first_divergence)
        if "html" in keywords:
            say(f"Wrote {keywords['html']}")
    finish(result.ok)
