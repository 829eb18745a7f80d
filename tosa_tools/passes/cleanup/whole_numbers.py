"""Drops a FLOOR or CEIL of what is already a whole number.

Besides saving work, that keeps an index right once it is quantised: 2.9999 must give 3.
"""

import numpy as np

from tosa_tools.ir.editing import Editor
from tosa_tools.ir.graph import Block, Operator, Value
from tosa_tools.passes.rewriting import rewrite
from tosa_tools.spec.declaration import Trait

_STAIRS = "FLOOR", "CEIL"
_KEEPS_WHOLE = "ADD", "SUB", "MUL", "NEGATE", "ABS", "MAXIMUM", "MINIMUM", "SELECT", "CAST", "CLAMP"


def _whole_values(block: Block) -> set[Value]:
    found = set[Value]()

    def is_whole(value: Value) -> bool:
        if value.dtype.is_float and value.data is not None:
            return bool((np.rint(value.data) == value.data).all())
        return value in found or not value.dtype.is_float

    for op in block.operators:
        if op.kind in _STAIRS:
            found.add(op.output)
        elif (op.kind in _KEEPS_WHOLE or op.has(Trait.MOVEMENT)) and op.output.dtype.is_float:
            ends = [op.attributes[x] for x in ("min_val", "max_val") if op.kind == "CLAMP"]
            varying_first = sorted(op.inputs, key=lambda value: value.data is not None)
            if all(map(is_whole, varying_first)) and all(np.rint(x) == x for x in ends):
                found.add(op.output)
    return found


def skip_needless_stairs(block: Block) -> None:
    if not any(operator.kind in _STAIRS for operator in block.operators):
        return
    whole = _whole_values(block)

    def skip(editor: Editor, operator: Operator) -> Value | None:
        is_needless = operator.kind in _STAIRS and operator.inputs[0] in whole
        return operator.inputs[0] if is_needless else None

    rewrite(block, skip)
