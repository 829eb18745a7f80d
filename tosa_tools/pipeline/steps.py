"""Holds the stages that every conversion has, float or integer."""

from collections.abc import Sequence

import onnx

from tosa_tools.data.states import check_states
from tosa_tools.errors import ConversionError, UnreadableFileError, nearest_hint, wrong_option
from tosa_tools.frontend.dynamic_quantization import with_float_products
from tosa_tools.frontend.importer import import_model
from tosa_tools.frontend.pins import pin_inputs
from tosa_tools.frontend.ranges.options import PortOptions
from tosa_tools.frontend.starting import start_at
from tosa_tools.ir import finalize as finalizing
from tosa_tools.model import Model
from tosa_tools.passes.layout.io import put_channels_last
from tosa_tools.pipeline.conversion import Conversion


def import_onnx(conversion: Conversion) -> None:
    source, options = conversion.source, conversion.options
    outputs = _output_names(source.graph, options.outputs)
    given = options.shapes, options.dims, options.constants
    if names := options.from_tensors:
        source, conversion.pins = start_at(
            source, conversion.folder, names, outputs, given, options.for_lowerings
        )
    else:
        conversion.pins = pin_inputs(source.graph, *given)
    if options.quantize:
        source = with_float_products(source)
    imported = import_model(
        *(source, conversion.folder, conversion.pins, outputs, options.for_lowerings),
        states=options.states,
        ports=PortOptions(options.ranges, options.io_types),
    )
    conversion.graph, conversion.warnings = (
        imported.graph,
        conversion.pins.warnings + imported.warnings,
    )
    conversion.onnx_shapes = imported.shapes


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
            hint = nearest_hint(name, known)
            raise wrong_option("outputs", f"no tensor is named '{name}'; {hint}")
    return names


def apply_io_layout(conversion: Conversion) -> None:
    if conversion.options.io_layout == "nhwc":
        put_channels_last(conversion.graph)


def record_states(conversion: Conversion) -> None:
    graph, states = conversion.graph, conversion.options.states
    inputs = {value.name: value.type_text for value in graph.main.inputs}
    check_states(states, inputs, {name: v.type_text for name, v in graph.named_outputs()})
    if len(set(states.values())) < len(states):
        raise wrong_option("states", "an output can feed only one input")
    conversion.record.states = dict(states)


def finalize(conversion: Conversion) -> None:
    conversion.model = model = Model(finalizing.finalize(conversion.graph))
    model.preprocessing = conversion.preprocessing
    model.warnings, model.float_nodes = conversion.warnings, conversion.float_nodes
    model.precision, model.widened = conversion.precision, conversion.widened
    model.fp32_nodes = conversion.fp32_nodes


def validate(conversion: Conversion) -> None:
    target = conversion.options.target.name
    if not (report := conversion.model.validate(target=target)).ok:
        raise ConversionError(f"the result would not be valid for '{target}':", report.errors)
