"""The whole conversion, from an ONNX file to a validated model."""

from collections.abc import Mapping, Sequence
from pathlib import Path

import onnx
from numpy.typing import ArrayLike

from tosa_tools.converter.drafting import draft_model, put_channels_last
from tosa_tools.converter.loading import load_onnx
from tosa_tools.converter.node import Options
from tosa_tools.converter.pins import pin_inputs
from tosa_tools.errors import ConversionError, UnreadableFileError, UsageError, nearest_hint
from tosa_tools.files import PathLike
from tosa_tools.ir.sealing import seal
from tosa_tools.model import Model, validate
from tosa_tools.passes.order import optimise
from tosa_tools.quantizer.expansion import expand_drafts
from tosa_tools.spec.targets import target_named

RNN_FORMS = ("auto", "unroll", "loop")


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
) -> Model:
    """Lower an ONNX model to TOSA 1.0. Each keyword is the flag of `tosa-convert` of that name.

    The result has passed the validator. A `ConversionError` lists every reason why there is none.
    """
    options = _options(target, rnn)
    _choice("--io-layout", io_layout, ("onnx", "nhwc"))
    if isinstance(model, onnx.ModelProto):
        proto, folder = model, None
    else:
        proto, folder = load_onnx(model), Path(model).parent
    pins = pin_inputs(proto.graph, shapes or {}, dims or {}, constants or {})
    draft = draft_model(proto, folder, pins, _output_names(proto.graph, outputs), options)
    if io_layout == "nhwc":
        put_channels_last(draft)
    optimise(draft.graph)
    expand_drafts(draft.graph)
    result = Model(seal(draft.graph, draft.output_names))
    result.warnings = draft.warnings
    if not (report := validate(result, target=target)).ok:
        raise ConversionError(f"the result would not be valid for '{target}':", report.errors)
    return result


def _choice(flag: str, given: str, choices: Sequence[str]) -> str:
    if given not in choices:
        raise UsageError(f"{flag} cannot be '{given}'; {nearest_hint(str(given), choices)}")
    return given


def _options(target: str, rnn: str) -> Options:
    options = Options(target_named(target), _choice("--rnn", rnn, RNN_FORMS))
    if rnn == "loop" and not options.target.has_control_flow:
        raise UsageError(f"target '{target}' has no WHILE_LOOP; use --rnn unroll")
    return options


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
