"""What is known of the whole float graph before any of it is lowered."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from tosa_tools.ir.graph import Block, Operator, Value
from tosa_tools.quantizer.calibration import Statistics
from tosa_tools.quantizer.chains import Chain, find_chains
from tosa_tools.quantizer.filters import Filters
from tosa_tools.quantizer.grids import Grid
from tosa_tools.quantizer.precision import Precision, plan_precision
from tosa_tools.quantizer.ranges import Ranges, find_destinations
from tosa_tools.quantizer.tables import Fitter
from tosa_tools.spec.types import DType
from tosa_tools.targets.registry import Target


@dataclass(frozen=True)
class Plan:
    """Without `precision`, the model brought its own scales."""

    target: Target
    users: Mapping[Value, Sequence[Operator]]
    chains: Mapping[Value, Chain]
    ranges: Ranges
    destinations: Mapping[Value, Grid]  # The grid that a value is bound for anyway.
    precision: Precision | None
    filters: Filters
    fitter: Fitter

    def usual_type(self, value: Value) -> DType:
        return self.precision.type_of(value) if self.precision else DType.INT16

    def stays_wide(self, value: Value) -> bool:
        return self.precision is None or value in self.precision.wide


class Planner:
    """A block needs a new plan after each edit. Weights and tables are worked out only once."""

    def __init__(
        self, target: Target, statistics: Statistics | None, states: Mapping[Value, Value]
    ) -> None:
        self._target, self._statistics, self._states = target, statistics, states
        self._filters = Filters(statistics.moments if statistics else {})
        self._fitter = Fitter()

    def plan(self, block: Block) -> Plan:
        chains, precision, seen = find_chains(block.operators), None, {}
        if measured := self._statistics:
            precision = plan_precision(block, chains, self._states, measured.activations)
            seen = measured.ranges
        return Plan(
            target=self._target,
            users=block.users(),
            chains=chains,
            ranges=Ranges(block.operators, chains, seen, precision),
            destinations=find_destinations(block),
            precision=precision,
            filters=self._filters,
            fitter=self._fitter,
        )
