"""Convolutions and matrix products in integers."""

from collections.abc import Hashable
from functools import reduce
from typing import Any

import numpy as np

from tosa_tools.ir.builder import constant, shape_constant
from tosa_tools.ir.graph import Operator, Value
from tosa_tools.quantizer.fixed import Arithmetic, Fixed
from tosa_tools.quantizer.grids import NotInteger
from tosa_tools.quantizer.weights import Weights, exact_weights, rounded_weights
from tosa_tools.spec.types import Array, DType

FilterKey = tuple[str, Value]  # The operator's kind, and its weights.

_SUMMED_AS = {DType.INT8: DType.INT32, DType.INT16: DType.INT48}
_BIAS_REACH = {DType.INT32: 2.0**30, DType.INT48: 2.0**38}  # Ethos-U holds 40 bits of a bias.


def as_rows(operator: Operator, weights: Array) -> Array:
    """One row for each output channel."""
    if operator.kind == "DEPTHWISE_CONV2D":
        return weights.reshape(weights.shape[0] * weights.shape[1], -1).T
    return weights.reshape(weights.shape[0], -1)


def terms_of(operator: Operator) -> int:
    """How many products one result of a convolution or a MATMUL adds up."""
    if operator.kind == "MATMUL":
        return operator.inputs[0].shape[2]
    return operator.inputs[1].size // operator.output.shape[-1]


def _from_rows(operator: Operator, rows: Array) -> Value:
    rows = rows.T if operator.kind == "DEPTHWISE_CONV2D" else rows
    return constant(rows.reshape(operator.inputs[1].shape), DType.INT8)


def _point(x: Fixed) -> Value:
    return constant([x.zero_point], x.dtype)


class Filters:
    """Quantises each set of weights once, however many steps of a sequence use it."""

    def __init__(self, moments: dict[FilterKey, Array]) -> None:
        self._moments = moments
        self._done: dict[Hashable, list[Weights]] = {}

    def _weights(self, operator: Operator, finest: Array, exact: bool) -> list[Weights]:
        weights = operator.inputs[1]
        assert weights.data is not None
        rows = as_rows(operator, weights.data)
        if not np.isfinite(rows).all():
            raise NotInteger("its weights are not finite")
        peaks = np.abs(rows).max(1)
        finest = np.where(finest > peaks / 256, finest, 0)  # Where it cannot matter, leave it out.
        key = operator.kind, weights, finest.tobytes(), exact
        if key not in self._done:
            finest = np.maximum(finest, np.where(peaks, 0, (peaks.max() or 1) * 2.0**-16))
            moments = self._moments.get((operator.kind, weights))
            self._done[key] = (
                exact_weights(rows, finest) if exact else [rounded_weights(rows, finest, moments)]
            )
        return self._done[key]

    def convolve(
        self, arithmetic: Arithmetic, operator: Operator, x: Fixed, bias: Array
    ) -> tuple[Fixed, bool]:
        """With constant weights, and whether they stay exact. `x` is plain INT8 or INT16."""
        summed_as, attributes = _SUMMED_AS[x.dtype], dict(operator.attributes)
        if not np.isfinite(bias).all():
            raise NotInteger("its bias is not finite")
        offset = x.zero_point if x.dtype is DType.INT16 else 0
        source = _padded(arithmetic, x, attributes) if offset else x.value
        bias = np.broadcast_to(bias.astype(np.float64), operator.output.shape[-1:])
        finest, parts = np.abs(bias) / x.scale / _BIAS_REACH[summed_as], []
        sets = self._weights(operator, finest, arithmetic.exact)
        for weights in sets:
            steps, bias = np.rint(bias / x.scale / weights.scales), bias * 0
            reaches = np.abs(weights.steps).sum(1) * x.reach + np.abs(steps)
            if reaches.max() > summed_as.limits[1]:
                raise NotInteger(f"its sums could overflow {summed_as}")
            # INT16 has no zero point, so the bias takes it out of the sum.
            stored_bias = constant(steps - offset * weights.steps.sum(1), summed_as)
            points = (
                constant([x.zero_point - offset], x.dtype),
                constant([weights.zero_point], DType.INT8),
            )
            operands = source, _from_rows(operator, weights.codes), stored_bias, *points
            value = arithmetic.emit(
                operator.kind, *operands, **attributes | {"acc_type": summed_as}
            )
            channels = weights.scales / weights.scales.max()
            uniform = bool(np.ptp(channels) < 1e-6)
            scale, reach = x.scale * float(weights.scales.max()), float((reaches * channels).max())
            parts.append(Fixed(value, scale, reach, channels=None if uniform else channels))
        return reduce(lambda a, b: arithmetic.add("ADD", a, b), parts), not sets[0].is_rounded


def _padded(arithmetic: Arithmetic, x: Fixed, attributes: dict[str, Any]) -> Value:
    """The convolution's padding, written out with the zero point."""
    pad = attributes["pad"]
    attributes["pad"] = (0,) * len(pad)
    padding = shape_constant([0, 0, *pad, 0, 0])
    return arithmetic.emit("PAD", x.value, padding, _point(x)) if any(pad) else x.value


def multiply_tensors(arithmetic: Arithmetic, operator: Operator, a: Fixed, b: Fixed) -> Fixed:
    """A MATMUL, or a convolution without its bias, of two plain operands that TOSA takes."""
    summed_as = _SUMMED_AS[a.dtype]
    if operator.kind == "MATMUL":
        value = arithmetic.emit("MATMUL", a.value, b.value, _point(a), _point(b))
    else:
        operands = a.value, b.value, constant([0], summed_as), _point(a), _point(b)
        value = arithmetic.emit(
            operator.kind, *operands, **operator.attributes | {"acc_type": summed_as}
        )
    if (reach := a.reach * b.reach * terms_of(operator)) > summed_as.limits[1]:
        raise NotInteger(f"its sums could overflow {summed_as}")
    return Fixed(value, a.scale * b.scale, reach)
