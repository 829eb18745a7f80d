"""Adds QUANTIZE and DEQUANTIZE at the graph's edge, and around operators that stay float."""

from collections.abc import Callable, Collection, Mapping
from dataclasses import replace

from tosa_tools.ir.builder import Builder
from tosa_tools.ir.graph import Block, Operator, Value
from tosa_tools.ir.provenance import Label, Port
from tosa_tools.ir.shuffle import Shuffle, invert
from tosa_tools.quantizer.grids import Grid
from tosa_tools.quantizer.ranges import grid_of
from tosa_tools.spec.types import DType


def _quantize(builder: Builder, x: Value, grid: Grid) -> Value:
    about = {"scale": grid.scale, "zero_point": grid.zero_point}
    return builder.emit("QUANTIZE", builder.cast(x, DType.FP32), dtype=grid.dtype, **about)


def _dequantize(builder: Builder, stored: Value, grid: Grid, result: Value) -> Value:
    """Makes `result`, which exists already, come from `stored`."""
    real = builder.emit("DEQUANTIZE", stored, scale=grid.scale, zero_point=grid.zero_point)
    builder.cast(real, result.dtype)
    last = builder.operators.pop()
    last.outputs = [result]
    return builder.append(last).output


def _with_grid(port: Port, grid: Grid) -> Port:
    return replace(port, scale=grid.scale, zero_point=grid.zero_point)


def fence_inputs(
    block: Block, grids: Mapping[Value, Grid], ports: dict[str, Port], integer: bool
) -> None:
    """An `integer` edge takes the stored form; any other takes floats, and rounds them."""
    head = Builder()
    for index, value in enumerate(block.inputs):
        if grid := grids.get(value):
            dtype = grid.dtype if integer else value.dtype
            outside = block.inputs[index] = Value(dtype, value.shape, value.name)
            perm = ports[value.name].perm  # The label shows a comparison how the input is rounded.
            order = Shuffle.of(value.shape, invert(perm)) if perm else Shuffle()
            value.labels += (Label(value.name, order),)
            _dequantize(head, outside if integer else _quantize(head, outside, grid), grid, value)
            if integer:
                ports[value.name] = _with_grid(ports[value.name], grid)
    block.operators[:0] = head.operators


def fence_outputs(
    block: Block, names: list[str], grids: Mapping[str, Grid], ports: dict[str, Port], integer: bool
) -> None:
    tail, given = Builder(), {value.name: value for value in block.inputs}
    for index, (name, value) in enumerate(zip(names, block.outputs, strict=True)):
        if grid := grids.get(name):
            tail.origin = value.producer.origin if value.producer else None
            source = value.made_by("DEQUANTIZE")
            if source and grid_of(source) == grid:
                result = source.inputs[0]
            else:
                result = _quantize(tail, value, grid)
            if not integer:
                result = _dequantize(tail, result, grid, Value(value.dtype, value.shape))
            block.outputs[index] = given.get(name, result)
            if integer:
                ports[name] = _with_grid(ports[name], grid)
    block.operators += tail.operators


def fence_in(block: Block, kept: Collection[Operator], grid_for: Callable[[Value], Grid]) -> None:
    """Part some operators from the rest, so that they alone stay float."""
    builder, inside, users = Builder(), dict[Value, Value](), block.users()
    for operator in block.operators:
        if operator not in kept:
            builder.operators.append(operator)
            continue
        builder.origin = operator.origin
        for value in operator.inputs:
            if value.dtype.is_float and value.data is None and value not in inside:
                grid, copy = grid_for(value), Value(value.dtype, value.shape)
                inside[value] = _dequantize(builder, _quantize(builder, value, grid), grid, copy)
        operator.inputs = [inside.get(value, value) for value in operator.inputs]
        results = operator.outputs
        operator.outputs = [Value(v.dtype, v.shape) if v.dtype.is_float else v for v in results]
        builder.append(operator)
        for value, copy in zip(results, operator.outputs, strict=True):
            inside[value] = copy
            if copy is not value and any(user not in kept for user in users.get(value, ())):
                grid = grid_for(value)
                _dequantize(builder, _quantize(builder, copy, grid), grid, value)
    block.operators = builder.operators
