"""Declares the control-flow, variable and CUSTOM operators.

The validator matches their operands to the regions and variables that they name.
"""

from math import prod

from tosa_tools.spec.declaration import Call, OperatorSpec, Rule, Trait, type_rows
from tosa_tools.spec.operators.common import EITHER
from tosa_tools.spec.types import DType
from tosa_tools.support.diagnostics import Code

VARIABLE_TYPES = type_rows(
    "t", "INT8: PRO-INT&EXT-VARIABLE", "FP16: PRO-FP&EXT-VARIABLE", "FP32: PRO-FP&EXT-VARIABLE"
)


def _tensor_list(call: Call) -> None:
    call.demand("tensor_list", len(call.inputs), "number of inputs")


def _conditional(call: Call) -> None:
    call.demand("tensor_list", len(call.inputs) - 1, "number of inputs")
    if not call.inputs:
        call.fail(Code.OPERAND_COUNT, "has no inputs, but needs a condition")
        return
    condition = call.inputs[0]
    if condition.dtype is not DType.BOOL:
        call.fail(Code.DTYPE, f"condition is {condition.dtype}, but must be BOOL", condition)
    if prod(condition.shape) != 1:
        message = f"condition has shape {list(condition.shape)}, but must hold one element"
        call.fail(Code.SHAPE, message, condition)


def _free_form(name: str, needed: str, rule: Rule, traits: Trait, *attributes: str) -> OperatorSpec:
    types = type_rows("", f": {needed}")
    return OperatorSpec(name, (), (), types, rule, attributes, traits, free_form=True)


DECLARED = (
    _free_form(
        "COND_IF", "EXT-CONTROLFLOW", _conditional, Trait.REGIONS, "then_graph", "else_graph"
    ),
    _free_form(
        "WHILE_LOOP", "EXT-CONTROLFLOW", _tensor_list, Trait.REGIONS, "cond_graph", "body_graph"
    ),
    _free_form(
        "CUSTOM",
        EITHER,
        _tensor_list,
        Trait.STATEFUL,
        *("operator_name", "domain_name", "implementation_attrs"),
    ),
    *(
        _free_form(name, "EXT-VARIABLE", _tensor_list, Trait.STATEFUL)
        for name in ("VARIABLE", "VARIABLE_WRITE", "VARIABLE_READ")
    ),
)
