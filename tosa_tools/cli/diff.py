"""tosa-diff"""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from tosa_tools.cli.common import (
    JsonFlag,
    VersionFlag,
    command,
    finish,
    make_app,
    print_json,
    progress,
    warn,
)
from tosa_tools.cli.display import INPUTS_HELP, show_comparison

app = make_app()


@command(
    app,
    examples=[
        "tosa-diff model.onnx model.tosa",
        "tosa-diff model.onnx model.tosa --inputs samples.npz --json",
        "tosa-diff vad.onnx vad.tosa --inputs input=audio.npy --inputs state=zeros.bin",
    ],
)
def main(
    reference: Annotated[Path, Argument(metavar="REFERENCE", help="The ONNX model.")],
    candidate: Annotated[Path, Argument(metavar="CANDIDATE", help="The TOSA file.")],
    inputs: Annotated[
        list[str] | None, Option("--inputs", metavar="DATA", help=INPUTS_HELP)
    ] = None,
    seed: Annotated[
        int, Option("--seed", metavar="N", help="Seeds the inputs, if none are given.")
    ] = 0,
    rtol: Annotated[
        float | None, Option("--rtol", metavar="R", help="Relative tolerance, instead of ours.")
    ] = None,
    atol: Annotated[
        float | None, Option("--atol", metavar="A", help="Absolute tolerance, instead of ours.")
    ] = None,
    as_json: JsonFlag = False,
    version: VersionFlag = False,
) -> None:
    """Run an ONNX model on onnxruntime and a TOSA file on our executor, and compare the outputs.

    The default tolerances follow the type and the scale of each output.
    """
    from tosa_tools.comparison.session import diff

    with progress("Comparing") as advance:
        result = diff(
            reference,
            candidate,
            inputs=inputs or None,
            seed=seed,
            rtol=rtol,
            atol=atol,
            progress=advance,
        )
    for warning in result.warnings:
        warn(warning)
    if as_json:
        print_json(result.to_json())
    else:
        show_comparison(result)
    finish(result.ok)
