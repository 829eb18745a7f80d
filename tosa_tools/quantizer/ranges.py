"""The range of each float value: what arithmetic proves, narrowed by what calibration saw."""

import math
from collections.abc import Callable, Mapping, Sequence
from functools import reduce

import numpy as np

from tosa_tools.ir.graph import Block, Operator, Value
from tosa_tools.quantizer.chains import Chain
from tosa_tools.quantizer.filters import as_rows, terms_of
from tosa_tools.quantizer.grids import Grid, NotInteger, Range, power_of_two_above
from tosa_tools.quantizer.precision import Precision
from tosa_tools.quantizer.tables import probes
from tosa_tools.spec.declaration import Trait
from tosa_tools.spec.types import DType

# Unseen data passes the calibrated range. With 16 bits or more, one of them is spent on that.
_HEADROOM = 2.0
# An input's rounding reaches everything after it, and quiet signals have few steps to spare.
_INPUT_HEADROOM = 1.5
_KEEPS_ORDER = ("MAX_POOL2D", "REDUCE_MAX", "REDUCE_MIN", "CLAMP", "SELECT", "CAST")
_SAME_RANGE = ("MAX_POOL2D", "AVG_POOL2D", "REDUCE_MAX", "REDUCE_MIN", "RESIZE", "CAST")


def grid_of(operator: Operator) -> Grid:
    """That of a QUANTIZE or a DEQUANTIZE."""
    stored = operator.output if operator.kind == "QUANTIZE" else operator.inputs[0]
    return Grid(stored.dtype, operator.attributes["scale"], operator.attributes["zero_point"])


def find_destinations(block: Block) -> dict[Value, Grid]:
    """The values that, as they are or only moved, all end up rounded to one grid."""
    wanted: dict[Value, Grid | None] = dict.fromkeys(block.outputs)
    for operator in reversed(block.operators):
        grid = grid_of(operator) if operator.kind == "QUANTIZE" else None
        if operator.has(Trait.MOVEMENT) or operator.kind in _KEEPS_ORDER:
            grid = wanted.get(operator.output)
        for value in operator.inputs:
            if value.dtype.is_float and wanted.setdefault(value, grid) != grid:
                wanted[value] = None
    return {value: grid for value, grid in wanted.items() if grid}


def _generous(seen: Range, headroom: float = _HEADROOM) -> Range:
    return Range(-seen.peak * headroom, seen.peak * headroom)


def _expected(value: Value, seen: Range, precision: Precision | None) -> Range:
    if precision and precision.type_of(value) is DType.INT8 and value not in precision.wide:
        return seen
    is_input = value.producer is None or value.producer.origin is None
    return _generous(seen, _INPUT_HEADROOM if is_input else _HEADROOM)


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


def _is_share_of_its_sum(operator: Operator) -> bool:
    """`x * (1 / sum(x))`, with which a softmax ends."""
    inverse = operator.inputs[1].made_by("RECIPROCAL") if operator.kind == "MUL" else None
    total = inverse and inverse.inputs[0].made_by("REDUCE_SUM")
    return total is not None and total.inputs[0] is operator.inputs[0]


def less_its_maximum(value: Value) -> Operator | None:
    """The REDUCE_MAX in `x - max(x)`, with which a softmax begins."""
    difference = value.made_by("SUB")
    peak = difference and difference.inputs[1].made_by("REDUCE_MAX")
    return peak if difference and peak and peak.inputs[0] is difference.inputs[0] else None


class Ranges:
    def __init__(
        self,
        operators: Sequence[Operator],
        chains: Mapping[Value, Chain],
        seen: Mapping[Value, Range],
        precision: Precision | None,
    ) -> None:
        self._seen, self._proofs = seen, dict[Value, Range]()
        self._known = {value: _expected(value, each, precision) for value, each in seen.items()}
        for operator in operators:
            for value in operator.outputs:
                if value.dtype.is_float:
                    self._prove_float(value, operator, chains.get(value))
                elif value.dtype is DType.INT32:
                    self._prove_integer(value, operator)

    def _prove_float(self, value: Value, operator: Operator, chain: Chain | None) -> None:
        with np.errstate(all="ignore"):
            proven = self._of_chain(chain) if chain else self._proven(operator)
        self._proofs[value] = proven = Range() if any(map(math.isnan, proven)) else proven
        self._known[value] = self._known.get(value, Range()).within(proven)

    def _prove_integer(self, value: Value, operator: Operator) -> None:
        """The model's own integer sums, as ConvInteger makes them, may be cast to float."""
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

    def candidates(self, value: Value) -> list[Range]:
        """Ranges for a table to cover, from the most generous to the least."""
        if (seen := self._seen.get(value)) is None:
            return [self[value]]
        radius = power_of_two_above(_generous(seen).peak)
        # Each end moves outwards a little, but not across zero, where a root or logarithm ends.
        low = seen.low * (1.25 if seen.low < 0 else 0.25)
        high = seen.high * (1.25 if seen.high > 0 else 0.25)
        proven = self._proofs.get(value, Range())
        return [
            each.within(proven)
            for each in (Range(-radius, radius), _generous(seen), Range(low, high))
        ]

    def __getitem__(self, value: Value) -> Range:
        if value.data is not None:
            return Range.of_finite(value.data)
        return self._known.get(value, Range() if value.dtype.is_float else _limits(value.dtype))

    def _of_chain(self, chain: Chain) -> Range:
        if not (domain := self[chain.root]).is_known:
            return Range()
        try:
            return Range.of(chain(probes(domain)))
        except NotInteger:
            return Range()

    def _proven(self, operator: Operator) -> Range:
        kind = operator.kind
        if kind == "DEQUANTIZE":
            return grid_of(operator).range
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
        if _is_share_of_its_sum(operator) and operands[0].low >= 0:
            return Range(0, 1)
        result = _COMBINED[kind](*operands)
        return Range(result.low, 0) if less_its_maximum(operator.output) else result

    def _of_sum(self, operator: Operator) -> Range:
        terms, axis = operator.inputs[0], operator.attributes["axis"]
        total = _times(self[terms], Range(terms.shape[axis], terms.shape[axis]))
        power = terms.made_by("EXP")
        peak = power and less_its_maximum(power.inputs[0])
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
