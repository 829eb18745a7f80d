"""Finds the range of each value: what arithmetic proves, narrowed by what calibration saw."""

import math
from collections.abc import Callable, Collection, Mapping, Sequence
from functools import reduce

import numpy as np

from tosa_tools.ir.graph import Operator, Value
from tosa_tools.ir.quant_params import Range
from tosa_tools.quantizer.analysis.filters import as_rows, terms_of
from tosa_tools.quantizer.analysis.functions import ElementwiseFunction, sample_points
from tosa_tools.quantizer.analysis.normalization import range_of_quotient
from tosa_tools.quantizer.analysis.softmax import divides_by_own_sum, subtracted_maximum
from tosa_tools.quantizer.errors import NoIntegerForm
from tosa_tools.quantizer.params import power_of_two_above
from tosa_tools.spec.declaration import Trait
from tosa_tools.spec.types import DType

_SAME_RANGE = ("MAX_POOL2D", "AVG_POOL2D", "REDUCE_MAX", "REDUCE_MIN", "RESIZE", "CAST")


def _times(a: Range, b: Range) -> Range:
    corners = [x * y if x and y else 0.0 for x in a for y in b]
    return Range(min(corners), max(corners))


_COMBINED: dict[str, Callable[[Range, Range], Range]] = {
    "ADD": lambda a, b: Range(a.low + b.low, a.high + b.high),
    "SUB": lambda a, b: Range(a.low - b.high, a.high - b.low),
    "MUL": _times,
    "MAXIMUM": lambda a, b: Range(max(a.low, b.low), max(a.high, b.high)),
    "MINIMUM": lambda a, b: Range(min(a.low, b.low), min(a.high, b.high)),
}


def _limits(dtype: DType) -> Range:
    return Range(0, 1) if dtype is DType.BOOL else Range(*dtype.limits)


def _is_shifted(operator: Operator) -> bool:
    shift = operator.inputs[2].data if operator.kind == "MUL" else 0
    return shift is None or bool(np.any(shift))


class Ranges:
    def __init__(
        self,
        operators: Sequence[Operator],
        functions: Mapping[Value, ElementwiseFunction],
        seen: Mapping[Value, Range],
        expected: Mapping[Value, Range],
        fixed: Collection[Value],
    ) -> None:
        """`seen` holds the calibrated ranges, and `expected` the same with their headroom.

        No proof narrows the range of a `fixed` value, which shares its scale with others.
        """
        self._functions, self._fixed = functions, fixed
        self._seen, self._proofs = seen, dict[Value, Range]()
        self._known = dict(expected)
        for operator in operators:
            for value in operator.outputs:
                if value.dtype.is_float:
                    self._prove_float(value, operator, functions.get(value))
                elif value.dtype is DType.INT32:
                    self._prove_integer(value, operator)

    def _prove_float(
        self, value: Value, operator: Operator, function: ElementwiseFunction | None
    ) -> None:
        with np.errstate(all="ignore"):
            proven = self._of_function(function) if function else self._proven(operator)
        self._proofs[value] = proven = Range() if any(map(math.isnan, proven)) else proven
        if value not in self._fixed:
            self._known[value] = self._known.get(value, Range()).within(proven)

    def _prove_integer(self, value: Value, operator: Operator) -> None:
        """Bound the model's own integer sums, such as ConvInteger's, which may become floats."""
        proven, sources = Range(), operator.data_inputs
        if operator.kind in ("CONV2D", "DEPTHWISE_CONV2D", "CONV3D", "MATMUL"):
            bias = 0 if operator.kind == "MATMUL" else self[operator.inputs[2]].peak
            most = 255 * 255 * terms_of(operator) + bias
            proven = Range(-most, most)
        elif operator.kind in ("RESHAPE", "TRANSPOSE", "SLICE", "CONCAT", "CAST"):
            if not sources[0].dtype.is_float:
                proven = reduce(Range.joined, (self[source] for source in sources))
        elif operator.kind in ("ADD", "SUB", "MUL") and not _is_shifted(operator):
            proven = _COMBINED[operator.kind](self[sources[0]], self[sources[1]])
        self._known[value] = proven.within(Range(*value.dtype.limits))

    def table_domains(self, value: Value) -> list[Range]:
        """Return nested ranges for a table to cover, from the most generous to the least."""
        if (seen := self._seen.get(value)) is None:
            return [self[value]]
        radius = power_of_two_above(2 * seen.peak)
        # Each end moves outwards a little, but not across zero, where a root or logarithm ends.
        low = seen.low * (1.25 if seen.low < 0 else 0.25)
        high = seen.high * (1.25 if seen.high > 0 else 0.25)
        proven = self._proofs.get(value, Range())
        return [
            each.within(proven)
            for each in (Range.symmetric(radius), Range.symmetric(2 * seen.peak), Range(low, high))
        ]

    def __getitem__(self, value: Value) -> Range:
        if value.data is not None:
            return Range.of_finite(value.data)
        return self._known.get(value, Range() if value.dtype.is_float else _limits(value.dtype))

    def _of_function(self, function: ElementwiseFunction) -> Range:
        if not (domain := self[function.argument]).is_known:
            return Range()
        try:
            return Range.of(function(sample_points(domain)))
        except NoIntegerForm:
            return Range()

    def _proven(self, operator: Operator) -> Range:
        kind = operator.kind
        if kind == "DEQUANTIZE":
            return operator.quant_params.range
        if operator.has(Trait.CONVOLUTION) or kind == "MATMUL":
            return self._of_product(operator)
        operands = [self[v] for v in operator.inputs if v.dtype.is_float or kind == "CAST"]
        if operator.has(Trait.MOVEMENT) or kind == "SELECT":
            return reduce(Range.joined, operands)
        if kind in _SAME_RANGE:
            return operands[0]
        if kind == "REDUCE_SUM":
            return self._of_sum(operator)
        if kind not in _COMBINED:
            return Range()
        if divides_by_own_sum(operator) and operands[0].low >= 0:
            return Range(0, 1)
        if kind == "MUL" and (
            quotient := range_of_quotient(operator, self._functions, self.__getitem__)
        ):
            return quotient
        result = _COMBINED[kind](*operands)
        return Range(result.low, 0) if subtracted_maximum(operator.output) else result

    def _of_sum(self, operator: Operator) -> Range:
        terms, axis = operator.inputs[0], operator.attributes["axis"]
        total = _times(self[terms], Range(terms.shape[axis], terms.shape[axis]))
        power = terms.made_by("EXP")
        peak = power and subtracted_maximum(power.inputs[0])
        # One term of a softmax's sum is exp(0).
        return total.within(Range(1)) if peak and peak.attributes["axis"] == axis else total

    def _of_product(self, operator: Operator) -> Range:
        source, weights = operator.inputs[:2]
        bias = Range(0, 0) if operator.kind == "MATMUL" else self[operator.inputs[2]]
        if weights.data is None or operator.kind == "MATMUL":
            most = _times(self[source], self[weights]).peak * terms_of(operator)
        else:
            most = self[source].peak * float(np.abs(as_rows(operator, weights.data)).sum(1).max())
        return Range(bias.low - most, bias.high + most)
