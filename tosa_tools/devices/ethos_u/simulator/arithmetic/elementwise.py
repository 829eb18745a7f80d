"""Computes the elementwise operations, on operands that are already scaled."""

from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np

from tosa_tools.devices.ethos_u.simulator.arithmetic.scaling import peak, scaled
from tosa_tools.devices.ethos_u.simulator.commands import Step
from tosa_tools.devices.ethos_u.simulator.traps import unknown
from tosa_tools.spec.types import Array

_WORD = 32


def _leading_zeros(a: Array) -> Array:
    return np.asarray(_WORD - np.frexp(a & (1 << _WORD) - 1)[1], np.int64)


def _quotient(a: Array, b: Array) -> Array:
    if not b.all():
        raise unknown("divides by zero")
    return np.asarray(np.abs(a) // np.abs(b) * np.sign(a) * np.sign(b))


def _product(a: Array, b: Array) -> Array:
    if peak(a) * peak(b) > 1 << 62:
        raise unknown("multiplies unsigned numbers of 32 bits")
    return np.asarray(a * b)


def _mask(test: np.ufunc) -> Callable[[Array, Array], Array]:
    return lambda a, b: -test(a, b).astype(np.int64)


_FUNCTIONS: dict[str, Callable[..., Array]] = {
    "MUL": _product,
    "ADD": np.add,
    "SUB": np.subtract,
    "MIN": np.minimum,
    "MAX": np.maximum,
    "ABS": np.abs,
    "CLZ": _leading_zeros,
    "DIV": _quotient,
    "CMP_EQ": _mask(np.equal),
    "CMP_NE": _mask(np.not_equal),
    "CMP_GE": _mask(np.greater_equal),
    "CMP_GT": _mask(np.greater),
    "AND": np.bitwise_and,
    "OR": np.bitwise_or,
    "XOR": np.bitwise_xor,
    "NOT": np.invert,
    "AND_NOT": lambda a, b: a & ~b,
}


def compute(step: Step, operands: Sequence[Array]) -> Array:
    """Return the result before the output's scale. The operands are less their zero points."""
    pairs = zip(step.operands, operands, strict=True)
    terms = [scaled(x, operand.scale) if operand.scale else x for operand, x in pairs]
    if step.mode == "LRELU":
        return np.where(operands[0] < 0, terms[1], terms[0])
    return _FUNCTIONS[step.mode](*terms) if step.mode in _FUNCTIONS else _shifted(step, *terms)


def _shifted(step: Step, a: Array, amounts: Array) -> Array:
    if amounts.min() < 0 or amounts.max() >= _WORD:
        raise unknown(f"shifts by less than 0 or more than {_WORD - 1} bits")
    if step.mode == "SHL":
        return np.asarray(a << amounts)
    if step.mode == "LSR":
        return np.asarray((a & (1 << 8 * step.operands[0].dtype.itemsize) - 1) >> amounts)
    assert step.scale
    a, amounts = np.broadcast_arrays(a, amounts)
    return scaled(a, replace(step.scale, multiplier=1, shift=amounts))
