"""Rewrites a TOSA file that was not converted for an NPU, or not by this release."""

from contextlib import suppress
from functools import partial

from tosa_tools.diagnostics import Code
from tosa_tools.errors import TosaToolsError
from tosa_tools.ir.cloning import clone
from tosa_tools.ir.finalize import finalize
from tosa_tools.ir.graph import Graph
from tosa_tools.model import Model
from tosa_tools.passes.legalize.workarounds.remedies import avoid_hazards
from tosa_tools.pipeline.passes import legalize, run_passes
from tosa_tools.targets.registry import TARGETS


def adapted(model: Model, target: str) -> Model:
    """Return a model with the same interface and results that suits the target, or refuse it."""
    model.require_valid()
    errors, npu = model.validate(target=target).errors, TARGETS[target].npu
    if not errors:
        return model
    is_integer = not any(operator.touches_floats for operator in model.graph.operators())
    if npu and is_integer and all(error.code is Code.TARGET for error in errors):
        with suppress(TosaToolsError):  # The file's own faults say more than a rewrite's.
            graph = _working_copy(model.graph)
            legalize(graph, TARGETS[target])
            run_passes(graph, partial(avoid_hazards, npu))
            if (rewritten := Model(finalize(graph))).validate(target=target).ok:
                return rewritten
    model.require_valid_for(target)
    return model


def _working_copy(finalized: Graph) -> Graph:
    graph, _ = clone(finalized)
    graph.output_names = [value.name for value in graph.main.outputs]
    for block in graph.blocks:
        for operator in block.operators:
            if operator.kind in ("CONST", "CONST_SHAPE"):
                operator.output.producer = None
        block.operators = [op for op in block.operators if op.kind not in ("CONST", "CONST_SHAPE")]
    return graph
