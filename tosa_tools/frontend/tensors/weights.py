"""Keeps weights at the size that the ONNX file gives them, and widens them in the graph."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from enum import Enum, auto
from functools import partial
from math import prod
from typing import Any

import ml_dtypes
import numpy as np
from numpy.typing import DTypeLike

from tosa_tools.frontend.tensors.casts import cast
from tosa_tools.frontend.tensors.core import (
    Tensor,
    builder,
    check_size,
    constant,
    emit,
    storage_offset,
    wrap,
)
from tosa_tools.frontend.tensors.movement import slice_axis, take
from tosa_tools.spec.types import Array, DType, Shape, is_float

# Gives the values of a stored constant as fp32: folded, or computed at run time.
Load = Callable[[Tensor], Tensor]
Formula = Callable[[Load], Tensor]

# For fewer elements, the operators that widen them would take more room than they save.
_FEWEST_ELEMENTS = 2048


class Storage(Enum):
    """Says which weights are widened at run time. The quantiser needs the others as constants."""

    NONE = auto()
    BLOCKED = auto()  # Only those with a scale per block, which no integer operator takes.
    ALL = auto()


_storage = ContextVar("storage", default=Storage.NONE)


@contextmanager
def storing(storage: Storage) -> Iterator[None]:
    token = _storage.set(storage)
    try:
        yield
    finally:
        _storage.reset(token)


def stays_float() -> bool:
    """Return whether the quantiser will leave this graph alone."""
    return _storage.get() is Storage.ALL


class StoredWeights(Tensor):
    """Represents a constant that a formula computes from smaller constants.

    It serves as any other constant does, and is folded when its `data` is first read.
    `by_rows` says that the formula also works on a selection of rows of its constants.
    """

    __slots__ = ("by_rows", "formula")

    def __init__(self, dtype: DTypeLike, shape: Shape, formula: Formula, by_rows: bool) -> None:
        super().__init__(dtype, shape)
        del self.data
        self.formula, self.by_rows = formula, by_rows

    def __getattr__(self, name: str) -> Any:
        if name != "data":
            raise AttributeError(name)
        self.data = self.formula(_fold).data
        return self.data


def stored(
    dtype: DTypeLike,
    shape: Sequence[int],
    formula: Formula,
    *,
    is_blocked: bool = False,
    by_rows: bool = False,
) -> Tensor:
    """Return the constant that `formula` computes, unfolded if that keeps the file smaller."""
    check_size(shape)
    is_kept = _storage.get() is Storage.ALL or (is_blocked and _storage.get() is Storage.BLOCKED)
    if not is_kept or prod(shape) < _FEWEST_ELEMENTS:
        return formula(_fold)
    return StoredWeights(dtype, tuple(shape), formula, by_rows)


def cast_weights(x: Tensor, dtype: DTypeLike) -> Tensor:
    """Cast as `cast` does, but leave a narrow constant in its stored type."""
    wide = np.dtype(dtype)
    if x.source is not None or x.dtype == wide or not is_float(wide):
        return cast(x, wide)
    if isinstance(x, StoredWeights):
        formula = x.formula
        return StoredWeights(wide, x.shape, lambda load: cast(formula(load), wide), x.by_rows)
    if x.dtype.itemsize >= min(wide.itemsize, 4):
        return cast(x, wide)
    return stored(wide, x.shape, lambda load: cast(load(x), wide), by_rows=True)


def widened(x: Tensor) -> Tensor:
    """Emit the operators that widen stored weights. Any other tensor is returned as it is."""
    return x.formula(_widen) if isinstance(x, StoredWeights) else x


def take_weights(x: Tensor, indices: Tensor, axis: int) -> Tensor:
    """Gather as `take` does, but leave stored weights unfolded if the indices are not constant."""
    if not isinstance(x, StoredWeights) or indices.data is not None:
        return take(x, indices, axis)
    if x.axis(axis) or not x.by_rows or x.shape[0] == 1:
        return take(widened(x), indices, axis)
    picked = x.formula(partial(_widen, rows=indices.reshape(indices.size)))
    return picked.reshape(*indices.shape, *x.shape[1:])


def look_up(table: Array, codes: Tensor) -> Tensor:
    """Return the table's entries at codes that were loaded as floats."""
    indices = cast(codes, np.int32) if codes.data is not None else _emit_cast(codes, np.int32)
    return take(constant(table), indices, 0)


def _fold(x: Tensor) -> Tensor:
    return cast(x, np.float32)


def _widen(x: Tensor, rows: Tensor | None = None) -> Tensor:
    def pick(table: Tensor) -> Tensor:
        is_shared = table.shape[:1] in ((), (1,))  # Then it broadcasts over the rows.
        return table if rows is None or is_shared else take(table, rows, 0)

    if isinstance(x, StoredWeights):
        return cast(widened(x) if rows is None else take_weights(x, rows, 0), np.float32)
    data = x.known("weights")
    if x.size < _FEWEST_ELEMENTS or x.dtype.itemsize >= 4 or x.dtype.kind == "b":
        return pick(_fold(x))
    if is_float(x.dtype) and x.dtype.itemsize == 2:
        return _emit_cast(pick(x), np.float32)
    if is_float(x.dtype):  # A table spares the extensions for 8-bit floats, and has the others.
        bits = ml_dtypes.finfo(x.dtype).bits
        codes = constant(data.view(np.uint8), ml_dtypes.uint4 if bits == 4 else np.uint8)
        table = np.arange(1 << bits, dtype=np.uint8).view(x.dtype).astype(np.float32)
        return look_up(table, _widen(codes, rows))
    limits = ml_dtypes.iinfo(x.dtype)
    if limits.bits < 8:
        codes = _unpacked((data.astype(np.int8) - limits.min).view(np.uint8), limits.bits, pick)
        return _emit_cast(codes, np.float32) + int(limits.min)
    return _emit_cast(pick(x), np.float32) + storage_offset(x.dtype)


def _emit_cast(x: Tensor, dtype: DTypeLike) -> Tensor:
    """Emit a CAST of the stored form, even for a constant."""
    return wrap(builder().cast(x.value, DType.of(np.dtype(dtype))), dtype)


def _unpacked(codes: Array, bits: int, pick: Callable[[Tensor], Tensor]) -> Tensor:
    """Pack unsigned codes into bytes, and emit the operators that give them back as int8.

    TOSA has no CAST from INT4. Each field of the bytes holds one stretch of the last axis, so two
    shifts unpack them all, in order.
    """
    fields, length = 8 // bits, codes.shape[-1]
    if codes.ndim == 1:  # Rows must stay whole bytes, so they are picked afterwards.
        return pick(_unpacked(codes[None], bits, lambda table: table).reshape(length))
    padded = np.pad(codes.reshape(len(codes), -1, length), ((0, 0), (0, 0), (0, -length % fields)))
    stretches = padded.reshape(*padded.shape[:2], fields, -1)
    shifts = np.arange(0, 8, bits, dtype=np.uint8)[:, None]
    packed = np.bitwise_or.reduce(stretches << shifts[::-1], 2, keepdims=True)
    left = constant(shifts, np.int8).with_rank(4)
    raised = builder().emit(
        "LOGICAL_LEFT_SHIFT", pick(constant(packed.view(np.int8))).value, left.value
    )
    right = constant(8 - bits, np.int8).with_rank(4)
    result = emit("LOGICAL_RIGHT_SHIFT", wrap(raised, np.int8), right)
    whole = result.reshape(result.shape[0], *codes.shape[1:-1], -1)
    return slice_axis(whole, -1, 0, length)
