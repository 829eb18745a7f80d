"""Checks the names, dimensions and data flow of the values within one block."""

from collections import Counter

from tosa_tools.ir.graph import Block, Value
from tosa_tools.spec.declaration import Demand
from tosa_tools.spec.types import DType
from tosa_tools.support.diagnostics import Code
from tosa_tools.validator.collector import Collector, Place


def is_usable(value: Value) -> bool:
    """Return whether operator rules can check a value. If not, it has its own diagnostic."""
    if value.dtype is DType.SHAPE:
        return len(value.shape) == 1
    return value.dtype is not DType.UNKNOWN and min(value.shape, default=1) >= 1


def check_structure(block: Block, collector: Collector) -> None:
    writers: dict[Value, int] = {}
    for index, operator in enumerate(block.operators):
        for value in operator.outputs:
            writers.setdefault(value, index)
    _check_names(block, collector)
    _check_flow(block, writers, collector)
    for value in block.values:
        _check_extent(Place(block, writers.get(value)), value, collector)


def _check_names(block: Block, collector: Collector) -> None:
    place, declared = Place(block), set(block.values)
    names = Counter(value.name for value in block.values)
    for how, counts in (
        ("is declared", names),
        ("is an input of the block", Counter(value.name for value in block.inputs)),
    ):
        for name, count in counts.items():
            if count > 1:
                collector.fail(place, Code.DUPLICATE_NAME, f"{how} {count} times, not once", name)
    used = dict.fromkeys(block.inputs + block.outputs)
    used |= dict.fromkeys(v for op in block.operators for v in op.inputs + op.outputs)
    for value in block.values:
        if value not in used and names[value.name] == 1 and not value.variable:
            message = "is declared, but is neither an operand nor an input of the block"
            collector.fail(place, Code.ORPHAN, message, value.name)
    for value in used:
        if value not in declared and value.dtype is not DType.UNKNOWN:
            collector.fail(place, Code.UNDEFINED_NAME, "is used, but not declared", value.name)


def _check_flow(block: Block, writers: dict[Value, int], collector: Collector) -> None:
    """Check that each value is written once, before it is read. Variables are exempt."""
    inputs = set(block.inputs)
    written = inputs.copy()

    def read(value: Value, index: int | None) -> None:
        if value in written or value.variable or value.dtype is DType.UNKNOWN:
            return
        if value in writers:
            code, message = Code.ORDER, f"is read before operator {writers[value]} writes it"
        else:
            code = Code.NEVER_WRITTEN
            message = "is read, but is no input and no operator writes it; data needs a CONST"
        collector.fail(Place(block, index), code, message, value.name)

    for index, operator in enumerate(block.operators):
        for value in operator.inputs:
            read(value, index)
        for value in operator.outputs:
            if value in written and not value.variable:
                first = "an input" if value in inputs else f"written by operator {writers[value]}"
                message = f"is already {first}; only a variable may be written again"
                collector.fail(Place(block, index), Code.WRITTEN_TWICE, message, value.name)
            written.add(value)
    for value in block.outputs:
        read(value, None)


def _check_extent(place: Place, value: Value, collector: Collector) -> None:
    if value.dtype is DType.UNKNOWN:
        return
    if not is_usable(value):
        message = f"has shape {list(value.shape)}, but each dimension must be at least 1"
        collector.fail(place, Code.DIMENSION, message, value.name)
        return
    collector.demand(place, Demand("rank", value.rank, "its rank"), value.name)
    size = value.size * -(-value.dtype.bits // 8)
    collector.demand(place, Demand("tensor_bytes", size, "its size in bytes"), value.name)
