"""Converts an ONNX model into a validated TOSA model."""

import gc
from collections.abc import Mapping, Sequence

import onnx
from numpy.typing import ArrayLike

from tosa_tools.data.folders import repeatable
from tosa_tools.data.reader import Sources
from tosa_tools.data.samples import Progress
from tosa_tools.errors import UsageError
from tosa_tools.files import PathLike, remembering_pipes
from tosa_tools.frontend.reading.external_data import locate_external_data
from tosa_tools.frontend.reading.loading import load_onnx
from tosa_tools.ir.allocation import rare_collections
from tosa_tools.ir.budget import Budget, spending
from tosa_tools.messages import Message, Option
from tosa_tools.model import Model
from tosa_tools.pipeline.conversion import Conversion
from tosa_tools.pipeline.options import Options
from tosa_tools.pipeline.stages import STAGES, run_stages
from tosa_tools.targets.registry import target_named


@rare_collections()
@remembering_pipes()
def convert(
    model: PathLike | onnx.ModelProto,
    *,
    shapes: Mapping[str, Sequence[int]] | None = None,
    dims: Mapping[str, int] | None = None,
    constants: Mapping[str, ArrayLike] | None = None,
    outputs: Sequence[str] | None = None,
    from_tensors: Sequence[str] | None = None,
    target: str = "generic",
    rnn: str = "auto",
    io_layout: str = "onnx",
    quantize: str | None = None,
    calibration: Sources | None = None,
    states: Mapping[str, str] | None = None,
    float16: bool = False,
    budget: float = 1.0,
    progress: Progress | None = None,
    min_snr: float | None = None,
    precision: Mapping[str, str] | None = None,
    io_types: Mapping[str, str] | None = None,
    ranges: Mapping[str, Sequence[int]] | None = None,
    verify: bool = False,
    inputs: Sources | None = None,
) -> Model:
    """Lower an ONNX model to TOSA 1.0. `docs/python.md` describes the keywords.

    The result has passed the validator. A `ConversionError` lists every reason why there is none.
    `progress` is told how many calibration runs are done, and how many there will be.
    With `verify`, it has also matched the ONNX model, on `inputs` or else on the calibration data.
    """
    if inputs is not None and not verify:
        raise UsageError(Message(Option("inputs"), " is the data for ", Option("verify", True)))
    if verify and calibration is not None:
        calibration = repeatable(calibration)
    options = Options(
        shapes=shapes or {},
        dims=dims or {},
        constants=constants or {},
        outputs=outputs,
        from_tensors=from_tensors or (),
        target=target_named(target),
        rnn=rnn,
        io_layout=io_layout,
        quantize=quantize,
        calibration=calibration,
        states=states or {},
        min_snr=min_snr,
        precision=precision or {},
        io_types=io_types or {},
        ranges=ranges or {},
        float16=float16,
        budget=budget,
    )
    if isinstance(model, onnx.ModelProto):
        source, folder = model, None
    else:
        folder = locate_external_data(source := load_onnx(model), model)
    conversion = Conversion(source, folder, options, progress or (lambda *_: None))
    with spending(Budget(options.budget)):
        run_stages(STAGES, conversion)
    if not verify:
        return conversion.model
    from tosa_tools.comparison.session import diff
    from tosa_tools.pipeline.verification import as_written, require_match, verified_snr

    result = as_written(conversion.model)
    del conversion, source
    gc.collect()  # The converted graph has cycles, and holds a second copy of the weights.
    data = calibration if inputs is None else inputs
    result.verification = diff(
        model, result, inputs=data, progress=progress, min_snr=verified_snr(min_snr)
    )
    require_match(result.verification)
    return result
