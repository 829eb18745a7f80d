"""Implements `tosa-diff`, which compares a TOSA file with a reference."""

from dataclasses import replace
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from tosa_tools.cli import data_flags
from tosa_tools.cli.common import (
    ExecutorFlag,
    ForceFlag,
    JsonFlag,
    TimeLimitFlag,
    VersionFlag,
    command,
    finish,
    make_app,
    print_json,
    progress,
    say,
)
from tosa_tools.cli.data_flags import DATA_HELP, dataset, preprocessing_from, show_remarks
from tosa_tools.cli.destinations import checked_destination, spare_external_data
from tosa_tools.cli.display import show_comparison
from tosa_tools.cli.flags import with_flags
from tosa_tools.cli.layer_display import show_divergence, show_layers
from tosa_tools.cli.parsing import parse_states

app = make_app()


@command(
    app,
    examples=[
        "tosa-diff model.onnx model.tosa",
        "tosa-diff model.onnx model.tosa --inputs samples.npz --json",
        "tosa-diff model.onnx model.tosa --layers --save-repro bug",
        "tosa-diff vad.onnx vad.tosa --inputs input=audio.npy --inputs state=zeros.bin",
        "tosa-diff vad.onnx vad.tosa --inputs frames.npz --state state=stateN --html drift.html",
        "tosa-diff float.tosa int8.tosa --inputs samples.npz",
        "tosa-diff model.tosa device_outputs.npz --inputs device_inputs.npz",
        "tosa-diff model.onnx model.tosa --executor vulkan",
    ],
)
def main(
    reference: Annotated[
        Path, Argument(metavar="REFERENCE", help="An ONNX model, a TOSA file or saved outputs.")
    ],
    candidate: Annotated[
        Path, Argument(metavar="CANDIDATE", help="A TOSA file, or outputs saved from one.")
    ],
    inputs: Annotated[list[str] | None, Option("--inputs", metavar="DATA", help=DATA_HELP)] = None,
    seed: Annotated[
        int, Option("--seed", metavar="N", help="Seed for random inputs, if none are given.")
    ] = 0,
    rtol: Annotated[
        float | None, Option("--rtol", metavar="R", help="Override the relative tolerance.")
    ] = None,
    atol: Annotated[
        float | None, Option("--atol", metavar="A", help="Override the absolute tolerance.")
    ] = None,
    min_snr: Annotated[
        float | None,
        Option(
            "--min-snr", metavar="DB", help="The accuracy to reach, by default 10 if quantised."
        ),
    ] = None,
    state: Annotated[
        list[str] | None,
        Option("--state", metavar="INPUT=OUTPUT", help="Feed each model its own output back."),
    ] = None,
    steps: Annotated[
        int | None,
        Option("--steps", metavar="N", help="How many random samples to draw."),
    ] = None,
    executor: ExecutorFlag = "builtin",
    time_limit: TimeLimitFlag = None,
    layers: Annotated[
        bool, Option("--layers", help="Compare inner tensors too, and name the node that diverges.")
    ] = False,
    save_repro: Annotated[
        Path | None,
        Option("--save-repro", metavar="DIR", help="Write that node as a small ONNX model."),
    ] = None,
    html: Annotated[
        str | None, Option("--html", metavar="FILE", help="Write a report as one page.")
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
    """Compare a TOSA file with its ONNX model, with another TOSA file, or with saved outputs.

    The default tolerances follow the type and the scale of each output.
    """
    preprocessing = preprocessing_from(locals(), bool(inputs))
    from tosa_tools.comparison.pairing import is_onnx_path
    from tosa_tools.comparison.report.saving import save_page
    from tosa_tools.comparison.session import diff

    if html is not None:
        page = checked_destination(html, ".html", reference, candidate, inputs, force=force)
        if is_onnx_path(reference):
            spare_external_data(page, reference)
    with progress("Comparing") as advance:
        result = diff(
            reference,
            candidate,
            inputs=dataset(inputs, preprocessing),
            seed=seed,
            rtol=rtol,
            atol=atol,
            min_snr=min_snr,
            states=parse_states(state or ()),
            steps=steps,
            executor=executor,
            time_limit=time_limit,
            layers=layers,
            save_repro=save_repro,
            progress=advance,
            force=force,
        )
    show_remarks(result.preprocessing, result.warnings)
    if html:
        shown = replace(result, warnings=list(map(with_flags, result.warnings)))
        save_page(shown, reference, candidate, inputs, html)
    if as_json:
        print_json(result.to_json())
    else:
        show_comparison(result)
        if result.by_layer and (layers or save_repro):
            show_layers(result.by_layer, all(output.ok for output in result.outputs))
        else:
            show_divergence(result.first_divergence)
        if html:
            say(f"Wrote {html}")
    finish(result.ok)
