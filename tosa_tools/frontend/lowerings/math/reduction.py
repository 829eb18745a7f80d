"""Lowers the Reduce operators."""

from collections.abc import Callable, Sequence
from functools import partial

import numpy as np

from tosa_tools.frontend import tensors as t
from tosa_tools.frontend.node import Node
from tosa_tools.frontend.registry import lowering
from tosa_tools.frontend.tensors import Tensor

Axes = Sequence[int]


def _in_float(function: Callable[[Tensor], Tensor], x: Tensor) -> Tensor:
    return function(x) if x.is_float else t.cast(function(t.cast(x, np.float32)), x.dtype)


def _log_sum_exp(x: Tensor, axes: Axes) -> Tensor:
    # Keep the maximum finite, because infinity minus infinity is NaN.
    largest = float(np.finfo(np.float32).max)
    peak = t.clamp(t.reduce("MAX", x, axes), -largest, largest)
    return t.apply("LOG", t.reduce("SUM", t.apply("EXP", x - peak), axes)) + peak


_EXACT: dict[str, Callable[[Tensor, Axes], Tensor]] = {
    "ReduceSum": partial(t.reduce, "SUM"),
    "ReduceMax": partial(t.reduce, "MAX"),
    "ReduceMin": partial(t.reduce, "MIN"),
    "ReduceMean": t.mean,
}
_COMPOSED: dict[str, Callable[[Tensor, Axes], Tensor]] = {
    "ReduceProd": partial(t.reduce, "PRODUCT"),
    "ReduceL1": lambda x, axes: t.reduce("SUM", t.absolute(x), axes),
    "ReduceSumSquare": lambda x, axes: t.reduce("SUM", x * x, axes),
    "ReduceL2": lambda x, axes: _in_float(
        _whole_root if not x.is_float else t.sqrt, t.reduce("SUM", x * x, axes)
    ),
    "ReduceLogSum": lambda x, axes: _in_float(partial(t.apply, "LOG"), t.reduce("SUM", x, axes)),
    "ReduceLogSumExp": lambda x, axes: _in_float(partial(_log_sum_exp, axes=axes), x),
}


def _whole_root(x: Tensor) -> Tensor:
    """Return the square root rounded down, even where the float root is off in its last place."""
    nearest = t.apply("FLOOR", t.sqrt(x) + 0.5)
    return t.where(nearest * nearest > x, nearest - 1, nearest)


@lowering(*_COMPOSED, precise=True)
@lowering(*_EXACT)
def reduce(
    node: Node,
    x: Tensor,
    given: Tensor | None = None,
    *,
    axes: Axes = (),
    keepdims: int = 1,
    noop_with_empty_axes: int = 0,
) -> Tensor:
    named = [x.axis(axis) for axis in (axes if given is None else given.integers("axes"))]
    if not named and not noop_with_empty_axes:
        named = list(range(x.rank))
    result = (_EXACT | _COMPOSED)[node.op_type](x, named)
    if keepdims:
        return result
    return result.reshape(*(size for axis, size in enumerate(x.shape) if axis not in named))
