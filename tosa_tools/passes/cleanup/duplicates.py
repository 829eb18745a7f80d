"""Merges equal constants, and eliminates common subexpressions."""

from collections.abc import Hashable

from tosa_tools.ir.editing import Editor
from tosa_tools.ir.finalize import ConstantPool
from tosa_tools.ir.graph import Block, Operator, Value
from tosa_tools.passes.rewriting import rewrite


def merge_duplicates(block: Block) -> None:
    pool, seen = ConstantPool(), dict[Hashable, Value]()

    def rule(editor: Editor, operator: Operator) -> Value | None:
        shared = [v if v.data is None else pool.first_like(v) for v in operator.inputs]
        editor.set_inputs(operator, shared)
        key = operator.kind, operator.output.dtype, *operator.inputs, *operator.attributes.items()
        first = seen.setdefault(key, operator.output)
        return None if first is operator.output else first

    rewrite(block, rule)
