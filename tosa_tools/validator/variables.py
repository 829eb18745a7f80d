"""Checks variables, the tensors that IDENTITY or the VARIABLE operators read and write."""

from tosa_tools.ir.graph import Graph, Operator, Value
from tosa_tools.spec.operators.control import VARIABLE_TYPES
from tosa_tools.support.diagnostics import Code
from tosa_tools.validator.collector import Collector, Place
from tosa_tools.validator.structure import is_usable

_WRITERS = ("IDENTITY", "VARIABLE", "VARIABLE_WRITE")


def check_variables(graph: Graph, collector: Collector) -> None:
    first_by_name: dict[str, Value] = {}
    for block in graph.blocks:
        for value in block.values:
            if value.variable:
                first = first_by_name.setdefault(value.variable.name, value)
                _check_declaration(Place(block), value, first, collector)
        for value in block.inputs:
            if value.variable:
                message = "is a variable, so it cannot also be an input of the block"
                collector.fail(Place(block), Code.VARIABLE, message, value.name)
        for index, operator in enumerate(block.operators):
            if operator.kind.startswith("VARIABLE"):
                _check_access(Place(block, index), operator, collector)
            for value in operator.outputs:
                if value.variable and operator.kind not in _WRITERS:
                    message = "is a variable, which only IDENTITY and VARIABLE_WRITE may write"
                    collector.fail(Place(block, index), Code.VARIABLE, message, value.name)


def _check_declaration(place: Place, value: Value, first: Value, collector: Collector) -> None:
    if wanted := VARIABLE_TYPES.rows.get((value.dtype,)):
        collector.need(place, wanted, value.name)
    else:
        allowed = ", ".join(dtype for (dtype,) in VARIABLE_TYPES.rows)
        message = f"is a variable of type {value.dtype}; allowed: {allowed}"
        collector.fail(place, Code.DTYPE, message, value.name)
    _check_alike(place, value, first, collector)


def _check_alike(place: Place, value: Value, variable: Value, collector: Collector) -> None:
    if (value.dtype, value.shape) != (variable.dtype, variable.shape):
        message = f"is {value.type_text}, but the variable is {variable.type_text}"
        collector.fail(place, Code.VARIABLE, message, value.name)


def _check_access(place: Place, operator: Operator, collector: Collector) -> None:
    inputs, outputs = operator.inputs, operator.outputs
    wanted = (0, 1) if operator.kind == "VARIABLE" else (1, 1)
    if (len(inputs), len(outputs)) != wanted:
        message = "has {} inputs and {} outputs, but needs {} and {}"
        collector.fail(
            place, Code.OPERAND_COUNT, message.format(len(inputs), len(outputs), *wanted)
        )
        return
    if not all(map(is_usable, inputs + outputs)):
        return
    variable = inputs[0] if operator.kind == "VARIABLE_READ" else outputs[0]
    if variable.variable is None:
        collector.fail(place, Code.VARIABLE, "must be a variable, but is not one", variable.name)
    for value in inputs + outputs:
        _check_alike(place, value, variable, collector)
