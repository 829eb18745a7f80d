"""Emits operators into a working graph, inferring each result and rejecting ill-typed ones."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from tosa_tools.ir.annotations import Annotation
from tosa_tools.ir.budget import budget
from tosa_tools.ir.graph import Operator, Value
from tosa_tools.ir.provenance import Origin
from tosa_tools.ir.qdq import spec_of
from tosa_tools.ir.shuffle import Shuffle
from tosa_tools.spec import checking
from tosa_tools.spec.declaration import Call
from tosa_tools.spec.profiles import LEVEL_8K
from tosa_tools.spec.types import DType
from tosa_tools.support.errors import TosaToolsError

DEFAULT_ATTRIBUTES = {"nan_mode": "PROPAGATE", "local_bound": False}


class BuildError(TosaToolsError):
    """TOSA does not allow the operator that was asked for."""


def constant(data: ArrayLike, dtype: DType | None = None) -> Value:
    array = np.asarray(data, dtype.numpy if dtype else None)
    budget().count_constant(array)
    return Value(dtype or DType.of(array.dtype), array.shape, data=array)


def shape_constant(entries: Sequence[int]) -> Value:
    return constant(entries, DType.SHAPE)


def zero(dtype: DType) -> Value:
    """Return the [1] constant that stands for no zero point, or no shift."""
    return constant([0], dtype)


def filled(value: float, dtype: DType, rank: int) -> Value:
    """Return a one-element constant that broadcasts against a tensor of this rank."""
    return constant(np.full((1,) * rank, value), dtype)


class Builder:
    def __init__(self, *origins: Origin) -> None:
        self.operators: list[Operator] = []
        self.origins, self.annotations = origins, Annotation.NONE

    def inherit(self, source: "Operator | Builder") -> None:
        """Give the operators to come the same source nodes and annotations."""
        self.origins, self.annotations = source.origins, source.annotations
        budget().node = source.origins[0] if source.origins else None

    def nested(self) -> "Builder":
        """Return an empty builder whose operators get the same source nodes and annotations."""
        inner = Builder()
        inner.inherit(self)
        return inner

    def emit(
        self, kind: str, *inputs: Value, dtype: DType | None = None, **attributes: Any
    ) -> Value:
        """Append an operator and return its result.

        `dtype` picks the result's type where the inputs leave a choice.
        """
        return self.append(self.make(kind, inputs, dtype, attributes)).output

    def make(
        self, kind: str, inputs: Sequence[Value], dtype: DType | None, attributes: dict[str, Any]
    ) -> Operator:
        """Build and check an operator, without adding it to any block."""
        spec = spec_of(kind)
        for name in spec.attributes:
            if name not in attributes and name in DEFAULT_ATTRIBUTES:
                attributes[name] = DEFAULT_ATTRIBUTES[name]
        call, shape = Call(inputs, attributes), None
        if checking.check_count(spec, call):
            dtype = dtype or checking.result_type(spec, call)
            checking.check_types(spec, call, [dtype] * len(spec.outputs))
            shape = checking.infer_shape(spec, call)
        problems = [diagnostic.message for diagnostic in call.diagnostics]
        for limit, amount, what in call.demands:
            if amount > (most := getattr(LEVEL_8K, limit)):
                problems.append(f"{what} is {amount}, but level 8K allows at most {most}")
        if problems or shape is None or dtype is None:
            raise BuildError(f"TOSA {kind}: {'; '.join(problems) or 'its shape is not static'}")
        outputs = [Value(dtype, shape) for _ in spec.outputs]
        return Operator(
            kind, list(inputs), outputs, attributes, self.origins, annotations=self.annotations
        )

    def append(self, operator: Operator) -> Operator:
        budget().count_operator()
        for output in operator.outputs:
            output.producer = operator
        self.operators.append(operator)
        return operator

    def reshape(self, value: Value, shape: Sequence[int]) -> Value:
        if value.shape == tuple(shape):
            return value
        if value.data is not None:
            return constant(value.data.reshape(shape), value.dtype)
        return self.emit("RESHAPE", value, shape_constant(shape))

    def transpose(self, value: Value, perm: Sequence[int]) -> Value:
        """Transpose a value.

        A constant is folded, and moving only size-1 axes becomes a reshape.
        """
        if value.data is not None:
            return constant(value.data.transpose(perm), value.dtype)
        if Shuffle.of(value.shape, perm).is_identity:
            return self.reshape(value, [value.shape[axis] for axis in perm])
        return self.emit("TRANSPOSE", value, perms=tuple(perm))

    def multiply(self, left: Value, right: Value, shift: int = 0) -> Value:
        return self.emit("MUL", left, right, constant([shift], DType.INT8))

    def cast(self, value: Value, dtype: DType) -> Value:
        return value if value.dtype is dtype else self.emit("CAST", value, dtype=dtype)

    def clamp(self, value: Value, low: float, high: float) -> Value:
        scalar = value.dtype.numpy.type
        return self.emit("CLAMP", value, min_val=scalar(low), max_val=scalar(high))

    def rescale(
        self,
        value: Value,
        dtype: DType,
        multipliers: ArrayLike = (1 << 30,),
        shifts: ArrayLike = (30,),
        zero_points: tuple[int, int] = (0, 0),
        *,
        input_unsigned: bool = False,
        output_unsigned: bool = False,
    ) -> Value:
        """Emit a RESCALE, by default with a scale of one.

        The zero point of an unsigned input or output is given as its unsigned value.
        """
        scale32 = value.dtype is not DType.INT48
        multiplier = constant(multipliers, DType.INT32 if scale32 else DType.INT16)
        stored = (
            constant(np.array([point]).astype(stored_type.numpy), stored_type)
            for point, stored_type in zip(zero_points, (value.dtype, dtype), strict=True)
        )
        return self.emit(
            "RESCALE",
            *(value, multiplier, constant(shifts, DType.INT8), *stored),
            dtype=dtype,
            scale32=scale32,
            rounding_mode="SINGLE_ROUND",
            per_channel=multiplier.size > 1,
            input_unsigned=input_unsigned,
            output_unsigned=output_unsigned,
        )
