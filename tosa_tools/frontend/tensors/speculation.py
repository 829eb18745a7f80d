"""Lowers code whose result may not be needed: in a dry run, or as a branch without COND_IF."""

from collections.abc import Callable
from dataclasses import replace
from typing import TypeVar

import numpy as np

from tosa_tools.frontend.facts import Facts
from tosa_tools.frontend.tensors.core import (
    Tensor,
    Workspace,
    builder,
    facts,
    working_in,
    workspace,
)
from tosa_tools.ir.builder import constant, filled
from tosa_tools.ir.editing import Editor
from tosa_tools.ir.graph import Block, Operator, Value
from tosa_tools.spec.types import DType

Result = TypeVar("Result")
_OVERFLOWING = ("ABS", "ADD", "SUB", "NEGATE", "REDUCE_SUM")
_SHIFTS = ("ARITHMETIC_RIGHT_SHIFT", "LOGICAL_LEFT_SHIFT", "LOGICAL_RIGHT_SHIFT")


def dry_run(body: Callable[[], Result]) -> Result:
    """Run `body` and discard its operators. Only the shapes and constants it returns are valid."""
    with working_in(
        Workspace(builder().nested(), [], Facts(facts().masked, facts().trial_lengths))
    ):
        return body()


def speculate(needed: Tensor, body: Callable[[], Result]) -> Result:
    """Emit `body` so that it is harmless, though meaningless, when `needed` is false.

    One index out of range makes a whole TOSA graph unpredictable, even if SELECT drops its result.
    """
    outer, inner = builder(), workspace().nested()
    with working_in(inner):
        result = body()
    block = Block("speculated", operators=inner.builder.operators)
    with Editor(block) as editor, working_in(replace(inner, builder=editor)):
        editor.inherit(outer)
        for operator in block.operators:
            editor.insert_before(operator)
            inputs = list(operator.inputs)
            for index, harmless in _harmless_operands(operator).items():
                if (operand := inputs[index]).data is None:
                    mask = needed.reshape(*(1,) * operand.rank).value
                    inputs[index] = editor.emit("SELECT", mask, operand, harmless)
            editor.set_inputs(operator, inputs)
    outer.operators += block.operators
    return result


def _harmless_operands(operator: Operator) -> dict[int, Value]:
    """Return, by input index, operands with which this operator cannot be unpredictable."""
    kind, first = operator.kind, operator.inputs[0]
    if kind == "SCATTER":
        return {1: constant(np.arange(operator.inputs[1].shape[1])[None], DType.INT32)}
    numbers: dict[int, int] = {}
    if kind == "GATHER" or kind in _SHIFTS:
        numbers = {1: 0}
    elif kind in ("INTDIV", "POW"):
        numbers = {0: 1, 1: 1}
    elif kind == "CAST" and first.dtype.is_float and not operator.output.dtype.is_float:
        numbers = {0: 0}
    elif kind in _OVERFLOWING and first.dtype is DType.INT32:
        numbers = dict.fromkeys(range(len(operator.inputs)), 0)
    operands = operator.inputs
    return {i: filled(number, operands[i].dtype, operands[i].rank) for i, number in numbers.items()}
