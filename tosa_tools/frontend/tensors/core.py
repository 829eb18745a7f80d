"""Defines Tensor, which represents an ONNX tensor during conversion.

A Tensor is either an exact numpy constant or a value of the working graph.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from math import prod
from typing import Any, TypeVar

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from tosa_tools.frontend.errors import Malformed, NotConstant, Unsupported, require
from tosa_tools.frontend.facts import Facts
from tosa_tools.ir import builder as ir
from tosa_tools.ir.annotations import Annotation
from tosa_tools.ir.budget import budget, check_allocation
from tosa_tools.ir.builder import Builder
from tosa_tools.ir.graph import Block, Operator, Value
from tosa_tools.spec.declaration import Trait
from tosa_tools.spec.profiles import LEVEL_8K
from tosa_tools.spec.types import Array, DType, Shape, is_float

MAX_RANK = LEVEL_8K.rank
_MAX_ELEMENTS = 1 << LEVEL_8K.log2_size
_STORAGE = {
    "bool": DType.BOOL,
    "int8": DType.INT8,
    "uint8": DType.INT8,
    "int16": DType.INT16,
    "uint16": DType.INT16,
    "int32": DType.INT32,
    "uint32": DType.INT32,
    "int64": DType.INT32,
    "float16": DType.FP16,
    "bfloat16": DType.BF16,
    "float32": DType.FP32,
    "float64": DType.FP32,
    "float8_e4m3fn": DType.FP8E4M3,
    "float8_e5m2": DType.FP8E5M2,
}
_STORAGE_OF = {np.dtype(name): dtype for name, dtype in _STORAGE.items()}
_OFFSETS = {np.dtype(np.uint8): 128, np.dtype(np.uint16): 32768}


def storage_type(dtype: np.dtype[Any]) -> DType:
    """Return the TOSA type that stores this ONNX type, or raise Unsupported."""
    if dtype not in _STORAGE_OF:
        raise Unsupported(f"TOSA 1.0 has no type for {'string' if dtype.kind == 'O' else dtype}")
    return _STORAGE_OF[dtype]


def storage_offset(dtype: np.dtype[Any]) -> int:
    """Return the amount that is subtracted from values of this type inside the graph.

    It lets uint8 and uint16 be stored as signed integers in the same order, and is 0 for other
    types.
    """
    return _OFFSETS.get(dtype, 0)


@dataclass(frozen=True)
class Workspace:
    """Holds the builder and the region list that new operators and regions are added to."""

    builder: Builder
    regions: list[Block]
    facts: Facts = field(default_factory=Facts)
    is_conditional: bool = False  # ONNX may not run the nodes that are lowered here.

    def nested(self) -> "Workspace":
        """Return a workspace for a branch or a loop's body."""
        return Workspace(self.builder.nested(), self.regions, self.facts, is_conditional=True)


_workspace = ContextVar[Workspace]("workspace")


def workspace() -> Workspace:
    return _workspace.get()


def builder() -> Builder:
    return _workspace.get().builder


def facts() -> Facts:
    return _workspace.get().facts


@contextmanager
def working_in(place: Workspace) -> Iterator[None]:
    """Send the operators and regions that are emitted inside the `with` block to `place`."""
    token = _workspace.set(place)
    try:
        with np.errstate(all="ignore"):  # Folding follows IEEE 754 and wraps, as ONNX does.
            yield
    finally:
        _workspace.reset(token)


@contextmanager
def annotated(annotation: Annotation) -> Iterator[None]:
    """Annotate the operators emitted inside the `with` block. It also works as a decorator."""
    current = builder()
    outer = current.annotations
    current.annotations |= annotation
    try:
        yield
    finally:
        current.annotations = outer


# The functions behind Python's operators. The modules that build on Tensor register them.
_OVERLOADS: dict[str, Callable[..., "Tensor"]] = {}
Function = TypeVar("Function", bound=Callable[..., "Tensor"])


def overloads(symbol: str) -> Callable[[Function], Function]:
    def register(function: Function) -> Function:
        _OVERLOADS[symbol] = function
        return function

    return register


