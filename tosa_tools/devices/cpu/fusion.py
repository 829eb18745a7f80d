"""Decides which results are never stored, because the loop that reads them computes them."""

from collections.abc import Hashable

from tosa_tools.devices.cpu.windows import KERNELS
from tosa_tools.ir.graph import Block, Operator, Value
from tosa_tools.spec.declaration import Trait

VIEWS = "IDENTITY", "RESHAPE", "REVERSE", "SLICE", "TRANSPOSE"
_LOOPING = "ARGMAX", "CONCAT", "CUSTOM", "PAD"  # Besides reductions, these read each element once.


def is_expression(operator: Operator) -> bool:
    return operator.has(Trait.ELEMENTWISE) or operator.kind in (*VIEWS, "GATHER")


def _reads_once(reader: Operator, value: Value) -> bool:
    if reader.kind in _LOOPING or reader.kind.startswith("REDUCE_"):
        return True
    is_looked_up = reader.kind == "GATHER" and value is reader.inputs[0]
    return is_expression(reader) and not is_looked_up and value.size >= reader.output.size


def fused_values(block: Block) -> set[Value]:
    """Find the results whose readers all end in one loop, which reads no element twice."""
    users, found, loop_of = block.users(), set[Value](), dict[Operator, Hashable]()
    for operator in reversed(block.operators):
        loop_of[operator] = operator
        if is_expression(operator) or operator.kind in KERNELS:
            result, readers = operator.output, users.get(operator.output, ())
            loops = {loop_of[reader] for reader in readers}
            loops.update(index for index, value in enumerate(block.outputs) if value is result)
            if len(loops) <= 1 and all(_reads_once(reader, result) for reader in readers):
                found.add(result)
                loop_of[operator] = loops.pop() if loops else operator
    return found
