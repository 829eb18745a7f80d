"""The whole conversion, from an ONNX file to a validated model."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path

import onnx
from numpy.typing import ArrayLike

from tosa_tools.data.reader import Sources
from tosa_tools.errors import ConversionError, UnreadableFileError, UsageError, nearest_hint
from tosa_tools.files import PathLike
from tosa_tools.frontend.importer import draft_model, put_channels_last
from tosa_tools.frontend.loading import load_onnx
from tosa_tools.frontend.node import Options
from tosa_tools.frontend.pins import pin_inputs
from tosa_tools.ir.allocation import rare_collections
from tosa_tools.model import Model, validate
from tosa_tools.passes.order import optimise
from tosa_tools.pipeline.quantization import Calibration, check_states, finish, read_calibration
from tosa_tools.quantizer.calibration import Progress
from tosa_tools.spec.types import DType
from tosa_tools.targets.registry import target_named

RNN_FORMS = ("auto", "unroll", "loop")


@rare_collections()
def convert(
    model: PathLike | onnx.ModelProto,
    *,
    shapes: Mapping[str, Sequence[int]] | None = None,
    dims: Mapping[str, int] | None = None,
    constants: Mapping[str, ArrayLike] | None = None,
    outputs: Sequence[str] | None = None,
    target: str = "generic",
    rnn: str = "auto",
    io_layout: str = "onnx",
    quantize: str | None = None,
    calibration: Sources | None = None,
    states: Mapping[str, str] | None = None,
    progress: Progress | None = None,
) -> Model:
    """Lower an ONNX model to TOSA 1.0. Each keyword is the flag of `tosa-convert` of that name.

    The result has passed the validator. A `ConversionError` lists every reason why there is none.
    `progress` is told how many calibration runs are done, and how many there will be.
    """
    options = _options(target, rnn, quantize)
    if (quantize is None) != (calibration is None):
        raise UsageError("--quantize and --calibration need each other")
    _choice("--io-layout", io_layout, ("onnx", "nhwc"))
    if isinstance(model, onnx.ModelProto):
        proto, folder = model, None
    else:
        proto, folder = load_onnx(model), Path(model).parent
    pins = pin_inputs(proto.graph, shapes or {}, dims or {}, constants or {})
    draft = draft_model(proto, folder, pins, _output_names(proto.graph, outputs), options)
    if io_layout == "nhwc":
        put_channels_last(draft)
    check_states(draft, states or {})
    measuring = None
    if quantize and calibration is not None:
        draft.record.quantize = quantize
        samples = read_calibration(pins, draft.record, calibration)
        measuring = Calibration(DType(quantize.upper()), samples, progress or (lambda *_: None))
    optimise(draft.graph)
    result = Model(finish(draft, options.target, measuring))
    result.warnings, result.float_nodes = draft.warnings, draft.float_nodes
    if not (report := validate(result, target=target)).ok:
        raise ConversionError(f"the result would not be valid for '{target}':", report.errors)
    return result


def _choice(flag: str, given: str, choices: Sequence[str]) -> str:
    if given not in choices:
        raise UsageError(f"{flag} cannot be '{given}'; {nearest_hint(str(given), choices)}")
    return given


def _options(target: str, rnn: str, quantize: str | None) -> Options:
    device, rnn = target_named(target), _choice("--rnn", rnn, RNN_FORMS)
    if quantize is not None:
        _choice("--quantize", quantize, ("int8", "int16"))
    if rnn == "loop" and not device.has_control_flow:
        raise UsageError(f"target '{target}' has no WHILE_LOOP; use --rnn unroll")
    if rnn == "loop" and quantize:
        raise UsageError("--quantize gives each step its own scales, so it needs --rnn unroll")
    if quantize or (device.is_integer and rnn != "loop"):
        # Vela calls its control flow experimental, so an NPU gets it only on request.
        flat = replace(device, features=device.features - {"EXT-CONTROLFLOW"})
        return Options(flat, "unroll")
    return Options(device, rnn)


def _output_names(graph: onnx.GraphProto, chosen: Sequence[str] | None) -> list[str]:
    if not chosen:
        if not graph.output or not all(about.name for about in graph.output):
            raise UnreadableFileError("the model is damaged: it needs outputs that have names")
        return [about.name for about in graph.output]
    names = [chosen] if isinstance(chosen, str) else list(chosen)
    known = {name: None for node in graph.node for name in node.output if name}
    known |= {about.name: None for about in graph.input}
    for name in names:
        if name not in known:
            raise UsageError(f"--output: no tensor is named '{name}'; {nearest_hint(name, known)}")
    return names
