"""Translates each operator but those of control flow: into an expression, or into steps."""

from collections.abc import Callable, Sequence
from functools import partial
from math import prod

import numpy as np

from tosa_tools.devices.cpu import stores
from tosa_tools.devices.cpu.expressions import Expression, Tensor, apply, load, number
from tosa_tools.devices.cpu.formulas import bounds_of, formula_of
from tosa_tools.devices.cpu.library import SUFFIXES
from tosa_tools.devices.cpu.memory import UNBOUNDED, Bounds, Buffer, View
from tosa_tools.devices.cpu.program import Pointer, Program
from tosa_tools.devices.cpu.windows import KERNELS
from tosa_tools.ir.graph import Operator, Value
from tosa_tools.spec.declaration import Trait
from tosa_tools.spec.shapes import with_size
from tosa_tools.spec.types import Array, DType, Shape


def new_view(dtype: DType, shape: Shape, bounds: Bounds = UNBOUNDED) -> View:
    return View.of(Buffer(dtype, prod(shape), bounds=bounds), shape)


def constant_view(data: Array, dtype: DType) -> View:
    bounds = (int(data.min()), int(data.max())) if dtype.is_integer else UNBOUNDED
    return View.of(Buffer(dtype, data.size, data, bounds=bounds), data.shape)


