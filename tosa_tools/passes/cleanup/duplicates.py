"""Merges equal constants, and eliminates common subexpressions."""

from collections.abc import Hashable

from tosa_tools.ir.editing import Editor
from tosa_tools.ir.finalize import ConstantPool
from tosa_tools.ir.graph import Block, Operator, Value
from tosa_tools.passes.rewriting import rewrite

_SWAP = (0, 2, 1)
_FEWEST_SHARED = 4096  # Elements. For fewer, two more transposes cost more than they save.


def merge_duplicates(block: Block) -> None:
    pool, seen = ConstantPool(), dict[Hashable, Value]()

    def rule(editor: Editor, operator: Operator) -> Value | None:
        shared = [v if v.data is None else pool.first_like(v) for v in operator.inputs]
        editor.set_inputs(operator, shared)
        key = operator.kind, operator.output.dtype, *operator.inputs, *operator.attributes.items()
        first = seen.setdefault(key, operator.output)
        return None if first is operator.output else first

    rewrite(block, rule)
    _share_transposed_weights(block)


def _share_transposed_weights(block: Block) -> None:
    """Store a matrix once, if one operator reads it and a MATMUL reads its transpose.

    A language model's embedding table is its last layer too. x @ transpose(w) is the transpose of
    w @ transpose(x), which moves only activations.
    """
    constants = [v for op in block.operators for v in op.inputs[:2] if _is_large_matrix(v)]
    # A table that is gathered from must keep its layout, so those come first.
    gathered = {op.inputs[0] for op in block.operators if op.kind == "GATHER"}
    pool, kept = ConstantPool(), set[Value]()
    shapes = {value.shape for value in constants}
    if not any((1, columns, rows) in shapes for _, rows, columns in shapes):
        return
    kept.update(pool.first_like(value) for value in constants if value in gathered)

    def rule(editor: Editor, operator: Operator) -> Value | None:
        if operator.kind != "MATMUL" or operator.inputs[0].data is not None:
            return None
        x, weights = operator.inputs[:2]
        if not _is_large_matrix(weights) or pool.first_like(weights) in kept:
            return None
        twin = pool.first_like(editor.transpose(weights, _SWAP))
        if twin not in kept:
            kept.add(pool.first_like(weights))
            return None
        return editor.transpose(editor.copy(operator, twin, editor.transpose(x, _SWAP)), _SWAP)

    rewrite(block, rule)


def _is_large_matrix(value: Value) -> bool:
    is_matrix = value.rank == 3 and value.shape[0] == 1 and value.dtype.is_float
    return is_matrix and value.data is not None and value.size >= _FEWEST_SHARED
