"""Draws the error that rounding an operator's integer constants may have given its result.

The file does not hold the real constants, but each stored one is within about a unit of them.
"""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from tosa_tools.executor.binding import bind
from tosa_tools.executor.kernels.registry import Kernel
from tosa_tools.ir.graph import Operator, Value
from tosa_tools.spec.declaration import Trait
from tosa_tools.spec.types import Array

# This is twice the variance of rounding to the nearest, because GPTQ moves weights further.
_VARIANCE = 1 / 6
_UNLIKE_DATA = 2.5  # GPTQ moves the error to the directions that real data does not visit.
_FILTERS = 8  # The errors of all output channels are mixtures of this many, which is much faster.
_FULL_SCALE = 127
_TABLE_UNIT = 128  # An INT16 table's result has seven more bits than its entries.
_SPIKE = 8
_PASSING = frozenset(
    {"ADD", "CONCAT", "GATHER", "MAXIMUM", "MINIMUM", "PAD", "SCATTER", "SELECT", "SUB"}
)


def nudges(shape: Sequence[int], random: np.random.Generator) -> Array:
    """Draw -1, 0 or 1 for each element."""
    draws = random.random(tuple(shape), np.float32)
    return np.asarray((draws < _VARIANCE / 2).astype(np.int8) - (draws > 1 - _VARIANCE / 2))


