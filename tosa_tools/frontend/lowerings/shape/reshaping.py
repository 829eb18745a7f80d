"""Lowers the operators that only change a tensor's shape or the order of its axes."""

from collections.abc import Sequence
from math import prod

import numpy as np

from tosa_tools.frontend import tensors as t
from tosa_tools.frontend.containers import Item
from tosa_tools.frontend.errors import Unsupported, require
from tosa_tools.frontend.registry import lowering
from tosa_tools.frontend.tensors import Tensor


@lowering("Identity", containers=True)
def identity(x: Item) -> Item:
    return x


@lowering("Dropout", since=7, note="Not in training mode.")
def dropout(
    x: Tensor,
    share: Tensor | None = None,
    training_mode: Tensor | None = None,
    *,
    ratio: float = 0.5,
    seed: int = 0,
) -> tuple[Tensor, Tensor]:
    """Pass the input through. Outside training nothing is dropped, whatever the ratio and seed."""
    training = training_mode is not None and training_mode.item("training_mode")
    if training and (ratio if share is None else share.item("ratio")):
        raise Unsupported(f"in training mode it draws random numbers (seed {seed})")
    return x, t.full(x.shape, True, np.bool_)


@lowering("Reshape", since=5)
def reshape(x: Tensor, shape: Tensor, *, allowzero: int = 0) -> Tensor:
    sizes = shape.integers("the shape")
    require(sizes.count(-1) <= 1, "the shape has more than one -1")
    return x.reshape(*(n if n or allowzero else x.shape[axis] for axis, n in enumerate(sizes)))


@lowering("Flatten")
def flatten(x: Tensor, *, axis: int = 1) -> Tensor:
    require(-x.rank <= axis <= x.rank, f"axis {axis} is outside rank {x.rank}")
    return x.reshape(prod(x.shape[:axis]), prod(x.shape[axis:]))


@lowering("Squeeze")
def squeeze(x: Tensor, given: Tensor | None = None, *, axes: Sequence[int] = ()) -> Tensor:
    named = axes if given is None else given.integers("axes")
    ones = {axis for axis, size in enumerate(x.shape) if size == 1}
    gone = {x.axis(axis) for axis in named} if named else ones
    require(gone <= ones, f"axes {list(named)} of {list(x.shape)} are not all of size 1")
    return x.reshape(*(size for axis, size in enumerate(x.shape) if axis not in gone))


@lowering("Unsqueeze")
def unsqueeze(x: Tensor, given: Tensor | None = None, *, axes: Sequence[int] = ()) -> Tensor:
    named = axes if given is None else given.integers("axes")
    rank = x.rank + len(named)
    new = {axis % rank for axis in named if -rank <= axis < rank}
    require(len(new) == len(named), f"axes {list(named)} must be distinct, and inside rank {rank}")
    sizes = iter(x.shape)
    return x.reshape(*(1 if axis in new else next(sizes) for axis in range(rank)))


@lowering("Transpose")
def transpose(x: Tensor, *, perm: Sequence[int] = ()) -> Tensor:
    return t.transpose(x, perm or range(x.rank)[::-1])
