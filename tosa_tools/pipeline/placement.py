"""Decides, before calibration, what an NPU cannot run, and what is better left to the CPU."""

from collections.abc import Iterator, Sequence

from tosa_tools.devices.ethos_u.limits import lasting_limits
from tosa_tools.devices.ethos_u.target import EthosU
from tosa_tools.firmware.parts import is_heavy
from tosa_tools.ir.calls import outlined
from tosa_tools.ir.cloning import clone
from tosa_tools.ir.graph import Block, Graph, Operator
from tosa_tools.ir.provenance import Origin
from tosa_tools.ir.qdq import QDQ
from tosa_tools.pipeline.build import FOR_THE_CPU
from tosa_tools.quantizer.analysis.functions import find_functions
from tosa_tools.quantizer.analysis.softmax import subtracted_maximum
from tosa_tools.quantizer.driver import why_never_integer
from tosa_tools.spec.declaration import Trait
from tosa_tools.support.diagnostics import Diagnostic

_STEEP = "EXP", "POW"


def _refusals(graph: Graph, target: EthosU) -> Iterator[tuple[Operator, str]]:
    """Look at a graph that is legalised as far as that can be done in float."""
    functions = find_functions(graph.main.operators)
    for operator in graph.main.operators:
        if operator.regions and (target.has_cpu or operator.touches_floats):
            yield operator, f"the {target.npu.name} has no loop or condition on floats"
        elif operator.kind in QDQ or operator.regions:
            continue
        elif reason := why_never_integer(operator, functions):
            yield operator, f"target '{target.name}' has no floats, but {reason}"
        elif not (graph.record and graph.record.streams):  # Its strides are legalised later.
            yield from (
                (operator, f"the {target.npu.name} {x}")
                for x in lasting_limits(target.npu, operator)
            )


def unsuited_nodes(graph: Graph, target: EthosU) -> list[Diagnostic]:
    reasons = {
        Diagnostic(
            "not-integer" if "floats" in reason else "target",
            reason,
            hint=FOR_THE_CPU,
            **vars(op.origin) if op.origin else {},
        ): None
        for op, reason in _refusals(graph, target)
    }
    return [*reasons]


def _downstream(operators: Sequence[Operator], starts: set[Operator]) -> set[Operator]:
    found = set(starts)
    found.update(op for op in operators if any(x.producer in found for x in op.inputs))
    return found


def _upstream(operators: Sequence[Operator], ends: set[Operator]) -> set[Operator]:
    found = set(ends)
    for operator in reversed(operators):
        if operator in found:
            found.update(x.producer for x in operator.inputs if x.producer)
    return found


def _needs_floats(operator: Operator) -> bool:
    """Find the signs of a decoding: anchors, or a steep function that is no softmax's."""
    if operator.kind in _STEEP:
        return not subtracted_maximum(operator.inputs[0])
    sizes = (x.size for x in operator.data_inputs if x.data is not None)
    is_arithmetic = operator.kind in ("ADD", "SUB", "MUL") and operator.output.dtype.is_float
    return is_arithmetic and max(sizes, default=0) > max(operator.output.shape, default=1)


def _tests_for_nan(operator: Operator) -> bool:
    return operator.kind == "EQUAL" and operator.inputs[0] is operator.inputs[1]


def _is_cheap(operator: Operator) -> bool:
    """Return whether the CPU does it in passing, as it reads the tensor."""
    is_scaling = operator.kind in ("ADD", "SUB", "MUL") and any(
        x.data is not None for x in operator.inputs[:2]
    )
    return is_scaling or operator.kind in ("RESHAPE", "SLICE", "TRANSPOSE")


def _for_cpu(
    block: Block, refused: set[Origin | None], is_calibrated: bool, incomplete: set[str]
) -> set[Operator]:
    operators, users = block.operators, block.users()
    found = {op for op in operators if op.regions or (op.origin in refused and op.kind not in QDQ)}
    work = {op for op in operators if op not in found and (is_heavy(op) or op.kind in QDQ)}
    before, after = _upstream(operators, work), _downstream(operators, work)
    tail = [op for op in operators if op not in before]
    # A model with its own scales has none for what it leaves in float.
    unscaled = (op for op in operators if op not in before or op not in after)
    found.update(
        op
        for op in unscaled
        if not is_calibrated and op.touches_floats and not op.has(Trait.MOVEMENT)
    )
    found.update(op for op in tail if op not in after or _needs_floats(op))
    found = _downstream(tail, found)
    # No integer stands for a missing value, so the CPU does all that comes before the first layer.
    first = [op for op in operators if op not in after]
    testing = _upstream(first, {op for op in first if _tests_for_nan(op)})
    inputs = {x for x in block.inputs if x.name in incomplete}
    found |= _downstream(first, testing | {op for op in first if not inputs.isdisjoint(op.inputs)})
    for operator in reversed(operators):
        readers = [reader for y in operator.outputs for reader in users.get(y, ())]
        is_theirs = found.issuperset(readers) and not any(
            y in block.outputs for y in operator.outputs
        )
        if is_theirs and operator not in work and (operator not in after or _is_cheap(operator)):
            found.add(operator)
    return found


def place_on_cpu(graph: Graph, target: EthosU, is_calibrated: bool, incomplete: set[str]) -> None:
    """Move the CPU's work into as few regions as can be. `incomplete` names inputs with NaN."""
    trial, _ = clone(graph)
    target.legalize(trial)
    refused = {operator.origin for operator, _ in _refusals(trial, target)}
    on_cpu, block = _for_cpu(graph.main, refused - {None}, is_calibrated, incomplete), graph.main
    stages, stage_of = dict[int, list[Operator]](), dict[Operator | None, int]()
    for operator in block.operators:
        earliest = max((stage_of.get(x.producer, 0) for x in operator.inputs), default=0)
        stage = stage_of[operator] = earliest + (earliest + (operator not in on_cpu)) % 2
        stages.setdefault(stage, []).append(operator)
    for stage in (number for number in sorted(stages) if number % 2 == 0):
        others = [op for number in stages if number != stage for op in stages[number]]
        stages[stage] = [outlined(graph, stages[stage], others)]
    block.operators = [operator for stage in sorted(stages) for operator in stages[stage]]
