"""Finds the runs of elementwise operators that compute a function of one tensor."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass

import numpy as np

from tosa_tools.errors import UnpredictableError
from tosa_tools.executor.program import evaluate
from tosa_tools.ir.graph import Operator, Value
from tosa_tools.quantizer.grids import NotInteger
from tosa_tools.spec.declaration import Trait
from tosa_tools.spec.types import Array

# These have an integer form of their own. A chain of nothing else needs no table.
ARITHMETIC = frozenset(
    {"ADD", "SUB", "MUL", "NEGATE", "ABS", "CLAMP", "MAXIMUM", "MINIMUM", "CAST"}
)
_LONGEST = 64  # A longer one, as an unrolled loop can make, is cut where that is possible.


@dataclass(frozen=True)
class Chain:
    """Its operators read the root, each other, and constants that are the same everywhere."""

    root: Value
    operators: tuple[Operator, ...]
    offset: float = 0.0  # Added to the argument first.

    @property
    def is_arithmetic(self) -> bool:
        return all(operator.kind in ARITHMETIC for operator in self.operators)

    @property
    def formula(self) -> Hashable:
        """Equal for chains that compute the same function."""
        names = {self.root: -1} | {op.output: index for index, op in enumerate(self.operators)}
        return self.offset, tuple(
            (
                *(op.kind, op.output.dtype, *op.attributes.items()),
                *(names[v] if v.data is None else str(v.data.flat[0]) for v in op.inputs),
            )
            for op in self.operators
        )

    def __call__(self, x: Array) -> Array:
        arrays = {self.root: (x + self.offset).astype(self.root.dtype.numpy)}
        try:
            for op in self.operators:
                operands = [arrays[v] if v.data is None else v.data.flat[:1] for v in op.inputs]
                arrays[op.output] = evaluate(op, operands)[0]
        except UnpredictableError as error:
            raise NotInteger(f"it is not defined on all of its input's range ({error})") from None
        return arrays[self.operators[-1].output].astype(np.float64)


def _is_uniform(value: Value) -> bool:
    return value.data is not None and (
        value.size == 1 or bool((value.data == value.data.flat[0]).all())
    )


def _is_part_of_a_fence(operator: Operator) -> bool:
    """DEQUANTIZE gives fp32. It is the CAST after it that gives an fp16 value, with its range."""
    if operator.kind == "CAST" and operator.output.dtype.is_float:
        return bool(operator.inputs[0].made_by("DEQUANTIZE"))
    return operator.kind in ("QUANTIZE", "DEQUANTIZE")


def find_chains(operators: Sequence[Operator]) -> dict[Value, Chain]:
    """For each value that is a function of one float tensor, the longest chain that gives it."""
    chains: dict[Value, Chain] = {}
    position = {operator: index for index, operator in enumerate(operators)}
    for op in operators:
        if not op.has(Trait.ELEMENTWISE) or _is_part_of_a_fence(op):
            continue
        varying = [value for value in op.inputs if not _is_uniform(value)]
        roots = {chains[value].root if value in chains else value for value in varying}
        if len(roots) != 1:
            continue
        root = roots.pop()
        if root.data is None and root.dtype.is_float and root.shape == op.output.shape:
            earlier = {
                each for value in varying if value in chains for each in chains[value].operators
            }
            if len(earlier) > _LONGEST and len(set(varying)) == 1 and varying[0].dtype.is_float:
                root, earlier = varying[0], set()
            chains[op.output] = Chain(root, (*sorted(earlier, key=position.__getitem__), op))
    return chains
