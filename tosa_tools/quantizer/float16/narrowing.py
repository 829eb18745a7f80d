"""Rewrites chosen operators in FP16, with casts between them and the rest."""

from collections.abc import Container

import numpy as np

from tosa_tools.ir.builder import constant
from tosa_tools.ir.cloning import clone
from tosa_tools.ir.editing import Editor
from tosa_tools.ir.finalize import ConstantPool
from tosa_tools.ir.graph import Block, Graph, Operator, Value
from tosa_tools.spec.types import DType

LARGEST = float(np.finfo(np.float16).max)


def narrows_result(operator: Operator) -> bool:
    """Return whether the result becomes FP16 too. A MATMUL's result is its accumulator."""
    return operator.output.dtype is DType.FP32 and operator.kind != "MATMUL"


class Narrower:
    """Narrows copies of a working graph. Each constant is converted once for all of them."""

    def __init__(self, graph: Graph) -> None:
        self._graph, self._pool = graph, ConstantPool()
        self._constants: dict[Value, Value] = {}

    def constant(self, value: Value) -> Value:
        """Return the FP16 form of a constant. Equal constants get the same value."""
        if (first := self._pool.first_like(value)) not in self._constants:
            assert first.data is not None
            with np.errstate(over="ignore"):
                self._constants[first] = constant(first.data, DType.FP16)
        return self._constants[first]

    def narrowed(self, chosen: Container[Operator]) -> Graph:
        """Return a copy in which these operators are FP16. Every block keeps its own types."""
        graph, _ = clone(self._graph)
        for original, block in zip(self._graph.blocks, graph.blocks, strict=True):
            self._narrow(original, block, chosen)
        return graph

    def _narrow(self, original: Block, block: Block, chosen: Container[Operator]) -> None:
        casts: dict[Value, Value] = {}  # Each value in the other of the two types.

        def typed(value: Value, dtype: DType) -> Value:
            if value.dtype is dtype:
                return value
            if value not in casts:
                casts[value] = editor.cast(value, dtype)
            return casts[value]

        with Editor(block) as editor:
            for source, operator in zip(original.operators, block.operators, strict=True):
                editor.insert_before(operator)
                editor.inherit(operator)
                operands = []
                for before, value in zip(source.inputs, operator.inputs, strict=True):
                    if source not in chosen or before.dtype is not DType.FP32:
                        operands.append(typed(value, before.dtype))
                    elif before.data is None:
                        operands.append(typed(value, DType.FP16))
                    else:
                        operands.append(self.constant(before))
                editor.set_inputs(operator, operands)
                if source in chosen:
                    _retype(operator)
            editor.insert_before(None)
            for index, before in enumerate(original.outputs):
                if producer := before.producer:
                    editor.inherit(producer)
                editor.set_output(index, typed(block.outputs[index], before.dtype))


def _retype(operator: Operator) -> None:
    """Narrow the result and a CLAMP's bounds. An accumulator stays FP32."""
    if narrows_result(operator):
        operator.output.dtype = DType.FP16
    if operator.kind == "CLAMP":
        with np.errstate(over="ignore"):
            bounds = {
                name: np.float16(operator.attributes[name]) for name in ("min_val", "max_val")
            }
        operator.attributes = operator.attributes | bounds
