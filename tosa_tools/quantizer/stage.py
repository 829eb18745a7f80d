"""The one road from a float graph to an integer one, whether its scales are given or measured."""

from dataclasses import dataclass

from tosa_tools.ir.graph import Block, Operator, Value
from tosa_tools.ir.provenance import Origin, Record
from tosa_tools.quantizer import edge, fences, islands
from tosa_tools.quantizer.calibration import Statistics
from tosa_tools.quantizer.grids import Grid, NotInteger
from tosa_tools.quantizer.plan import Plan, Planner
from tosa_tools.quantizer.precision import is_recurrent
from tosa_tools.quantizer.rules import RULES
from tosa_tools.quantizer.trials import try_out
from tosa_tools.spec.types import DType
from tosa_tools.targets.registry import Target


@dataclass(frozen=True)
class Failure:
    """A node that has no integer form."""

    origin: Origin | None
    reason: str
    hint: str | None = None


def quantise(
    block: Block,
    output_names: list[str],
    record: Record,
    target: Target,
    statistics: Statistics | None,
) -> list[Failure]:
    """Edits the block, and the record's ports. The nodes that it returns are still float."""
    stage = _Stage(block, output_names, record, target, statistics)
    if target.is_integer or statistics:
        stage.fence_edge()
    islands.splice(block, stage.lower())
    return list(stage.failures)


class _Stage:
    def __init__(
        self,
        block: Block,
        output_names: list[str],
        record: Record,
        target: Target,
        statistics: Statistics | None,
    ) -> None:
        self._block, self._record = block, record
        self._target, self._statistics = target, statistics
        self._outputs = dict(zip(output_names, block.outputs, strict=True))
        self._states = {
            value: self._outputs[record.states[value.name]]
            for value in block.inputs
            if value.name in record.states and value.dtype.is_float
        }
        self._planner = Planner(target, statistics, self._states)
        self._ours: set[Value] = set()  # Outputs on a grid that we chose, and not the model.
        self._floats: set[Operator] = set()
        self.failures: dict[Failure, None] = {}

    def fence_edge(self) -> None:
        block, record, is_integer = self._block, self._record, self._target.is_integer
        plan = self._planner.plan(block)
        whole = self._statistics.whole if self._statistics else ()
        entering = edge.input_grids(block, plan, self._states, whole)
        bound = self._bound_outputs(entering)
        fences.fence_inputs(block, entering, record.inputs, is_integer)
        if not self._statistics:  # Only now do the inputs have a range, which bounds the rest.
            plan = self._planner.plan(block)
        chosen = {
            name: grid
            for name, value in self._outputs.items()
            if value.dtype.is_float and name not in bound
            if (grid := edge.output_grid(value, plan))
        }
        names = list(self._outputs)
        fences.fence_outputs(block, names, bound | chosen, record.outputs, is_integer)
        self._ours = {v for name, v in zip(names, block.outputs, strict=True) if name in chosen}

    def _bound_outputs(self, entering: dict[Value, Grid]) -> dict[str, Grid]:
        """The grids that are settled: by the model, or by the input that an output is or feeds."""
        grids = {
            name: grid
            for name, value in self._outputs.items()
            if value.dtype.is_float and (grid := entering.get(value) or edge.given_grid(value))
        }
        fed = self._record.states
        return grids | {fed[v.name]: entering[v] for v in self._states if v in entering}

    def lower(self) -> list[islands.Lowered]:
        """One operator without an integer form keeps its whole island float.

        Where ranges are measured and floats allowed, it is fenced in instead. That cuts the island
        into new ones, which are tried in turn.
        """
        can_fence = self._statistics is not None and not self._target.is_integer
        while True:
            plan = self._planner.plan(self._block)
            lowered, culprits = self._lower_islands(plan)
            if not (culprits and can_fence):
                return lowered
            self._fence_in(culprits, plan)

    def _fence_in(self, operators: set[Operator], plan: Plan) -> None:
        self._floats |= operators
        fences.fence_in(
            self._block, operators, lambda v: Grid.covering(plan.ranges[v], DType.INT16)
        )

    def _lower_islands(self, plan: Plan) -> tuple[list[islands.Lowered], set[Operator]]:
        """Those that can be lowered, and the operators that newly stand in the way of others."""
        lowered, culprits = [], set[Operator]()
        for island in islands.find_islands(self._block, plan):
            if not self._floats.isdisjoint(island):
                continue
            if hopeless := {op: why for op in island if (why := _lack_of_form(op, plan))}:
                self.failures |= {Failure(op.origin, why): None for op, why in hopeless.items()}
                culprits.update(hopeless)
                continue
            try:
                if self._is_wanted(island):
                    lowered.append(self._lower_island(island, plan))
            except NotInteger as error:
                culprit = _culprit(island, error.value or island[0].output)
                self.failures[Failure(culprit.origin, str(error), error.hint)] = None
                if culprit.kind != "QUANTIZE":
                    chain = plan.chains.get(culprit.output)
                    culprits.update(chain.operators if chain else [culprit])
        return lowered, culprits

    def _lower_island(self, island: list[Operator], plan: Plan) -> islands.Lowered:
        lowered = islands.lower_island(island, plan, self._block.outputs)
        if plan.precision is None and lowered.is_approximate:
            try_out(island, lowered, self._ours)
        return lowered

    def _is_wanted(self, island: list[Operator]) -> bool:
        """Where floats are allowed, only what lies wholly between scales becomes integer."""
        given = [value for value in islands.reads(island) if value.dtype.is_float]
        unscaled = [value for value in given if not value.made_by("DEQUANTIZE")]
        results = {value for operator in island for value in operator.outputs}
        leaks = [v for v in self._block.outputs if v.dtype.is_float and v in results]
        if self._target.is_integer:
            if leaks:
                value = (unscaled or leaks)[0]
                what = f"'{value.name}'" if unscaled else "its result"
                raise NotInteger.of_unknown_range(what).at(value)
            return True
        if not self._statistics and any(map(is_recurrent, island)):
            return False  # ONNX has no quantised recurrence, so the model means it to be float.
        rounds = any(operator.kind == "QUANTIZE" for operator in island)
        return not unscaled and not leaks and bool(given or rounds)


def _culprit(island: list[Operator], value: Value) -> Operator:
    """The operator that makes the value, or else one that reads it and has a node to its name."""
    if value.producer and value.producer in island:
        return value.producer
    readers = [operator for operator in island if value in operator.inputs] or island
    return next((op for op in (*readers, *island) if op.origin), readers[0])


def _lack_of_form(operator: Operator, plan: Plan) -> str | None:
    """Why no scales at all would give this operator an integer form."""
    if not any(value.dtype.is_float for value in (*operator.inputs, *operator.outputs)):
        return None
    if operator.origin and operator.origin.op_type.startswith("DynamicQuantize"):
        return "it computes its scale at run time"
    if operator.kind in RULES or operator.output in plan.chains:
        return None
    return f"{operator.kind} has no integer form"
