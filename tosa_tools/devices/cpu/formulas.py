"""Spells the elementwise operators and the reductions, with the help of `kernels/arithmetic.c`."""

from collections.abc import Callable, Sequence

import numpy as np

from tosa_tools.devices.cpu.expressions import SAME, SELECT, Expression
from tosa_tools.devices.cpu.library import SUFFIXES
from tosa_tools.devices.cpu.memory import UNBOUNDED, Bounds
from tosa_tools.devices.cpu.syntax import literal
from tosa_tools.ir.graph import Operator
from tosa_tools.spec.types import DType

_SYMBOLS = {
    "ADD": "+",
    "SUB": "-",
    "MUL": "*",
    "EQUAL": "==",
    "GREATER": ">",
    "GREATER_EQUAL": ">=",
    **{
        f"{x}_{name}": symbol
        for x in ("BITWISE", "LOGICAL")
        for name, symbol in (("AND", "&"), ("OR", "|"), ("XOR", "^"))
    },
}
_PLAIN = {
    **{kind: f"{{0}} {symbol} {{1}}" for kind, symbol in _SYMBOLS.items()},
    **{
        x: f"{x.lower()}f({{0}})"
        for x in ("CEIL", "COS", "ERF", "EXP", "FLOOR", "LOG", "SIN", "TANH")
    },
    "ABS": "fabsf({0})",
    "BITWISE_NOT": "~{0}",
    "CLZ": "leading_zeros({0})",
    "INTDIV": "divide({0}, {1})",
    "LOGICAL_NOT": "!{0}",
    "NEGATE": "-{0}",
    "POW": "powf({0}, {1})",
    "RECIPROCAL": "1.0f / {0}",
    "RSQRT": "1.0f / sqrtf({0})",
    "SELECT": SELECT,
    "SIGMOID": "1.0f / (1.0f + expf(-{0}))",
}
# Signed overflow is undefined in C, so these compute without a sign.
_OF_INTEGERS = {
    **{
        x: f"(int32_t)((uint32_t){{0}} {_SYMBOLS[x]} (uint32_t){{1}})"
        for x in ("ADD", "SUB", "MUL")
    },
    "ABS": "{0} < 0 ? negate({0}) : {0}",
    "NEGATE": "negate({0})",
}
_REDUCED_BY = {"ALL": "LOGICAL_AND", "ANY": "LOGICAL_OR", "PRODUCT": "MUL", "SUM": "ADD"}


def _plain(kind: str, dtype: DType) -> str:
    return (_OF_INTEGERS if dtype.is_integer and kind in _OF_INTEGERS else _PLAIN)[kind]


def _extreme(operator: Operator, is_larger: bool, a: str = "{0}", b: str = "{1}") -> str:
    dtype = operator.inputs[0].dtype
    if dtype.is_float and operator.attributes["nan_mode"] == "IGNORE":
        return f"{'fmaxf' if is_larger else 'fminf'}({a}, {b})"
    return f"{'larger' if is_larger else 'smaller'}_{SUFFIXES[dtype]}({a}, {b})"


def _clamp(operator: Operator) -> str:
    low, high = (
        literal(operator.attributes[x], operator.output.dtype) for x in ("min_val", "max_val")
    )
    return _extreme(operator, False, _extreme(operator, True, b=low), high)


def _cast(operator: Operator) -> str:
    source, result = operator.inputs[0].dtype, operator.output.dtype
    if source.is_float and result.is_integer:
        return "nearest({{0}}, {}, {})".format(*(literal(x, result) for x in result.limits))
    return "{0} != 0" if result is DType.BOOL else SAME


def _multiply(operator: Operator) -> str:
    if shift := operator.setting(2).item():
        return f"multiply_and_shift({{0}}, {{1}}, {shift})"
    return _plain("MUL", operator.output.dtype)


