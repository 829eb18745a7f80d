"""The one road from a float graph to an integer one, whether its scales are given or measured."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from tosa_tools.ir.graph import Block, Operator, Value
from tosa_tools.ir.provenance import Origin, Record
from tosa_tools.quantizer import fences, islands
from tosa_tools.quantizer.calibration import Statistics
from tosa_tools.quantizer.chains import find_chains
from tosa_tools.quantizer.filters import Filters
from tosa_tools.quantizer.grids import Grid, NotInteger, Range
from tosa_tools.quantizer.precision import is_recurrent, plan_precision
from tosa_tools.quantizer.ranges import Ranges, find_destinations, grid_of
from tosa_tools.quantizer.rules import RULES
from tosa_tools.quantizer.tables import Fitter
from tosa_tools.quantizer.values import Plan
from tosa_tools.spec.declaration import Trait
from tosa_tools.spec.targets import Target
from tosa_tools.spec.types import DType

# A state that stays below this fits 16 bits finely enough for gates. A larger one, such as an
# LSTM's cell, may also share its tensor with a small one.
_LARGEST_INT16_STATE = 4.0


@dataclass(frozen=True)
class Failure:
    """A node that has no integer form."""

    origin: Origin | None
    reason: str
    hint: str | None = None


@dataclass
class Stage:
    block: Block
    output_names: list[str]
    record: Record
    target: Target
    activations: DType = DType.INT16
    statistics: Statistics | None = None
    failures: dict[Failure, None] = field(default_factory=dict)

    def run(self) -> None:
        """Whatever is in `failures` afterwards is still float."""
        block = self.block
        self._filters = Filters(self.statistics.moments if self.statistics else {})
        self._fitter = Fitter()
        outputs = dict(zip(self.output_names, block.outputs, strict=True))
        inputs = {value.name: value for value in block.inputs}
        self._states = {
            inputs[name]: outputs[output] for name, output in self.record.states.items()
        }
        self._lax: set[Value] = set()
        self._kept: set[Operator] = set()
        if self.target.is_integer or self.statistics:
            self._fence_edge(self._plan(), outputs)
        while (lowered := self._lower_all(self._plan())) is None:
            pass
        islands.splice(block, lowered)

    def _plan(self) -> Plan:
        block, precision = self.block, None
        chains = find_chains(block.operators)
        if self.statistics:
            precision = plan_precision(block, chains, self._states, self.activations)
        seen = self.statistics.ranges if self.statistics else {}
        ranges = Ranges(block.operators, chains, seen, precision)
        return Plan(
            self.target, block.users(), chains, ranges, find_destinations(block), precision,
            self._filters, self._fitter,
        )  # fmt: skip

    def _fence_edge(self, plan: Plan, outputs: Mapping[str, Value]) -> None:
        def usual(value: Value) -> Grid | None:
            dtype = plan.precision.type_of(value) if plan.precision else DType.INT16
            wanted = (
                plan.ranges[value]
                if value in plan.users or value.producer or value.data is not None
                else Range(0, 0)
            )
            return Grid.covering(wanted, dtype) if wanted.is_known else None

        entering = {
            value: grid
            for value in self.block.inputs
            if value.dtype.is_float and (grid := plan.destinations.get(value) or usual(value))
        }
        own = {name: grid for name, value in outputs.items() if (grid := _own_grid(value))}
        for state, result in self._states.items():
            wanted = plan.ranges[state].joined(plan.ranges[result])
            if plan.precision and wanted.peak > _LARGEST_INT16_STATE:
                entering[state] = Grid(DType.INT32, wanted.peak / 2**26)
            elif plan.precision and state.dtype.is_float:
                entering[state] = Grid.covering(wanted, DType.INT16)
            if state in entering:
                own[self.record.states[state.name]] = entering[state]
        own |= {value.name: grid for value, grid in entering.items() if value.name in outputs}
        fences.fence_inputs(self.block, entering, self.record.inputs, self.target.is_integer)
        plan = self._plan() if not self.statistics else plan  # The inputs' grids bound the rest.
        leaving = {
            name: grid
            for name, value in outputs.items()
            if value.dtype.is_float and (grid := own.get(name) or usual(value))
        }
        ports = self.record.outputs
        fences.fence_outputs(self.block, self.output_names, leaving, ports, self.target.is_integer)
        named = zip(self.output_names, self.block.outputs, strict=True)
        self._lax = {value for name, value in named if name in leaving and name not in own}

    def _lower_all(self, plan: Plan) -> list[islands.Lowered] | None:
        """None asks for another try, after some operators were fenced in to stay float."""
        lowered, outputs = [], set(self.block.outputs)
        can_fence = bool(self.statistics) and not self.target.is_integer
        hopeless = [
            op for op in self.block.operators
            if op not in self._kept and _has_no_form(op, plan)
        ]  # fmt: skip
        for operator in hopeless:
            dynamic = operator.origin and operator.origin.op_type.startswith("DynamicQuantize")
            reason = (
                "it computes its scale at run time"
                if dynamic
                else f"{operator.kind} has no integer form"
            )
            self.failures[Failure(operator.origin, reason)] = None
        if hopeless and can_fence:
            self._keep_float(hopeless, plan)
            return None
        self._kept.update(hopeless)
        for island in islands.find_islands(self.block, plan):
            if not self._kept.isdisjoint(island) or not self._is_wanted(island, outputs):
                continue
            try:
                lowered.append(islands.lower_island(island, plan, outputs, self._lax))
            except NotInteger as error:
                value = error.value or island[0].output
                culprit = value.producer if value.producer in island else _reader(island, value)
                assert culprit is not None
                self.failures[Failure(culprit.origin, str(error), error.hint)] = None
                if can_fence and culprit.kind != "QUANTIZE":
                    chain = plan.chains.get(culprit.output)
                    self._keep_float([*chain.operators] if chain else [culprit], plan)
                    return None
        return lowered

    def _keep_float(self, operators: list[Operator], plan: Plan) -> None:
        self._kept.update(operators)
        fences.fence_in(
            self.block, set(operators), lambda v: Grid.covering(plan.ranges[v], DType.INT16)
        )

    def _is_wanted(self, island: list[Operator], outputs: set[Value]) -> bool:
        """Where floats are allowed, only what lies wholly between scales becomes integer."""
        given = [value for value in islands.reads(island) if value.dtype.is_float]
        leaks = [v for op in island for v in op.outputs if v.dtype.is_float and v in outputs]
        if self.target.is_integer and leaks:
            given = [value for value in given if not value.made_by("DEQUANTIZE")]
            culprit = _reader(island, given[0]) if given else leaks[0].producer
            reason = (
                f"the range of '{given[0].name}' is not known"
                if given
                else "its result has no known range"
            )
            self.failures[
                Failure(culprit.origin if culprit else None, reason, NotInteger.CALIBRATE)
            ] = None
            return False
        if not (self.target.is_integer or self.statistics) and any(map(is_recurrent, island)):
            return False  # ONNX has no quantised recurrence, so the model means it to be float.
        scaled = [value for value in given if value.made_by("DEQUANTIZE")]
        rounds = any(operator.kind == "QUANTIZE" for operator in island)
        return self.target.is_integer or (
            len(scaled) == len(given) and not leaks and bool(scaled or rounds)
        )


def _reader(island: list[Operator], value: Value) -> Operator:
    readers = [operator for operator in island if value in operator.inputs] or island
    return next((op for op in (*readers, *island) if op.origin), readers[0])


def _has_no_form(operator: Operator, plan: Plan) -> bool:
    if not any(value.dtype.is_float for value in (*operator.inputs, *operator.outputs)):
        return False
    if operator.origin and operator.origin.op_type.startswith("DynamicQuantize"):
        return True
    known = operator.kind in RULES or operator.kind == "DEQUANTIZE"
    return not known and operator.output not in plan.chains


def _own_grid(value: Value) -> Grid | None:
    """The grid that a quantised model's output lies on already."""
    while (producer := value.producer) and len(producer.data_inputs) == 1:
        if producer.kind == "DEQUANTIZE":
            return grid_of(producer)
        if producer.kind == "PAD" or not (
            producer.has(Trait.MOVEMENT) or producer.kind in ("CAST", "MAX_POOL2D")
        ):
            break
        value = producer.inputs[0]
    return None
