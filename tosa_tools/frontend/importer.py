"""Builds the draft of a whole model: its edge, and everything between."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np
import onnx

from tosa_tools.errors import ConversionError
from tosa_tools.frontend import tensors as t
from tosa_tools.frontend.errors import Refusal, Unsupported
from tosa_tools.frontend.node import Options
from tosa_tools.frontend.pins import Pins
from tosa_tools.frontend.tensors import Tensor
from tosa_tools.frontend.tensors.core import Workspace, builder, working_in
from tosa_tools.frontend.walker import Walker
from tosa_tools.ir.builder import Builder
from tosa_tools.ir.graph import MAIN, Block, Graph, Operator, Value
from tosa_tools.ir.provenance import Origin, Port, Record
from tosa_tools.ir.shuffle import invert
from tosa_tools.spec.types import Shape

_NHWC = (0, 2, 3, 1)
_NARROWED = {
    np.dtype(np.int64): "int64 becomes INT32: values at run time must fit 32 bits",
    np.dtype(np.float64): "float64 becomes FP32: results have single precision",
}


@dataclass
class Draft:
    graph: Graph
    record: Record
    output_names: list[str]
    warnings: list[str]
    float_nodes: list[Origin] = field(default_factory=list)  # Of a quantised model.


def draft_model(
    model: onnx.ModelProto,
    folder: Path | None,
    pins: Pins,
    outputs: Sequence[str],
    options: Options,
) -> Draft:
    place, main = Workspace(Builder(), []), Block(MAIN)
    walker = Walker(model, folder, options)
    record = Record(options.target.name)
    record.constants = {name: data.tolist() for name, data in pins.constants.items()}
    refusals = list(pins.refused.values())
    tensors: dict[str, Tensor | None] = dict.fromkeys([*pins.refused, *pins.inputs])
    tensors |= {name: t.constant(data) for name, data in pins.constants.items()}
    with working_in(place):
        for name, (dtype, shape) in pins.inputs.items():
            try:
                tensors[name] = _enter(main, name, dtype, shape)
                record.inputs[name] = Port(dtype.name)
            except Unsupported as error:
                refusals.append(Refusal(error.code, f"input '{name}': {error}"))
        try:
            results = walker.lower_model(tensors, outputs)
        except Unsupported as error:
            raise refusal_error([Refusal(error.code, str(error))]) from None
        refusals += walker.refusals
        given = {value.name: value for value in main.inputs}
        for name, result in zip(outputs, results, strict=True):
            if result is not None:
                try:
                    main.outputs.append(given.get(name) or _leave(result))
                    record.outputs[name] = Port(result.dtype.name)
                except Unsupported as error:
                    refusals.append(Refusal(error.code, f"output '{name}': {error}"))
    if refusals:
        raise refusal_error(refusals)
    main.operators = place.builder.operators
    met = walker.dtypes_met | {x.dtype for x in results if x is not None}
    met |= {dtype for dtype, _ in pins.inputs.values()}
    warnings = [*(text for dtype, text in _NARROWED.items() if dtype in met), *walker.warnings]
    return Draft(Graph([main, *place.regions], record), record, list(outputs), warnings)


def put_channels_last(draft: Draft) -> None:
    """Every input and output of rank 4 crosses the edge as NHWC."""
    main, record = draft.graph.main, draft.record
    head, tail, outside = Builder(), Builder(), dict[Value, Value]()
    for index, value in enumerate(main.inputs):
        if value.rank == len(_NHWC):
            shape = tuple(value.shape[axis] for axis in _NHWC)
            outside[value] = main.inputs[index] = Value(value.dtype, shape, value.name)
            perms = {"perms": invert(_NHWC)}
            head.append(Operator("TRANSPOSE", [outside[value]], [value], perms))
            record.inputs[value.name] = replace(record.inputs[value.name], perm=_NHWC)
    for index, (name, value) in enumerate(zip(draft.output_names, main.outputs, strict=True)):
        if value.rank == len(_NHWC):
            main.outputs[index] = outside.get(value) or tail.transpose(value, _NHWC)
            record.outputs[name] = replace(record.outputs[name], perm=_NHWC)
    main.operators = head.operators + main.operators + tail.operators


def refusal_error(refusals: Sequence[Refusal]) -> ConversionError:
    count = f"{len(refusals)} reasons" if len(refusals) > 1 else "1 reason"
    return ConversionError(f"the model cannot be converted, for {count}:", refusals)


def _enter(main: Block, name: str, dtype: np.dtype[Any], shape: Shape) -> Tensor:
    """An unsigned input arrives as its own bits, and RESCALE moves it to the signed range."""
    value = t.wrap(Value(t.storage_type(dtype), shape, name), dtype).value
    main.inputs.append(value)
    if offset := t.storage_offset(dtype):
        value = builder().rescale(value, value.dtype, zero_points=(offset, 0), input_unsigned=True)
    return t.wrap(value, dtype)


def _leave(x: Tensor) -> Value:
    value = x.value
    if offset := t.storage_offset(x.dtype):
        return builder().rescale(value, value.dtype, zero_points=(0, offset), output_unsigned=True)
    return value
