"""Turns an ONNX model into a float working graph, with the interface that the options ask for."""

from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

import onnx

from tosa_tools.devices.ethos_u.target import npu_of
from tosa_tools.devices.registry import target_named
from tosa_tools.devices.target import Target
from tosa_tools.frontend.cutting import start_at
from tosa_tools.frontend.dynamic_quantization import with_float_products
from tosa_tools.frontend.importer import Imported, import_model
from tosa_tools.frontend.node import LoweringOptions
from tosa_tools.frontend.pins import pin_inputs
from tosa_tools.frontend.ranges.options import PortOptions
from tosa_tools.ir.graph import Graph
from tosa_tools.ir.provenance import Stream
from tosa_tools.options import ConvertOptions
from tosa_tools.passes.layout.io import put_channels_last
from tosa_tools.runtime.ports import Signature
from tosa_tools.runtime.states import check_states
from tosa_tools.support.errors import (
    ConversionError,
    UnreadableFileError,
    UsageError,
    check_choice,
    nearest_hint,
    wrong_option,
)
from tosa_tools.support.messages import Message, Option


@dataclass(frozen=True)
class Source:
    model: onnx.ModelProto
    folder: Path | None  # Where its external data lies.


def checked_target(options: ConvertOptions) -> Target:
    """Return the target, unless the other options do not suit it or each other."""
    target, float16 = target_named(options.target), Option("float16", True)
    if options.accelerator is not None:
        from tosa_tools.devices.ethos_u.vela.settings import NPU_TARGETS

        check_choice("accelerator", options.accelerator, [*NPU_TARGETS])
        if target.name not in ("generic", implied := NPU_TARGETS[options.accelerator]):
            raise wrong_option("target", f"{options.accelerator} needs '{implied}', or none")
        target = target_named(implied)
    if options.cpu:
        if not npu_of(target):
            raise UsageError(
                Message(
                    Option("cpu", True),
                    " is for an Ethos-U, as ",
                    Option("accelerator"),
                    " names one",
                )
            )
        target = replace(target, has_cpu=True)
    if options.rnn == "loop" and not target.has_control_flow:
        reason = f"target '{target.name}' has no WHILE_LOOP; use "
        raise UsageError(Message(reason, Option("rnn", "unroll")))
    if options.float16 and target.is_integer:
        raise UsageError(Message(f"target '{target.name}' has no floats for ", float16))
    if options.float16 and options.calibration is None and options.required_snr:
        reason = " can overflow or lose accuracy, so give one sample or more with "
        raise UsageError(Message(float16, reason, Option("calibration")))
    return target


def import_onnx(
    source: Source, options: ConvertOptions, target: Target, unsuited: frozenset[str] = frozenset()
) -> Imported:
    """A cut that an error suggests keeps none of the `unsuited` nodes."""
    model, lowering = source.model, replace(_for_lowerings(options, target), unsuited=unsuited)
    outputs = _output_names(model.graph, options.outputs)
    given = options.shapes, options.dims, options.constants
    if names := options.from_tensors:
        model, pins = start_at(model, source.folder, names, outputs, given, lowering)
    else:
        pins = pin_inputs(model.graph, *given)
    if options.quantize:
        model = with_float_products(model)
    ports = PortOptions(options.ranges, options.io_types)
    lower = partial(
        import_model, model, source.folder, pins, outputs, states=options.states, ports=ports
    )
    try:
        imported = lower(lowering)
    except ConversionError:
        if not target.has_cpu:
            raise
        # The CPU has the loops and conditions that cannot be unrolled.
        with_loops = replace(target, features=target.features | {"EXT-CONTROLFLOW"})
        imported = lower(replace(lowering, target=with_loops))
    if options.io_layout == "nhwc":
        put_channels_last(imported.graph)
    _record_states(imported.graph, options.states)
    _record_streams(imported.graph, options.stream)
    return replace(imported, warnings=pins.warnings + imported.warnings)


def _for_lowerings(options: ConvertOptions, target: Target) -> LoweringOptions:
    if options.quantize or (target.avoids_control_flow and options.rnn != "loop"):
        flat = replace(target, features=target.features - {"EXT-CONTROLFLOW"})
        return LoweringOptions(flat, "unroll", for_integers=True)
    return LoweringOptions(target, options.rnn)


def _output_names(graph: onnx.GraphProto, chosen: list[str]) -> list[str]:
    if not chosen:
        if not graph.output or not all(about.name for about in graph.output):
            raise UnreadableFileError("the model is damaged: it needs outputs that have names")
        return [about.name for about in graph.output]
    known = {name: None for node in graph.node for name in node.output if name}
    known |= {about.name: None for about in graph.input}
    for name in chosen:
        if name not in known:
            hint = nearest_hint(name, known)
            raise wrong_option("outputs", f"no tensor is named '{name}'; {hint}")
    return chosen


def _record_states(graph: Graph, states: dict[str, str]) -> None:
    inputs = {value.name: value.type_text for value in graph.main.inputs}
    check_states(states, inputs, {name: v.type_text for name, v in graph.named_outputs()})
    if len(set(states.values())) < len(states):
        raise wrong_option("states", "an output can feed only one input")
    assert graph.record
    graph.record.states = dict(states)


def _record_streams(graph: Graph, streams: dict[str, tuple[int, int]]) -> None:
    assert graph.record
    shapes = {port.name: port.real_shape for port in Signature.of(graph).inputs}
    for name, (axis, hop) in streams.items():
        if name not in shapes:
            raise wrong_option(
                "stream", f"no input is named '{name}'; {nearest_hint(name, shapes)}"
            )
        if name in graph.record.states:
            raise wrong_option("stream", f"'{name}' is a state, so it is no window")
        if not -len(shape := shapes[name]) <= axis < len(shape):
            raise wrong_option(
                "stream", f"'{name}' has the shape {list(shape)}, and no axis {axis}"
            )
        if not 1 <= hop <= shape[axis]:
            reason = f"'{name}' has {shape[axis]} frame(s) along axis {axis}, so no hop of {hop}"
            raise wrong_option("stream", reason)
        graph.record.streams[name] = Stream(axis % len(shape), hop, shape[axis])
