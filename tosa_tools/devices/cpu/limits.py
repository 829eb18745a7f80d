"""Says which valid TOSA graphs have no C."""

from collections.abc import Collection

from tosa_tools.ir.graph import Graph, Operator
from tosa_tools.spec.types import DType
from tosa_tools.support.diagnostics import Diagnostic
from tosa_tools.support.errors import CompilationError


def _reason(operator: Operator) -> str | None:
    values = *operator.inputs, *operator.outputs
    if narrow := [x.dtype for x in values if x.dtype.is_float and x.dtype is not DType.FP32]:
        return f"C99 has no {narrow[0]}"
    if operator.kind.startswith("VARIABLE") or operator.is_stateful:
        return "the arena keeps no variable from one run to the next"
    if operator.kind == "CUSTOM":
        return "a CUSTOM operator has no known meaning"
    settings = set(operator.inputs) - set(operator.data_inputs)
    return "its settings are not constant" if any(x.data is None for x in settings) else None


def require_translatable(graph: Graph, offloaded: Collection[Operator]) -> None:
    reasons = {
        Diagnostic("unsupported", reason, **vars(op.origin) if op.origin else {}): None
        for op in graph.operators()
        if op not in offloaded and (reason := _reason(op))
    }
    if reasons:
        raise CompilationError("the model cannot be written as C:", [*reasons])
