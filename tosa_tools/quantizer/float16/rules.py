"""Finds the operators that must stay FP32, by their kind, their constants and measured ranges."""

from collections.abc import Callable, Collection, Iterable, Mapping

import numpy as np

from tosa_tools.ir.graph import Graph, Operator, Value
from tosa_tools.ir.groups import connected_groups
from tosa_tools.quantizer.float16.narrowing import LARGEST, Narrower, narrows_result
from tosa_tools.spec.declaration import Trait
from tosa_tools.spec.types import Array, DType

# These magnify the rounding of their operands, or need small ones.
_NEED_PRECISE_OPERANDS = frozenset(
    {"ARGMAX", "CEIL", "COS", "EXP", "FLOOR", "LOG", "POW", "RECIPROCAL", "RSQRT", "SIN"}
)
# These can leave FP16's range on ordinary data. An FP16 reduction also accumulates in FP16.
_HAVE_WIDE_RESULTS = frozenset(
    {"EXP", "FFT2D", "POW", "RECIPROCAL", "REDUCE_PRODUCT", "REDUCE_SUM", "RFFT2D", "RSQRT"}
)
_COMPARISONS = ("EQUAL", "GREATER", "GREATER_EQUAL")
_SATURATING = ("ERF", "SIGMOID", "TANH")
_HEADROOM = 4  # For data that is larger than any that was measured.
_SMALLEST_NORMAL = float(np.finfo(np.float16).smallest_normal)
_MOST_CONSTANT_ERROR = 2.0**-9  # Four times the worst rounding of a normal FP16 number.
_WEIGHTS_FROM = 1024  # Elements.


def is_candidate(operator: Operator) -> bool:
    """Return whether the operator computes on FP32, so that narrowing would change it."""
    floats = {v.dtype for v in (*operator.inputs, *operator.outputs) if v.dtype.is_float}
    return floats == {DType.FP32} and not (operator.spec.free_form or operator.is_stateful)


def weights_of(operator: Operator) -> list[Value]:
    floats = (value for value in operator.inputs if value.dtype is DType.FP32)
    return [value for value in floats if value.data is not None and value.size >= _WEIGHTS_FROM]


def is_heavy(operator: Operator) -> bool:
    """Return whether the operator is a product or a table of weights, where FP16 gains most."""
    is_lookup = operator.kind == "GATHER" and bool(weights_of(operator))
    return operator.has(Trait.CONVOLUTION) or operator.kind == "MATMUL" or is_lookup


def unsafe_operators(graph: Graph, narrower: Narrower) -> set[Operator]:
    """Find what FP16 is unsafe for on any data.

    An operand that must be precise stays FP32 back to the heavy operator that it comes from. A
    result that may be large stays FP32 until a heavy or a saturating operator reads it.
    """
    candidates = list(filter(is_candidate, graph.operators()))
    users = {value: found for block in graph.blocks for value, found in block.users().items()}

    verdicts: dict[Value, bool] = {}  # By the FP16 form, so that equal constants are judged once.

    def is_unfit(value: Value) -> bool:
        if value.dtype is not DType.FP32 or value.data is None:
            return False
        if (half := narrower.constant(value)) not in verdicts:
            assert half.data is not None
            verdicts[half] = not _survives_rounding(value.data, half.data)
        return verdicts[half]

    def producers(operator: Operator) -> Iterable[Operator]:
        return (v.producer for v in operator.inputs if v.producer and v.dtype is DType.FP32)

    def consumers(operator: Operator) -> Iterable[Operator]:
        results = () if operator.kind in _SATURATING else operator.outputs
        return (user for v in results if v.dtype is DType.FP32 for user in users.get(v, ()))

    unfit = [op for op in candidates if any(map(is_unfit, op.inputs)) or _has_unfit_bounds(op)]
    backwards = _spread([*unfit, *filter(_needs_precise_operands, candidates)], producers)
    return backwards | _spread([*unfit, *filter(_has_wide_result, candidates)], consumers)


def _survives_rounding(original: Array, half: Array) -> bool:
    """Return whether nothing overflows, and underflow loses little of the whole."""
    is_finite = np.isfinite(original)
    values, rounded = original[is_finite], half[is_finite].astype(np.float32)
    if not np.isfinite(rounded).all():
        return False
    unit = np.abs(values).max(initial=0) or 1  # The squares of tiny values would underflow.
    error, size = np.linalg.norm((rounded - values) / unit), np.linalg.norm(values / unit)
    return bool(error <= _MOST_CONSTANT_ERROR * size)


def _has_unfit_bounds(operator: Operator) -> bool:
    """Return whether a CLAMP's bound underflows. One that overflows only stops being a bound."""
    if operator.kind != "CLAMP":
        return False
    low, high = (float(operator.attributes[name]) for name in ("min_val", "max_val"))
    is_tiny = any(0 < abs(bound) < _SMALLEST_NORMAL for bound in (low, high))
    return is_tiny or low > LARGEST or high < -LARGEST


def _needs_precise_operands(operator: Operator) -> bool:
    if operator.kind in _COMPARISONS:  # Rounding keeps the sign.
        return not any(v.data is not None and not v.data.any() for v in operator.inputs)
    is_to_integer = operator.kind == "CAST" and not operator.output.dtype.is_float
    return is_to_integer or operator.kind in _NEED_PRECISE_OPERANDS


def _has_wide_result(operator: Operator) -> bool:
    is_square = operator.kind == "MUL" and operator.inputs[0] is operator.inputs[1]
    is_from_integer = operator.kind == "CAST" and operator.inputs[0].dtype.bits > 8
    return is_square or is_from_integer or operator.kind in _HAVE_WIDE_RESULTS


def _spread(
    seeds: list[Operator], neighbors: Callable[[Operator], Iterable[Operator]]
) -> set[Operator]:
    reached, pending = set(seeds), list(seeds)
    while pending:
        for operator in neighbors(pending.pop()):
            if operator not in reached and is_candidate(operator) and not is_heavy(operator):
                reached.add(operator)
                pending.append(operator)
    return reached


def is_out_of_range(operator: Operator, peaks: Mapping[Value, float]) -> bool:
    """Return whether a tensor that would be FP16 was measured too large or too small for it."""
    narrowed = [*operator.inputs, *(operator.outputs if narrows_result(operator) else ())]
    measured = (peaks[value] for value in narrowed if peaks.get(value))
    return any(not _SMALLEST_NORMAL <= peak <= LARGEST / _HEADROOM for peak in measured)


def worthwhile(chosen: Collection[Operator], graph: Graph) -> set[Operator]:
    """Leave out each group of light operators beside FP32 ones, where casts would cost more."""
    kept = (op for op in graph.operators() if op not in chosen and is_candidate(op))
    in_fp32 = {value for operator in kept for value in (*operator.inputs, *operator.outputs)}

    def gains(group: list[Operator]) -> bool:
        values = (v for op in group for v in (*op.inputs, *op.outputs) if v.data is None)
        return any(is_heavy(op) or weights_of(op) for op in group) or in_fp32.isdisjoint(values)

    groups = connected_groups(chosen, lambda value: value.dtype is DType.FP32)
    return {operator for group in groups if gains(group) for operator in group}
