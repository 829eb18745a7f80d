"""Lowers Trilu, OneHot and NonZero, which relate elements to their positions."""

import numpy as np

from tosa_tools.frontend import tensors as t
from tosa_tools.frontend.errors import Unsupported, require
from tosa_tools.frontend.node import Node
from tosa_tools.frontend.registry import lowering
from tosa_tools.frontend.tensors import Tensor
from tosa_tools.frontend.tensors.selections import SHAPED_BY_VALUES, Selected, Selection
from tosa_tools.frontend.tensors.tracing import MOST_TRACED


@lowering("Trilu")
def trilu(x: Tensor, k: Tensor | None = None, *, upper: int = 1) -> Tensor:
    require(x.rank >= 2, "the input needs at least two axes")
    rows, columns = x.shape[-2:]
    offset = t.constant(0) if k is None else t.clamp(k.reshape(), -rows, columns)
    diagonal = t.positions(rows).reshape(rows, 1) + t.cast(offset, np.int32)
    kept = t.positions(columns) >= diagonal if upper else t.positions(columns) <= diagonal
    return t.where(kept, x, 0)


@lowering("OneHot", note="The depth must be a constant.")
def one_hot(
    node: Node, indices: Tensor, depth: Tensor, values: Tensor, *, axis: int = -1
) -> Tensor:
    count = int(depth.item("depth"))
    require(count > 0, "depth must be positive")
    require(values.size == 2, "values must hold the off value and the on value")
    require(-indices.rank - 1 <= axis <= indices.rank, f"axis {axis} is outside the result")
    t.check_size((indices.size, count))
    axis %= indices.rank + 1
    chosen = t.cast(indices, np.int64)
    if node.opset >= 11:  # In earlier opsets, a negative index is out of range.
        chosen = t.where(chosen < 0, t.minimum(chosen, 0) + count, chosen)
    places = t.cast(t.positions(count), np.int64).reshape(count, *(1,) * (indices.rank - axis))
    off, on = t.split(values.reshape(2), 0, [1, 1])
    return t.where(t.equal(t.unsqueeze(chosen, axis), places), on, off)


@lowering(
    "NonZero",
    note="Of a run-time tensor, within [`x[mask] = f(x[mask])`](limits.md#shapes-that-look-dynamic)"
    " or for a [padded output](limits.md#outputs-of-varying-length).",
)
def non_zero(node: Node, x: Tensor) -> Tensor | Selected:
    if x.data is not None and x.rank:
        t.check_folded((x.rank, int(np.count_nonzero(x.data))), 8)
        return t.constant(np.array(np.nonzero(x.data)), np.int64)
    if x.size < 2 or x.size * x.rank > MOST_TRACED:
        raise Unsupported(SHAPED_BY_VALUES)
    selection = Selection(t.cast(x, bool).reshape(-1), node.diagnose(Unsupported(SHAPED_BY_VALUES)))
    return Selected(t.constant(np.indices(x.shape).reshape(x.rank, -1), np.int64), 1, selection)