class ConstantNoise:
    def __init__(self, is_calibrated: bool, is_seeded: bool) -> None:
        """Prepare to draw errors. Unless a file is calibrated, its weights have all eight bits."""
        self._is_calibrated = is_calibrated
        self._filter_factor = _UNLIKE_DATA if is_calibrated and is_seeded else 1.0
        self._peaks: dict[Value, int] = {}
        self._seeds: dict[Value, int] = {}
        self._kernels: dict[Operator, tuple[Kernel, tuple[int, ...]]] = {}
        self._table_errors: dict[Value, Array] = {}

    def draw(
        self, operator: Operator, operands: Sequence[Array], seed: int, random: np.random.Generator
    ) -> Array | None:
        """Return an error for each element of the result, or None if no constant was rounded.

        The same `seed` gives a constant the same error, wherever it is used.
        """
        kind, shape = operator.kind, operator.output.shape
        if not operator.output.dtype.is_integer:
            return None
        if kind == "TABLE":
            return self._of_table(operator, operands[0], random)
        if kind in ("AVG_POOL2D", "INTDIV"):
            return nudges(shape, random)
        if kind == "RESCALE" and operator.inputs[0].data is not None:
            # An operand of a sum is stored narrow, and widened in the graph.
            return np.asarray(nudges(shape, random) * _scales(operator)).reshape(shape)
        if kind in _PASSING:
            sources = operator.inputs[:1] if kind == "GATHER" else operator.inputs
            typed = (x for x in sources if x.dtype is operator.output.dtype)
            is_rounded = any(x.data is not None and self._peak(x) for x in typed)
            return nudges(shape, random) * _units(operator) if is_rounded else None
        if kind not in ("MUL", "MATMUL") and not operator.has(Trait.CONVOLUTION):
            return None
        # Factors of only 0, 1 and -1 select and add. They are not rounded.
        factors = [x for x in operator.inputs[:2] if x.data is not None and self._peak(x) > 1]
        if not factors:
            return None
        factor = factors[-1]
        own = np.random.default_rng([seed, self._seeds.setdefault(factor, len(self._seeds))])
        unit = 1 if self._is_calibrated else min(1, self._peak(factor) / _FULL_SCALE)
        if operator.has(Trait.CONVOLUTION):
            return unit * self._filter_factor * self._of_convolution(operator, operands[0], own)
        return unit * _of_product(operator, operands, factor, own)

    def _peak(self, constant: Value) -> int:
        if constant not in self._peaks and (data := constant.data) is not None:
            self._peaks[constant] = max(int(data.max()), -int(data.min()))
        return self._peaks[constant]

    def _of_convolution(self, operator: Operator, x: Array, random: np.random.Generator) -> Array:
        if operator not in self._kernels:
            self._kernels[operator] = _with_few_filters(operator)
        (kernel, shape), channels = self._kernels[operator], operator.output.shape[-1]
        sums = kernel(x, nudges(shape, random), np.zeros(1, operator.output.dtype.numpy))
        errors = sums.astype(np.float32)
        if (count := sums.shape[-1]) < channels:
            mixtures = random.standard_normal((count, channels), np.float32) / count**0.5
            errors = (errors.reshape(-1, count) @ mixtures).reshape(operator.output.shape)
        has_bias = (bias := operator.inputs[2].data) is None or bias.any()
        return np.asarray(errors + nudges([channels], random) * has_bias)  # It is rounded too.

    def _of_table(self, operator: Operator, x: Array, random: np.random.Generator) -> Array | None:
        if (table := operator.inputs[1]).data is None:
            return None
        if x.itemsize == 1:
            return nudges(x.shape, random)
        if table not in self._table_errors:
            self._table_errors[table] = interpolation_errors(table.data)
        errors = self._table_errors[table] + 0.5
        drawn = errors * random.choice((-_TABLE_UNIT, _TABLE_UNIT), errors.size)
        return np.asarray(drawn[(x >> 7).astype(np.intp) + errors.size // 2])


def _scales(operator: Operator) -> Array:
    """Return the factors of a RESCALE, or of a MUL by a constant."""
    return np.asarray(np.ldexp(operator.setting(1).astype(np.float64), -operator.setting(2)))


def _narrow_step(value: Value) -> float:
    """Return the step of the 8-bit or 16-bit tensor that a value was widened from, or 0."""
    if value.dtype.bits <= 16:
        return 1.0
    if (operator := value.producer) is None or operator.kind not in ("CAST", "MUL", "RESCALE"):
        return 0.0
    step = _narrow_step(operator.inputs[0])
    if operator.kind == "CAST":
        return step
    is_scalar = operator.inputs[1].data is not None and operator.inputs[1].size == 1
    return step * abs(_scales(operator).item()) if is_scalar else 0.0


def _units(operator: Operator) -> Array | int:
    """Return the step to which each element's constant was rounded.

    Where a widening RESCALE has moved before a CONCAT or PAD, the constant parts were rescaled too.
    """
    if operator.kind not in ("CONCAT", "PAD"):
        return 1
    step = max([1, *(_narrow_step(x) for x in operator.inputs if x.data is None)])
    if operator.kind == "PAD":
        pads = operator.setting(1).reshape(-1, 2)
        return np.asarray(np.pad(np.ones(operator.inputs[0].shape), pads, constant_values=step))
    parts = [np.full(x.shape, 1 if x.data is None else step) for x in operator.inputs]
    return np.asarray(np.concatenate(parts, operator.attributes["axis"]))


def _with_few_filters(operator: Operator) -> tuple[Kernel, tuple[int, ...]]:
    """Return a kernel like the operator's that takes a few filters at run time, and their shape."""
    (x, weights, bias, x_point, point), result = operator.inputs, operator.output
    shape, result_shape = weights.shape, result.shape
    if operator.kind != "DEPTHWISE_CONV2D":
        count = min(shape[0], _FILTERS)
        shape, result_shape = (count, *shape[1:]), (*result_shape[:-1], count)
    zero = Value(point.dtype, point.shape, data=np.zeros(point.shape, point.dtype.numpy))
    inputs = [x, Value(weights.dtype, shape), Value(bias.dtype, (1,)), x_point, zero]
    other = replace(operator, inputs=inputs, outputs=[Value(result.dtype, result_shape)])
    kernel, taken = bind(other)
    points = [x_point.data, zero.data] if len(taken) > 3 else []
    return (lambda *arrays: kernel(*arrays, *points)), shape


def _of_product(
    operator: Operator, operands: Sequence[Array], factor: Value, random: np.random.Generator
) -> Array:
    is_matrix = operator.kind == "MATMUL"
    points = [x.item() for x in operands[2:]] if is_matrix else [0, 0]
    a, b = (
        nudges(value.shape, random) if value is factor else x.astype(np.float64) - point
        for value, x, point in zip(operator.inputs[:2], operands, points, strict=False)
    )
    return np.asarray(a @ b if is_matrix else a * b / 2.0 ** operands[2].item())


def interpolation_errors(entries: Array) -> Array:
    """Estimate how far each straight piece of a table is from the curve, by the bends at its ends.

    One entry that stands out from smooth neighbours is a fault, and must not excuse itself.
    """
    bends = np.pad(np.diff(entries.astype(np.float64), 2), 1, "edge")
    around = np.pad(bends, 1)
    # A spike bends one way at its entry, and half as much the other way on each side.
    misfits = np.abs(bends + 2 * around[:-2]) + np.abs(bends + 2 * around[2:])
    is_spike = misfits * _SPIKE < np.abs(bends)
    sizes = np.where(is_spike, 0, np.abs(bends))
    # At a jump the two bends have opposite signs, and the error is as large as they are.
    shares = np.where(bends[:-1] * bends[1:] < 0, 0.5, 0.25)
    return np.asarray(np.minimum(sizes[:-1], sizes[1:]) * shares)
