"""Lowers Attention directly, because ONNX's expansion of it differs between onnx releases."""

import math

import numpy as np

from tosa_tools.frontend import tensors as t
from tosa_tools.frontend.errors import require
from tosa_tools.frontend.lowerings.nn.softmax import softmax
from tosa_tools.frontend.node import Node
from tosa_tools.frontend.registry import lowering
from tosa_tools.frontend.tensors import Tensor


@lowering(
    "Attention",
    since=23,
    note="As onnx 1.24 defines it: the soft cap precedes the mask, and a query with no key gives "
    "zeros. Scores are in fp32; another `softmax_precision` gives a warning.",
)
def attention(
    node: Node,
    q: Tensor,
    k: Tensor,
    v: Tensor,
    mask: Tensor | None = None,
    past_key: Tensor | None = None,
    past_value: Tensor | None = None,
    key_counts: Tensor | None = None,
    *,
    is_causal: int = 0,
    q_num_heads: int = 0,
    kv_num_heads: int = 0,
    scale: float | None = None,
    softcap: float = 0.0,
    softmax_precision: int = 0,
    qk_matmul_output_mode: int = 0,
    left_window_size: int = -1,
    right_window_size: int = -1,
) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    require(q.rank == k.rank == v.rank in (3, 4), "Q, K and V must all have rank 3, or all rank 4")
    require((past_key is None) == (past_value is None), "past_key and past_value go together")
    require(past_key is None or key_counts is None, "nonpad_kv_seqlen cannot go with past_key")
    require(0 <= qk_matmul_output_mode <= 3, "qk_matmul_output_mode must be from 0 to 3")
    require(min(left_window_size, right_window_size) >= -1, "a window size is below -1")
    node.warn_unless_fp32("softmax_precision", softmax_precision)
    packed = q.rank == 3
    if packed:
        q, k, v = (
            split_heads(q, q_num_heads),
            split_heads(k, kv_num_heads),
            split_heads(v, kv_num_heads),
        )
    offset = t.constant(0 if past_key is None else past_key.shape[2], np.int32)
    if past_key is not None and past_value is not None:
        k, v = t.concat([past_key, k], 2), t.concat([past_value, v], 2)
    if key_counts is not None:
        key_counts = t.cast(key_counts, np.int32).reshape(-1, 1, 1, 1)
        offset = key_counts - q.shape[2]
    window = left_window_size, 0 if is_causal else right_window_size
    visible = _visible(q.shape[2], k.shape[2], offset, key_counts, window)
    bias = _bias(mask, visible, node.opset)
    scaled = t.cast(q, np.float32) * (q.shape[3] ** -0.5 if scale is None else scale)
    raw = grouped_product(scaled, t.transpose(t.cast(k, np.float32), (0, 1, 3, 2)))
    capped = t.apply("TANH", raw / softcap) * softcap if softcap > 0 else raw
    biased = capped + bias
    require(biased.shape == raw.shape, f"attn_mask does not broadcast to {list(raw.shape)}")
    keyless = t.equal(t.reduce("MAX", bias, [-1]), -math.inf)
    weights = t.where(keyless, 0, softmax(biased, -1))
    y = t.cast(grouped_product(weights, t.cast(v, np.float32)), q.dtype)
    if packed:
        y = join_heads(y)
    return y, k, v, t.cast((raw, capped, biased, weights)[qk_matmul_output_mode], q.dtype)


def join_heads(x: Tensor) -> Tensor:
    return t.transpose(x, (0, 2, 1, 3)).reshape(x.shape[0], x.shape[2], -1)


def split_heads(x: Tensor, count: int) -> Tensor:
    require(count > 0, "inputs of rank 3 need a positive number of heads")
    return t.transpose(x.reshape(*x.shape[:2], count, -1), (0, 2, 1, 3))


def grouped_product(a: Tensor, b: Tensor) -> Tensor:
    """Multiply head by head, where several heads of `a` may share one head of `b`.

    The heads that share become extra rows, so `b` is not repeated.
    """
    require(a.shape[1] % b.shape[1] == 0, "the key and value heads must divide the query heads")
    rows = a.reshape(a.shape[0], b.shape[1], -1, a.shape[3])
    return (rows @ b).reshape(*a.shape[:3], b.shape[3])


def _visible(
    queries: int, keys: int, offset: Tensor, key_counts: Tensor | None, window: tuple[int, int]
) -> Tensor:
    """Return the mask of the keys that each query may attend to, judging by position alone."""
    key = t.positions(keys)
    visible = t.full((keys,), True, bool) if key_counts is None else key < key_counts
    if max(window) >= 0:
        ahead = key - (offset + t.positions(queries).reshape(-1, 1))
        left, right = (min(size, 2**31 - 1) for size in window)
        visible = visible & (ahead >= -left) if left >= 0 else visible
        visible = visible & (ahead <= right) if right >= 0 else visible
    return visible


def _bias(mask: Tensor | None, visible: Tensor, opset: int) -> Tensor:
    """Combine `attn_mask` and `visible` into a bias to add to the scores.

    A mask that is too short hides the keys past its end. In opset 23, a mask of one column
    broadcasts instead.
    """
    bias = t.constant(0, np.float32)
    if mask is not None:
        bias = t.where(mask, bias, -math.inf) if mask.dtype == bool else t.cast(mask, np.float32)
        missing = visible.shape[-1] - bias.shape[-1]
        require(missing >= 0, "attn_mask is longer than the keys")
        if opset >= 24 or bias.shape[-1] > 1:
            bias = t.pad_axis(bias, -1, 0, missing, -math.inf)
    return t.where(visible, bias, -math.inf)
