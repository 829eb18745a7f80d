"""Runs every check on a finalised graph. It reports all errors, and raises for none."""

from tosa_tools.ir.graph import Graph, Operator, Value
from tosa_tools.spec import checking
from tosa_tools.spec.declaration import Call, Demand
from tosa_tools.spec.operators import OPERATORS
from tosa_tools.spec.profiles import ALL_FEATURES, LEVEL_8K, Level, need
from tosa_tools.support.diagnostics import Code
from tosa_tools.validator.collector import Collector, Place
from tosa_tools.validator.regions import check_regions
from tosa_tools.validator.report import Report
from tosa_tools.validator.structure import check_structure, is_usable
from tosa_tools.validator.targets import Device, TargetCheck, check_hazards
from tosa_tools.validator.variables import check_variables

_DYNAMIC = need("EXT-DYNAMIC")
_CONSTANTS = ("CONST", "CONST_SHAPE")


def validate_graph(
    graph: Graph,
    *,
    device: Device | None = None,
    features: frozenset[str] | None = None,
    level: Level = LEVEL_8K,
) -> Report:
    """Check a graph against a device, and return the report.

    The device has `features`, or else its own, or else every profile and extension.
    """
    if features is None:
        features = device.features if device else ALL_FEATURES
    collector = Collector(graph, features, level)
    # Skip what the reader has reported already, so that no follow-on errors are reported.
    reported_operators = {(diagnostic.block, diagnostic.index) for diagnostic in graph.diagnostics}
    reported_values = {(diagnostic.block, diagnostic.tensor) for diagnostic in graph.diagnostics}
    for block in graph.blocks:
        check_structure(block, collector)
        limits = TargetCheck(block, device, collector)
        limits.check_inputs()
        for index, operator in enumerate(block.operators):
            place = Place(block, index)
            if (block.name, index) not in reported_operators:
                _check_operator(place, operator, collector, limits)
            for value in operator.outputs if operator.kind in _CONSTANTS else ():
                if value.producer is operator and (block.name, value.name) not in reported_values:
                    _check_data(place, value, collector)
    check_regions(graph, collector)
    check_variables(graph, collector)
    if device:
        check_hazards(graph, device, collector)
    return collector.report()


def _check_operator(
    place: Place, operator: Operator, collector: Collector, device: TargetCheck
) -> None:
    if (spec := OPERATORS.get(operator.kind)) is None:
        collector.fail(place, Code.BAD_ENUM, f"{operator.kind} is no operator of TOSA 1.0")
        return
    if not all(map(is_usable, operator.inputs + operator.outputs)):
        return
    call = Call(operator.inputs, operator.attributes)
    checking.check(spec, call, operator.outputs)
    for diagnostic in call.diagnostics:
        collector.add(place, diagnostic)
    for demand in call.demands:
        collector.demand(place, demand)
    is_refused = device.refuses_floats(place, operator)
    for wanted in call.needs:
        if not (collector.has(wanted) or is_refused):
            collector.need(place, wanted)
    if not (is_refused or call.diagnostics):
        device.check_operator(place, operator)
    if spec.free_form:
        collector.demand(place, Demand("tensor_list", len(operator.outputs), "number of outputs"))
    elif len(operator.inputs) == len(spec.inputs):
        _check_constant_operands(place, operator, collector)


def _check_constant_operands(place: Place, operator: Operator, collector: Collector) -> None:
    for operand, value in zip(operator.spec.inputs, operator.inputs, strict=True):
        if operand.constant and not value.made_by(*_CONSTANTS) and not collector.has(_DYNAMIC):
            message = f"{operand.name} is known only at run time; that needs EXT-DYNAMIC"
            collector.fail(place, Code.NOT_CONSTANT, message, value.name)


def _check_data(place: Place, value: Value, collector: Collector) -> None:
    if is_usable(value) and (value.data is None or value.data.shape != value.shape):
        found = "no data" if value.data is None else f"data of shape {list(value.data.shape)}"
        collector.fail(
            place, Code.DATA_LENGTH, f"has {found}, but is {list(value.shape)}", value.name
        )
