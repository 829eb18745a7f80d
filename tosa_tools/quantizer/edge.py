"""Chooses the grids on which float inputs and outputs cross the graph's edge."""

from collections.abc import Collection, Mapping

from tosa_tools.ir.graph import Block, Value
from tosa_tools.quantizer.grids import Grid, Range, power_of_two_above
from tosa_tools.quantizer.plan import Plan
from tosa_tools.quantizer.ranges import grid_of
from tosa_tools.spec.declaration import Trait
from tosa_tools.spec.types import DType

# A state that stays below this fits 16 bits finely enough for gates. A larger one, such as an
# LSTM's cell, may also share its tensor with a small one.
_LARGEST_INT16_STATE = 4.0
_INT32_STATE_STEPS = 1 << 26  # Up to the peak that was seen, so it can grow 32 times.


def input_grids(
    block: Block, plan: Plan, states: Mapping[Value, Value], whole: Collection[Value]
) -> dict[Value, Grid]:
    """`whole` held only whole numbers in calibration. An input of unknown range gets no grid."""

    def choose(value: Value) -> Grid | None:
        if plan.precision and value in states:
            return _state_grid(plan.ranges[value].joined(plan.ranges[states[value]]))
        if value in plan.destinations:
            return plan.destinations[value]
        if value not in plan.users and value not in block.outputs:
            return Grid.covering(Range(0, 0), plan.usual_type(value))
        grid = _covering(plan.ranges[value], plan.usual_type(value))
        return _with_whole_numbers(grid) if grid and value in whole else grid

    return {v: grid for v in block.inputs if v.dtype.is_float and (grid := choose(v))}


def _covering(wanted: Range, dtype: DType) -> Grid | None:
    return Grid.covering(wanted, dtype) if wanted.is_known else None


def _state_grid(wanted: Range) -> Grid:
    if wanted.peak > _LARGEST_INT16_STATE:
        return Grid(DType.INT32, wanted.peak / _INT32_STATE_STEPS)
    return Grid.covering(wanted, DType.INT16)


def _with_whole_numbers(grid: Grid) -> Grid:
    """Pixels, masks and indices that come as floats then lose nothing."""
    if grid.scale > 1:
        return grid
    return Grid(grid.dtype, power_of_two_above(grid.scale), grid.zero_point)


def given_grid(value: Value) -> Grid | None:
    """The grid that a quantised model's output lies on already."""
    while (producer := value.producer) and len(producer.data_inputs) == 1:
        if producer.kind == "DEQUANTIZE":
            return grid_of(producer)
        only_picks = producer.has(Trait.MOVEMENT) or producer.kind in ("CAST", "MAX_POOL2D")
        if producer.kind == "PAD" or not only_picks:
            break
        value = producer.inputs[0]
    return None


def output_grid(value: Value, plan: Plan) -> Grid | None:
    """For an output that has none of its own."""
    is_loose = plan.precision is None and _comes_from_a_sum(value, plan)
    return _covering(plan.ranges[value], DType.INT32 if is_loose else plan.usual_type(value))


def _comes_from_a_sum(result: Value, plan: Plan) -> bool:
    """The proven bound of a sum lies so far above real data that 16 bits would be too few."""
    waiting, visited = [result], set()
    while waiting:
        value = waiting.pop()
        chain, producer = plan.chains.get(value), value.producer
        if value in visited or producer is None or (chain and not chain.is_arithmetic):
            continue
        visited.add(value)
        if producer.has(Trait.CONVOLUTION) or producer.kind in ("MATMUL", "REDUCE_SUM"):
            return True
        if producer.kind in ("CAST", "DEQUANTIZE") and producer.inputs[0].dtype is DType.INT32:
            return True
        waiting += (source for source in producer.inputs if source.dtype.is_float)
    return False
