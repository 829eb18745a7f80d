"""Runs every check on a sealed graph. It reports all faults, and raises for none."""

from tosa_tools.ir.graph import Graph, Operator, Value
from tosa_tools.spec import checking
from tosa_tools.spec.codes import Code
from tosa_tools.spec.declaration import Call, Demand
from tosa_tools.spec.operators import OPERATORS
from tosa_tools.spec.profiles import LEVEL_8K, Level, need
from tosa_tools.targets.registry import TARGETS, Target
from tosa_tools.validator.collector import Place, Survey
from tosa_tools.validator.regions import check_regions
from tosa_tools.validator.report import Report
from tosa_tools.validator.structure import check_structure, is_usable
from tosa_tools.validator.targets import TargetCheck
from tosa_tools.validator.variables import check_variables

_DYNAMIC = need("EXT-DYNAMIC")
_CONSTANTS = ("CONST", "CONST_SHAPE")


def validate_graph(
    graph: Graph,
    *,
    target: Target | None = None,
    features: frozenset[str] | None = None,
    level: Level = LEVEL_8K,
) -> Report:
    """The device has `features`, or else the target's, or else every profile and extension."""
    target = target or TARGETS["generic"]
    survey = Survey(graph, target.features if features is None else features, level)
    # What the reader has reported already is not reported again as its consequences.
    flawed_operators = {(flaw.block, flaw.index) for flaw in graph.flaws}
    flawed_values = {(flaw.block, flaw.tensor) for flaw in graph.flaws}
    for block in graph.blocks:
        check_structure(block, survey)
        device = TargetCheck(block, target, survey)
        device.check_inputs()
        for index, operator in enumerate(block.operators):
            place = Place(block, index)
            if (block.name, index) not in flawed_operators:
                _check_operator(place, operator, survey, device)
            for value in operator.outputs if operator.kind in _CONSTANTS else ():
                if value.producer is operator and (block.name, value.name) not in flawed_values:
                    _check_data(place, value, survey)
    check_regions(graph, survey)
    check_variables(graph, survey)
    return survey.report()


def _check_operator(place: Place, operator: Operator, survey: Survey, device: TargetCheck) -> None:
    if (spec := OPERATORS.get(operator.kind)) is None:
        survey.fail(place, Code.BAD_ENUM, f"{operator.kind} is no operator of TOSA 1.0")
        return
    if not all(map(is_usable, operator.inputs + operator.outputs)):
        return
    call = Call(operator.inputs, operator.attributes)
    checking.check(spec, call, operator.outputs)
    for fault in call.faults:
        survey.fail(place, *fault)
    for demand in call.demands:
        survey.demand(place, demand)
    is_refused = device.refuses_floats(place, operator)
    for wanted in call.needs:
        if not (survey.has(wanted) or is_refused):
            survey.need(place, wanted)
    if not (is_refused or call.faults):
        device.check_npu(place, operator)
    if spec.free_form:
        survey.demand(place, Demand("tensor_list", len(operator.outputs), "number of outputs"))
    elif len(operator.inputs) == len(spec.inputs):
        _check_constant_operands(place, operator, survey)


def _check_constant_operands(place: Place, operator: Operator, survey: Survey) -> None:
    for operand, value in zip(operator.spec.inputs, operator.inputs, strict=True):
        if operand.constant and not value.made_by(*_CONSTANTS) and not survey.has(_DYNAMIC):
            message = f"{operand.name} is known only at run time; that needs EXT-DYNAMIC"
            survey.fail(place, Code.NOT_CONSTANT, message, value.name)


def _check_data(place: Place, value: Value, survey: Survey) -> None:
    if is_usable(value) and (value.data is None or value.data.shape != value.shape):
        found = "no data" if value.data is None else f"data of shape {list(value.data.shape)}"
        survey.fail(place, Code.DATA_LENGTH, f"has {found}, but is {list(value.shape)}", value.name)
