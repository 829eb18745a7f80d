"""Bypasses a lossless cast to a wider type when another cast follows it."""

from tosa_tools.ir.editing import Editor
from tosa_tools.ir.graph import Block, Operator, Value
from tosa_tools.passes.rewriting import rewrite
from tosa_tools.spec.types import DType


def _skip(editor: Editor, operator: Operator) -> Value | None:
    if operator.kind != "CAST" or (earlier := operator.inputs[0].made_by("CAST")) is None:
        return None
    source, between, result = earlier.inputs[0], earlier.output.dtype, operator.output.dtype
    if source.dtype.is_float:
        return source if source.dtype is result and between is DType.FP32 else None
    if between.is_integer and source.dtype.bits <= between.bits and not result.is_float:
        return editor.cast(source, result)
    return None


def skip_lossless_casts(block: Block) -> None:
    rewrite(block, _skip)
