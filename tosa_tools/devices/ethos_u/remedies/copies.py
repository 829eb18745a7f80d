"""Splits a SLICE, CONCAT, PAD or TILE into copies with a shorter last axis."""

import numpy as np

from tosa_tools.devices.ethos_u.legalize.movement import cut, join, spans
from tosa_tools.ir.budget import turns
from tosa_tools.ir.builder import Builder, constant, shape_constant
from tosa_tools.ir.graph import Operator, Value
from tosa_tools.spec.shapes import with_size


def _concatenated(builder: Builder, parts: list[Value], axis: int, most: int) -> Value:
    last = parts[0].rank - 1
    chunks = [[cut(builder, x, last, *span) for span in spans(x.shape[-1], most)] for x in parts]
    if axis == last:
        return join(builder, [chunk for each in chunks for chunk in each], last)
    return join(builder, [join(builder, each, axis) for each in zip(*chunks, strict=True)], last)


def split_copy(builder: Builder, operator: Operator, most: int) -> Value:
    """Emit the operator as SLICEs and CONCATs whose last axis has at most `most` elements."""
    x, last = operator.inputs[0], operator.output.rank - 1
    if operator.kind == "CONCAT":
        return _concatenated(builder, operator.inputs, operator.attributes["axis"], most)
    if operator.kind == "SLICE":
        start, shape = tuple(operator.setting(1).tolist()), operator.output.shape
        windows = (
            (with_size(start, last, start[last] + at), with_size(shape, last, size))
            for at, size in spans(shape[last], most)
        )
        parts = [builder.emit("SLICE", x, *map(shape_constant, window)) for window in windows]
        return join(builder, parts, last)
    for axis, setting in enumerate(operator.setting(1).reshape(x.rank, -1).tolist()):
        if operator.kind == "TILE":
            parts = [x for _ in turns(range(setting[0]))]
        else:
            fill = operator.setting(2)[0]
            fills = (np.broadcast_to(fill, with_size(x.shape, axis, n)) for n in setting)
            before, after = (constant(each, x.dtype) for each in fills)
            parts = [part for part in (before, x, after) if part.size]
        x = _concatenated(builder, parts, axis, most) if len(parts) > 1 else x
    return x
