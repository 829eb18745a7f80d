"""Lowers the operators whose results are known at conversion, such as Shape."""

from collections.abc import Sequence

import numpy as np

from tosa_tools.frontend import tensors as t
from tosa_tools.frontend.errors import require
from tosa_tools.frontend.reading.loading import numpy_dtype
from tosa_tools.frontend.registry import lowering
from tosa_tools.frontend.tensors import Tensor
from tosa_tools.frontend.tensors.tracing import ElementTracer
from tosa_tools.spec.types import Array


@lowering("Constant")
def constant(
    *,
    value: Array | None = None,
    sparse_value: Array | None = None,
    value_float: float | None = None,
    value_floats: Sequence[float] | None = None,
    value_int: int | None = None,
    value_ints: Sequence[int] | None = None,
    value_string: str | None = None,
    value_strings: Sequence[str] | None = None,
) -> Tensor:
    forms = (
        *((value, None), (sparse_value, None)),
        *((value_float, np.float32), (value_floats, np.float32)),
        *((value_int, np.int64), (value_ints, np.int64)),
        *((value_string, object), (value_strings, object)),
    )
    given = [t.constant(data, dtype) for data, dtype in forms if data is not None]
    require(len(given) == 1, "it needs exactly one value")
    return given[0]


@lowering("ConstantOfShape")
def constant_of_shape(shape: Tensor, *, value: Array | None = None) -> Tensor:
    fill = np.float32(0) if value is None else value.reshape(())
    return t.full(shape.integers("the shape"), fill, fill.dtype)


@lowering("Shape")
def shape(x: Tensor, *, start: int = 0, end: int | None = None) -> Tensor:
    return t.constant(np.array(x.shape[start:end], np.int64))


@lowering("Size")
def size(x: Tensor) -> Tensor:
    return t.constant(x.size, np.int64)


@lowering("Range", note="`delta` must be a constant, and `limit` a fixed number past `start`.")
def range_(start: Tensor, limit: Tensor, delta: Tensor, *, stash_type: int = 1) -> Tensor:
    step = delta.item("delta")
    if start.data is None and start.size == limit.size == 1:
        tracer = ElementTracer()
        span = tracer.difference(tracer.ids(limit).item(), tracer.ids(start).item())
        if span is not None:
            zero, end = (t.constant(number, start.dtype) for number in (0, span))
            return start.reshape(1) + range_(zero, end, delta, stash_type=stash_type)
    first, last = start.item("start"), limit.item("limit")
    require(step, "delta is zero")
    require(stash_type == 1, "stash_type must be float")
    count = max(
        0, int(np.ceil((last - first) / step) if start.is_float else -((first - last) // step))
    )
    t.check_folded((count,), start.dtype.itemsize)
    return t.constant(first + np.arange(count) * step, start.dtype)


@lowering("EyeLike")
def eye_like(x: Tensor, *, dtype: int | None = None, k: int = 0) -> Tensor:
    require(x.rank == 2, "the input must be a matrix")
    wanted = x.dtype if dtype is None else numpy_dtype(dtype)
    t.check_folded(x.shape, wanted.itemsize)
    return t.constant(np.eye(x.shape[0], x.shape[1], k, bool), wanted)
