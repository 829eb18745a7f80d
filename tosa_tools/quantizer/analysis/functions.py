"""Finds the groups of elementwise operators that compute a function of one tensor."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass, field

import numpy as np

from tosa_tools.executor.program import evaluate
from tosa_tools.ir.graph import Operator, Value
from tosa_tools.ir.qdq import QDQ
from tosa_tools.ir.quant_params import Range
from tosa_tools.quantizer.errors import NoIntegerForm
from tosa_tools.spec.declaration import Trait
from tosa_tools.spec.types import Array
from tosa_tools.support.errors import UnpredictableError

# These have an integer form of their own. A function of nothing else needs no table.
ARITHMETIC = frozenset(
    {"ADD", "SUB", "MUL", "NEGATE", "ABS", "CLAMP", "MAXIMUM", "MINIMUM", "CAST"}
)
_LONGEST = 64  # A longer one, as an unrolled loop can make, is cut where that is possible.


@dataclass(frozen=True)
class ElementwiseFunction:
    """Its operators read only the argument, each other, and constants of one repeated number."""

    argument: Value
    operators: tuple[Operator, ...]
    offset: float = 0.0  # Added to the argument first.
    clip: Range = field(default_factory=Range)  # Applied to the result.

    @property
    def is_arithmetic(self) -> bool:
        return all(operator.kind in ARITHMETIC for operator in self.operators)

    @property
    def formula(self) -> Hashable:
        """Return a key that is equal for groups of operators that compute the same function."""
        names = {self.argument: -1} | {op.output: index for index, op in enumerate(self.operators)}
        return (
            self.offset,
            self.clip,
            tuple(
                (
                    *(op.kind, op.output.dtype, *op.attributes.items()),
                    *(names[v] if v.data is None else str(v.data.flat[0]) for v in op.inputs),
                )
                for op in self.operators
            ),
        )

    def __call__(self, x: Array) -> Array:
        arrays = {self.argument: (x.ravel() + self.offset).astype(self.argument.dtype.numpy)}
        try:
            for op in self.operators:
                operands = [arrays[v] if v.data is None else v.data.flat[:1] for v in op.inputs]
                arrays[op.output] = evaluate(op, operands)[0]
        except UnpredictableError as error:
            raise NoIntegerForm(
                f"it is not defined on all of its input's range ({error})"
            ) from None
        result = arrays[self.operators[-1].output].astype(np.float64).reshape(x.shape)
        return np.asarray(result.clip(*self.clip))


def sample_points(domain: Range) -> Array:
    """Return points all over a range, and ever closer to zero, where functions are steepest."""
    near = np.geomspace(2.0**-30, 1, 2048) * (domain.peak or 1)
    points = np.concatenate([np.linspace(*domain, 8191), near, -near, [0]])
    return np.asarray(np.unique(points.clip(*domain)))


def _is_uniform(value: Value) -> bool:
    return value.data is not None and (
        value.size == 1 or bool((value.data == value.data.flat[0]).all())
    )


def _is_qdq_boundary(operator: Operator) -> bool:
    """Return True for Q/DQ, and for the CAST that turns the fp32 of a DEQUANTIZE into fp16."""
    if operator.kind == "CAST" and operator.output.dtype.is_float:
        return bool(operator.inputs[0].made_by("DEQUANTIZE"))
    return operator.kind in QDQ


def find_functions(operators: Sequence[Operator]) -> dict[Value, ElementwiseFunction]:
    """Map each value that is a function of one float tensor to the longest such function."""
    functions: dict[Value, ElementwiseFunction] = {}
    position = {operator: index for index, operator in enumerate(operators)}
    for op in operators:
        if not op.has(Trait.ELEMENTWISE) or _is_qdq_boundary(op):
            continue
        varying = [value for value in op.inputs if not _is_uniform(value)]
        arguments = {
            functions[value].argument if value in functions else value for value in varying
        }
        if len(arguments) != 1:
            continue
        argument = arguments.pop()
        if argument.data is None and argument.dtype.is_float and argument.shape == op.output.shape:
            earlier = {
                each
                for value in varying
                if value in functions
                for each in functions[value].operators
            }
            if len(earlier) > _LONGEST and len(set(varying)) == 1 and varying[0].dtype.is_float:
                argument, earlier = varying[0], set()
            functions[op.output] = ElementwiseFunction(
                argument, (*sorted(earlier, key=position.__getitem__), op)
            )
    return functions