def _negate(operator: Operator) -> str:
    if (dtype := operator.output.dtype).bits >= 32:
        return _plain("NEGATE", dtype)
    offset = operator.setting(1).item() + operator.setting(2).item()
    return "clamp({} - {{0}}, {}, {})".format(offset, *dtype.limits)


def _shift(operator: Operator) -> str:
    bits = operator.output.dtype.bits
    amount = f"({{1}} & {bits - 1})"
    if operator.kind == "ARITHMETIC_RIGHT_SHIFT":
        return (
            f"shift_and_round({{0}}, {amount})"
            if operator.attributes["round"]
            else f"{{0}} >> {amount}"
        )
    symbol = "<<" if operator.kind == "LOGICAL_LEFT_SHIFT" else ">>"
    return f"(uint32_t)(uint{bits}_t){{0}} {symbol} {amount}"


def _rescale(operator: Operator) -> str:
    """Its operands are the input, the multiplier and the shift."""
    about, source, result = operator.attributes, operator.inputs[0].dtype, operator.output.dtype
    x, before, after = "{0}", operator.setting(3).item(), operator.setting(4).item()
    if about["input_unsigned"]:
        x, before = f"(uint{source.bits}_t){x}", before % (1 << source.bits)
    low, high = result.limits
    if about["output_unsigned"]:
        low, high, after = 0, high - low, after % (1 << result.bits)
    function = "scale_rounding_twice" if about["rounding_mode"] == "DOUBLE_ROUND" else "scale"
    centered = f"{x} - {literal(before, DType.INT32)}" if before else x
    scaled = f"{'scale_int48' if source is DType.INT48 else function}({centered}, {{1}}, {{2}})"
    if result is DType.INT32:
        return scaled
    return f"clamp({scaled}, {low - after}, {high - after})" + (f" + {after}" if after else "")


_SPECIAL: dict[str, Callable[[Operator], str]] = {
    "CAST": _cast,
    "CLAMP": _clamp,
    "MAXIMUM": lambda operator: _extreme(operator, True),
    "MINIMUM": lambda operator: _extreme(operator, False),
    "MUL": _multiply,
    "NEGATE": _negate,
    "RESCALE": _rescale,
    **dict.fromkeys(
        ("ARITHMETIC_RIGHT_SHIFT", "LOGICAL_LEFT_SHIFT", "LOGICAL_RIGHT_SHIFT"), _shift
    ),
}


def formula_of(operator: Operator) -> str:
    if special := _SPECIAL.get(operator.kind):
        return special(operator)
    return _plain(operator.kind, operator.inputs[0].dtype)


def bounds_of(operator: Operator, operands: Sequence[Expression]) -> Bounds:
    """Follow the operators that indices are made with."""
    if not all(x.dtype.is_integer for x in (operator.output, operands[-1])):
        return UNBOUNDED
    (low, high), (other_low, other_high) = operands[-2:][0].bounds, operands[-1].bounds
    return {
        "CAST": (low, high),
        "ADD": (low + other_low, high + other_high),
        "SUB": (low - other_high, high - other_low),
        "MAXIMUM": (max(low, other_low), max(high, other_high)),
        "MINIMUM": (min(low, other_low), min(high, other_high)),
        "SELECT": (min(low, other_low), max(high, other_high)),
    }.get(operator.kind, UNBOUNDED)


def reduction_of(operator: Operator) -> tuple[str, str]:
    """Return the value to start from, and the formula that takes in one more element."""
    name, dtype = operator.kind.removeprefix("REDUCE_"), operator.inputs[0].dtype
    if name in _REDUCED_BY:
        return literal(name in ("ALL", "PRODUCT"), dtype), _plain(_REDUCED_BY[name], dtype)
    ends = (-np.inf, np.inf) if dtype.is_float else dtype.limits
    ignores_nan = dtype.is_float and operator.attributes["nan_mode"] == "IGNORE"
    start = np.nan if ignores_nan else ends[name == "MIN"]
    return literal(start, dtype), _extreme(operator, name != "MIN")
