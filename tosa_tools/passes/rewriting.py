"""Applies a rule to each operator of a block, and carries provenance so that no rule has to."""

from collections.abc import Callable

from tosa_tools.ir.dead_code import mark_stateful_calls, remove_dead_code
from tosa_tools.ir.editing import Editor
from tosa_tools.ir.graph import Block, Graph, Operator, Value
from tosa_tools.ir.provenance import merged

_SHUFFLES = ("RESHAPE", "TRANSPOSE")

# Returns what replaces the operator's result, or None to keep the operator.
Rule = Callable[[Editor, Operator], Value | None]


def rewrite(block: Block, rule: Rule) -> None:
    """Apply the rule. What it emits inherits the source nodes and labels of what it replaces."""
    is_changed = False
    with Editor(block) as editor:
        for operator in block.operators:
            if len(operator.outputs) != 1 or operator.is_stateful:
                continue
            editor.insert_before(operator)
            editor.inherit(operator)
            if (result := rule(editor, operator)) is not None:
                result.labels += operator.output.labels
                editor.replace_all_uses(operator.output, result)
                editor.remove(operator)
                _record_fused(result, [*reversed(editor.release_inputs(operator)), operator])
                is_changed = True
    if is_changed:
        remove_dead_code(block)


def _record_fused(result: Value, replaced: list[Operator]) -> None:
    """Add the source nodes of the replaced operators to the one that now does their work.

    Reshapes and transposes do not count. They come and go between the nodes on either side.
    """
    worker = result.producer
    while worker and worker.kind in _SHUFFLES and worker.inputs[0].producer:
        worker = worker.inputs[0].producer
    fused = [operator.origins for operator in replaced if operator.kind not in _SHUFFLES]
    if worker and fused:
        worker.origins = merged(worker.origins, *fused)


def run_passes(graph: Graph, *passes: Callable[[Block], None]) -> None:
    mark_stateful_calls(graph)
    for block in graph.blocks:
        for run_pass in passes:
            run_pass(block)