class Tensor:
    """Represents an ONNX tensor, as either constant `data` or a run-time `source` value.

    `dtype` and `shape` are ONNX's. A reshape emits nothing until `value` is read, so `source` may
    have another shape, and `shape` may exceed TOSA's maximum rank. An empty tensor is always a
    constant.
    """

    __slots__ = ("data", "dtype", "shape", "source")
    __array_ufunc__ = None  # So that a numpy scalar on the left defers to these operators.

    def __init__(
        self, dtype: DTypeLike, shape: Shape, data: Array | None = None, source: Value | None = None
    ) -> None:
        self.dtype: np.dtype[Any] = np.dtype(dtype)
        self.shape, self.data, self.source = shape, data, source
        check_size(shape)
        if data is not None:
            budget().count_constant(data)

    @property
    def rank(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> int:
        return prod(self.shape)

    @property
    def is_float(self) -> bool:
        return is_float(self.dtype)

    @property
    def value(self) -> Value:
        """Return the TOSA value with exactly this shape, emitting a RESHAPE if needed."""
        if self.rank > MAX_RANK:
            raise Unsupported(f"a tensor has rank {self.rank}; level 8K allows {MAX_RANK}")
        if self.source is not None:
            return builder().reshape(self.source, self.shape)
        if not self.size:
            raise Unsupported(f"a tensor of shape {list(self.shape)} is empty; TOSA has none such")
        return ir.constant(_stored(self.known("a constant")), storage_type(self.dtype))

    def known(self, what: str) -> Array:
        """Return the constant data, or raise NotConstant. `what` names the tensor in the error."""
        if self.data is None:
            assert self.source is not None
            raise NotConstant(what, self.source)
        return self.data

    def integers(self, what: str) -> list[int]:
        require(self.dtype.kind in "iu", f"{what} is {self.dtype}, but must hold integers")
        return list(self.known(what).ravel().tolist())

    def item(self, what: str) -> Any:
        require(self.size == 1, f"{what} has shape {list(self.shape)}, but must hold one element")
        return self.known(what).item()

    def axis(self, axis: int) -> int:
        """Check an axis that may count from the end, and return it counted from the start."""
        require(-self.rank <= axis < self.rank, f"axis {axis} is outside rank {self.rank}")
        return axis % self.rank

    def reshape(self, *shape: int) -> "Tensor":
        """Return the tensor with a new shape, in which one dimension may be -1."""
        if -1 in shape and (rest := -prod(shape)) > 0:
            shape = tuple(self.size // rest if size == -1 else size for size in shape)
        if min(shape, default=0) < 0 or prod(shape) != self.size:
            raise Malformed(f"{list(self.shape)} cannot be reshaped to {list(shape)}")
        data = None if self.data is None else self.data.reshape(shape)
        return Tensor(self.dtype, shape, data, self.source)

    def with_rank(self, rank: int) -> "Tensor":
        """Add leading dimensions of size 1 up to this rank, as broadcasting does."""
        return self.reshape(*(1,) * (rank - self.rank), *self.shape)

    def __add__(self, other: "Operand") -> "Tensor":
        return _OVERLOADS["+"](self, other)

    def __radd__(self, other: float) -> "Tensor":
        return _OVERLOADS["+"](self, other)

    def __sub__(self, other: "Operand") -> "Tensor":
        return _OVERLOADS["-"](self, other)

    def __rsub__(self, other: float) -> "Tensor":
        return _OVERLOADS["-"](other, self)

    def __mul__(self, other: "Operand") -> "Tensor":
        return _OVERLOADS["*"](self, other)

    def __rmul__(self, other: float) -> "Tensor":
        return _OVERLOADS["*"](self, other)

    def __truediv__(self, other: "Operand") -> "Tensor":
        return _OVERLOADS["/"](self, other)

    def __rtruediv__(self, other: float) -> "Tensor":
        return _OVERLOADS["/"](other, self)

    def __neg__(self) -> "Tensor":
        return _OVERLOADS["neg"](self)

    def __lt__(self, other: "Operand") -> "Tensor":
        return _OVERLOADS[">"](other, self)

    def __le__(self, other: "Operand") -> "Tensor":
        return _OVERLOADS[">="](other, self)

    def __gt__(self, other: "Operand") -> "Tensor":
        return _OVERLOADS[">"](self, other)

    def __ge__(self, other: "Operand") -> "Tensor":
        return _OVERLOADS[">="](self, other)

    def __and__(self, other: "Operand") -> "Tensor":
        return _OVERLOADS["bitwise"]("AND", self, other)

    def __or__(self, other: "Operand") -> "Tensor":
        return _OVERLOADS["bitwise"]("OR", self, other)

    def __xor__(self, other: "Operand") -> "Tensor":
        return _OVERLOADS["bitwise"]("XOR", self, other)

    def __invert__(self) -> "Tensor":
        return _OVERLOADS["~"](self)

    def __matmul__(self, other: "Tensor") -> "Tensor":
        return _OVERLOADS["@"](self, other)

    def __bool__(self) -> bool:
        raise NotImplementedError("a tensor has no truth value; test `is None`, or use `where`")

    def __repr__(self) -> str:
        return f"Tensor({self.dtype}{list(self.shape)})"


# A number or an array takes the type of the tensor that it meets.
Operand = Tensor | float | Array


def check_size(shape: Sequence[int]) -> None:
    if prod(size or 1 for size in shape) >= _MAX_ELEMENTS:
        raise Unsupported(f"a tensor of shape {list(shape)} is too large for level 8K")


def check_folded(shape: Sequence[int], itemsize: int = 4) -> None:
    """Refuse a constant of this shape, such as a list of indices, before it is computed."""
    check_size(shape)
    check_allocation(shape, itemsize)


def constant(data: ArrayLike, dtype: DTypeLike | None = None) -> Tensor:
    array = np.asarray(data)
    array = array if dtype is None else array.astype(dtype, copy=False)
    return Tensor(array.dtype, array.shape, array)


def full(shape: Sequence[int], fill: ArrayLike, dtype: DTypeLike) -> Tensor:
    check_size(shape)
    return constant(np.broadcast_to(np.asarray(fill).astype(dtype), tuple(shape)))


def wrap(value: Value, dtype: DTypeLike) -> Tensor:
    """Return the tensor of ONNX type `dtype` that the TOSA `value` stores."""
    if value.data is None:
        return Tensor(dtype, value.shape, source=value)
    offset = storage_offset(np.dtype(dtype))
    return constant(value.data.astype(np.int32) + offset if offset else value.data, dtype)


def computed(value: Value, dtype: DTypeLike) -> Tensor:
    """Wrap a new result, and note if ONNX computes it in more bits than the file does."""
    if np.dtype(dtype).itemsize == 8:
        facts().wide.add(value)
    return wrap(value, dtype)


def emit(
    kind: str, *inputs: Tensor | Value, dtype: DTypeLike | None = None, **attributes: Any
) -> Tensor:
    """Emit one TOSA operator on the stored form of its inputs, or fold it if all are constants.

    `dtype` is the result's ONNX type. It defaults to that of the first input, which must then be a
    Tensor.
    """
    if dtype is None:
        assert isinstance(inputs[0], Tensor)
        dtype = inputs[0].dtype
    values = [item.value if isinstance(item, Tensor) else item for item in inputs]
    operator = builder().make(kind, values, storage_type(np.dtype(dtype)), attributes)
    arrays = [value.data for value in values if value.data is not None]
    if len(arrays) < len(values):
        return computed(builder().append(operator).output, dtype)
    from tosa_tools.executor.program import evaluate

    for x in (*values, operator.output):
        check_folded(x.shape, x.dtype.numpy.itemsize)
    budget().count_terms(operator.output.size * _terms(operator))
    return wrap(ir.constant(evaluate(operator, arrays)[0], operator.output.dtype), dtype)


def _terms(operator: Operator) -> int:
    """Return how many terms go into each element of an operator's result."""
    if operator.has(Trait.CONVOLUTION):
        return operator.inputs[1].size // operator.output.shape[-1]
    if operator.kind == "MATMUL":
        return operator.inputs[0].shape[-1]
    return prod(operator.attributes.get("kernel", ()))


def _stored(data: Array) -> Array:
    """Convert constant data to its TOSA storage type, or raise Unsupported if it does not fit."""
    held = storage_type(data.dtype).numpy
    if data.dtype == held:
        return data
    if offset := storage_offset(data.dtype):
        return (data.astype(np.int32) - offset).astype(held)
    narrowed = data.astype(held)
    if data.dtype != np.uint32:
        lost = np.isinf(narrowed) & np.isfinite(data) if held.kind == "f" else narrowed != data
        if not narrowed.any():  # A tiny float64 is lost too, unless it is one among larger ones.
            lost = data != 0
        if lost.any():
            raise Unsupported(f"the {data.dtype} constant {data[lost].flat[0]} does not fit {held}")
    return narrowed
