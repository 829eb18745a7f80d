"""The range of each float value: what arithmetic proves, narrowed by what calibration saw."""

import math
from collections.abc import Mapping, Sequence

import numpy as np

from tosa_tools.ir.graph import Block, Operator, Value
from tosa_tools.quantizer.chains import Chain
from tosa_tools.quantizer.filters import as_rows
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


def _less_its_maximum(value: Value) -> Operator | None:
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
                    with np.errstate(all="ignore"):
                        proven = (
                            self._of_chain(chains[value])
                            if value in chains
                            else self._proven(operator)
                        )
                    proven = Range() if any(map(math.isnan, proven)) else proven
                    self._proofs[value] = proven
                    self._known[value] = self._known.get(value, Range()).within(proven)

    def candidates(self, value: Value) -> list[Range]:
        """Ranges for a table to cover, from the most generous to the least."""
        if (seen := self._seen.get(value)) is None:
            return [self[value]]
        radius = power_of_two_above(_generous(seen).peak)
        low, high = (
            end * (1.25 if end * side > 0 else 0.25)
            for end, side in zip(seen, (-1, 1), strict=True)
        )
        proven = self._proofs.get(value, Range())
        return [
            each.within(proven)
            for each in (Range(-radius, radius), _generous(seen), Range(low, high))
        ]

    def __getitem__(self, value: Value) -> Range:
        if value.data is not None:
            return Range.of_finite(value.data)
        return (
            self._known.get(value, Range()) if value.dtype.is_float else Range(*value.dtype.limits)
        )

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
            return Range(min(x.low for x in operands), max(x.high for x in operands))
        if kind in _SAME_RANGE:
            return operands[0]
        if kind == "REDUCE_SUM":
            return self._of_sum(operator)
        if kind not in ("ADD", "SUB", "MUL", "MAXIMUM", "MINIMUM"):
            return Range()
        a, b = operands
        if kind == "MUL":
            inverse = operator.inputs[1].made_by("RECIPROCAL")
            total = inverse and inverse.inputs[0].made_by("REDUCE_SUM")
            is_share = total and total.inputs[0] is operator.inputs[0] and a.low >= 0
            return Range(0, 1) if is_share else _times(a, b)
        if kind == "SUB":
            return Range(
                a.low - b.high, 0 if _less_its_maximum(operator.output) else a.high - b.low
            )
        combine = {"ADD": sum, "MAXIMUM": max, "MINIMUM": min}[kind]
        return Range(*map(combine, zip(a, b, strict=True)))  # type: ignore[call-overload]

    def _of_sum(self, operator: Operator) -> Range:
        terms, axis = operator.inputs[0], operator.attributes["axis"]
        total = _times(self[terms], Range(terms.shape[axis], terms.shape[axis]))
        power = terms.made_by("EXP")
        peak = power and _less_its_maximum(power.inputs[0])
        # One term of a softmax's sum is exp(0).
        return total.within(Range(1)) if peak and peak.attributes["axis"] == axis else total

    def _of_product(self, operator: Operator) -> Range:
        source, weights = operator.inputs[:2]
        if operator.kind == "MATMUL":
            most = _times(self[source], self[weights]).peak * source.shape[2]
            return Range(-most, most)
        bias = self[operator.inputs[2]]
        if weights.data is None:
            terms = weights.size // operator.output.shape[-1]
            most = _times(self[source], self[weights]).peak * terms
        else:
            most = self[source].peak * float(np.abs(as_rows(operator, weights.data)).sum(1).max())
        return Range(bias.low - most, bias.high + most)