class Operators:
    """Takes the tensors of an operator's inputs from `tensor_of`, and gives its results'."""

    def __init__(self, program: Program, tensor_of: Callable[[Value], Tensor]) -> None:
        self._program, self._tensor_of = program, tensor_of
        self._stored: dict[Tensor, View] = {}

    def copied(self, x: Tensor, bounds: Bounds = UNBOUNDED) -> View:
        stores.store(self._program, x, view := new_view(x.dtype, x.shape, bounds))
        return view

    def stored(self, x: Tensor) -> View:
        """Return the tensor in memory. It may have any strides."""
        if x.view and not stores.pixels_in(x):
            return x.view
        if x not in self._stored:
            self._stored[x] = self.copied(x, x.element.bounds)
        return self._stored[x]

    def dense(self, value: Value) -> View:
        x = self._tensor_of(value)
        if value.data is not None and x.view is None:
            return constant_view(value.data, value.dtype)
        return view if (view := self.stored(x)).is_dense else self.copied(x)

    def moved(self, x: Tensor, move: Callable[[View], View | None], shape: Shape) -> Tensor:
        """A kernel's pixels come in one order, and not every view can be reshaped."""
        x = Tensor.of(self.stored(x)) if stores.pixels_in(x) else x
        found = x.moved(move, shape) or Tensor.of(self.copied(x)).moved(move, shape)
        assert found
        return found

    def reshaped(self, x: Tensor, shape: Shape) -> Tensor:
        move = partial(View.reshaped, shape=shape)
        keeps_pixels = x.shape[-1:] == shape[-1:] and not stores.rows_read_by(x)
        found = x if x.shape == shape else x.moved(move, shape) if keeps_pixels else None
        return found or self.moved(x, move, shape)

    def _broadcast(self, x: Tensor, shape: Shape) -> Expression:
        x = self.reshaped(x, (1,) * (len(shape) - len(x.shape)) + x.shape) if shape else x
        same = x if x.shape == shape else self.moved(x, partial(View.broadcast, shape=shape), shape)
        return same.element

    def translate(self, operator: Operator) -> Sequence[Tensor]:
        kind, y = operator.kind, operator.output
        if kind in ("FFT2D", "RFFT2D"):
            return self._transform(operator)
        if kind in KERNELS:
            views = [*map(self.dense, operator.data_inputs)]
            pixel = stores.Pixel(y.dtype, y.shape[-1], operator=operator, operands=views)
            return [
                Tensor.of(View.of(pixel, (*(1,) * (y.rank - 1), y.shape[-1])).broadcast(y.shape))
            ]
        if kind == "ARGMAX" or kind.startswith("REDUCE_"):
            return [self._reduce(operator)]
        if operator.has(Trait.ELEMENTWISE) and kind not in ("IDENTITY", "TABLE"):
            read = operator.inputs[:3] if kind == "RESCALE" else operator.data_inputs
            operands = [self._broadcast(self._tensor_of(x), y.shape) for x in read]
            bounds = bounds_of(operator, operands)
            return [Tensor(apply(y.dtype, formula_of(operator), *operands, bounds=bounds), y.shape)]
        rule: Callable[[Operator, Tensor], Tensor] = getattr(self, f"_{kind.lower()}")
        return [rule(operator, self._tensor_of(operator.inputs[0]))]

    def _identity(self, operator: Operator, x: Tensor) -> Tensor:
        return x

    def _reshape(self, operator: Operator, x: Tensor) -> Tensor:
        return self.reshaped(x, operator.output.shape)

    def _transpose(self, operator: Operator, x: Tensor) -> Tensor:
        move = partial(View.transposed, perm=operator.attributes["perms"])
        return self.moved(x, move, operator.output.shape)

    def _slice(self, operator: Operator, x: Tensor) -> Tensor:
        shape = operator.output.shape
        return self.moved(
            x, partial(View.sliced, starts=operator.setting(1).tolist(), shape=shape), shape
        )

    def _reverse(self, operator: Operator, x: Tensor) -> Tensor:
        return self.moved(x, partial(View.reversed, axis=operator.attributes["axis"]), x.shape)

    def _tile(self, operator: Operator, x: Tensor) -> Tensor:
        counts = operator.setting(1).tolist()
        single = self.reshaped(x, tuple(n for size in x.shape for n in (1, size)))
        shape = tuple(n for pair in zip(counts, x.shape, strict=True) for n in pair)
        return self.reshaped(Tensor(self._broadcast(single, shape), shape), operator.output.shape)

    def _concat(self, operator: Operator, _: Tensor) -> Tensor:
        y, axis, start = (
            new_view(operator.output.dtype, operator.output.shape),
            operator.attributes["axis"],
            0,
        )
        for part in map(self._tensor_of, operator.inputs):
            starts = with_size((0,) * len(y.shape), axis, start)
            stores.store(self._program, part, y.sliced(starts, part.shape))
            start += part.shape[axis]
        return Tensor.of(y)

    def _pad(self, operator: Operator, x: Tensor) -> Tensor:
        y = self.copied(Tensor(number(operator.setting(2).item(), x.dtype), operator.output.shape))
        stores.store(self._program, x, y.sliced(operator.setting(1).tolist()[::2], x.shape))
        return Tensor.of(y)

    def _table(self, operator: Operator, x: Tensor) -> Tensor:
        table, zeros = self.dense(operator.inputs[1]).buffer, (0,) * len(x.shape)
        if x.dtype is DType.INT8:
            return Tensor(load(View(table, x.shape, zeros, 128), x.element), x.shape)
        index = apply(DType.INT32, "{0} >> 7", x.element)
        ends = (load(View(table, x.shape, zeros, start), index) for start in (256, 257))
        return Tensor(apply(DType.INT32, "interpolate({0}, {1}, {2})", *ends, x.element), x.shape)

    def _gather(self, operator: Operator, x: Tensor) -> Tensor:
        shape, rows = operator.output.shape, x.shape[1]
        values = self.dense(operator.inputs[0]) if x.view is None else self.stored(x)
        indices = self.reshaped(self._tensor_of(operator.inputs[1]), (*shape[:2], 1))
        index = self._broadcast(indices, shape)
        if not 0 <= index.bounds[0] <= index.bounds[1] < rows:
            index = apply(DType.INT32, f"index_below({{0}}, {rows})", index)
        if (step := values.strides[1]) != 1:
            index = apply(DType.INT32, f"{{0}} * {step}", index)
        first = values.sliced((0, 0, 0), with_size(x.shape, 1, 1))
        return Tensor(load(first.broadcast(shape), index), shape)

    def _scatter(self, operator: Operator, x: Tensor) -> Tensor:
        y, (batches, rows, channels) = self.copied(x), x.shape
        read = (self._from_start(value) for value in operator.inputs[1:])
        sizes = map(str, (batches, rows, operator.inputs[1].shape[1], channels))
        self._program.invoke(f"scatter_{SUFFIXES[x.dtype]}", Pointer(y.buffer, True), *read, *sizes)
        return Tensor.of(y)

    def _from_start(self, value: Value) -> Pointer:
        view = self.dense(value)
        return Pointer((self.copied(Tensor.of(view)) if view.start else view).buffer)

    def _reduce(self, operator: Operator) -> Tensor:
        x, y = self._tensor_of(operator.inputs[0]), operator.output
        x = Tensor.of(self.stored(x)) if stores.pixels_in(x) else x
        result = new_view(y.dtype, with_size(x.shape, operator.attributes["axis"], 1))
        stores.reduce(self._program, operator, x, result)
        return Tensor.of(View.of(result.buffer, y.shape))

    def _transform(self, operator: Operator) -> list[Tensor]:
        real, *imaginary = map(self._tensor_of, operator.inputs)
        zeros, longest = Tensor(number(0, real.dtype), real.shape), max(real.shape[1:])
        parts = [self.copied(x) for x in (real, *(imaginary or [zeros]))]
        sign = 1 if operator.attributes.get("inverse") else -1
        # Rounding makes a quarter turn exact.
        turns = np.exp(sign * 2j * np.pi * np.arange(max(longest // 2, 1)) / longest).round(15)
        table = constant_view(turns.astype(np.complex64).view(np.float32), DType.FP32).buffer
        written = (Pointer(part.buffer, True) for part in parts)
        self._program.invoke("transform", *written, Pointer(table), *map(str, real.shape))
        return [Tensor.of(part.sliced((0, 0, 0), operator.output.shape)) for part in parts]
