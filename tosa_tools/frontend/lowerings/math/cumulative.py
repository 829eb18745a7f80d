"""Lowers CumSum and CumProd."""

from collections.abc import Callable

import numpy as np

from tosa_tools.frontend import tensors as t
from tosa_tools.frontend.node import Node
from tosa_tools.frontend.registry import lowering
from tosa_tools.frontend.tensors import Tensor


@lowering("CumSum", "CumProd", precise=True, note="The axis must be a constant.")
def cumulative(
    node: Node, x: Tensor, axis: Tensor, *, exclusive: int = 0, reverse: int = 0
) -> Tensor:
    """Compute a parallel prefix scan, which doubles the span that it covers at each step.

    Multiplying by a triangular matrix would spread NaN and infinity to earlier elements.
    """
    is_sum = node.op_type == "CumSum"
    combine, neutral = (t.add, 0) if is_sum else (t.multiply, 1)
    along, way = x.axis(axis.item("the axis")), -1 if reverse else 1
    if not x.size:
        return x
    total = t.shift(x, along, way, neutral) if exclusive else x
    if total.data is not None:
        flipped = (along,) if reverse else ()
        exact = (np.add if is_sum else np.multiply).accumulate(np.flip(total.data, flipped), along)
        return t.constant(np.flip(exact, flipped), x.dtype)
    total = running_total(t.widen(total), along, combine, neutral, way)
    if is_sum and total.source is not None:
        t.facts().running_sums.add(total.source)
    return t.cast(total, x.dtype)


def running_total(
    x: Tensor, axis: int, combine: Callable[[Tensor, Tensor], Tensor], neutral: int, way: int = 1
) -> Tensor:
    for level in range((x.shape[axis] - 1).bit_length()):
        x = combine(x, t.shift(x, axis, way << level, neutral))
    return x
