"""Lowers GroupQueryAttention, whose cache fills a buffer from its start."""

import math

import numpy as np

from tosa_tools.frontend import tensors as t
from tosa_tools.frontend.errors import Unsupported, require
from tosa_tools.frontend.lowerings.microsoft.attention import for_each_key, scaled_scores
from tosa_tools.frontend.lowerings.microsoft.embeddings import rotate
from tosa_tools.frontend.lowerings.nn.attention import grouped_product, join_heads, split_heads
from tosa_tools.frontend.lowerings.nn.softmax import softmax
from tosa_tools.frontend.registry import MICROSOFT, lowering
from tosa_tools.frontend.tensors import Tensor


@lowering(
    "GroupQueryAttention",
    domain=MICROSOFT,
    note="`total_sequence_length` must be a constant. `local_window_size` counts the query's own "
    "position, as in onnxruntime 1.32. Not a quantised cache, `sliding_window_cache`, `qk_output`, "
    "Q and K norms, or `query_seqlens`.",
)
def group_query_attention(
    query: Tensor,
    key: Tensor | None,
    value: Tensor | None,
    past_key: Tensor | None,
    past_value: Tensor | None,
    seqlens_k: Tensor,
    total_sequence_length: Tensor,
    cos: Tensor | None = None,
    sin: Tensor | None = None,
    position_ids: Tensor | None = None,
    attention_bias: Tensor | None = None,
    head_sink: Tensor | None = None,
    *others: Tensor | None,
    num_heads: int,
    kv_num_heads: int,
    scale: float = 0.0,
    softcap: float = 0.0,
    causal: int = 1,
    local_window_size: int = -1,
    do_rotary: int = 0,
    rotary_interleaved: int = 0,
    smooth_softmax: int = 0,
    qk_output: int = 0,
    sliding_window_cache: int = 0,
    k_quant_type: str = "NONE",
    v_quant_type: str = "NONE",
    kv_cache_bit_width: int = 0,
    qk_norm_epsilon: float = 1e-6,
) -> tuple[Tensor, Tensor, Tensor]:
    refused = {
        "a quantised cache": kv_cache_bit_width or {k_quant_type, v_quant_type} != {"NONE"},
        "sliding_window_cache": sliding_window_cache,
        "qk_output": qk_output,
        "an input after head_sink": any(x is not None for x in others),
        "a local_window_size of 0": not local_window_size,
    }
    for what in filter(refused.get, refused):
        raise Unsupported(f"{what} is not supported")
    require(causal or local_window_size < 0, "local_window_size needs causal attention")
    require((past_key is None) == (past_value is None), "past_key and past_value go together")
    q, k, v = _heads(query, key, value, num_heads, kv_num_heads)
    batch, _, length, _ = q.shape
    total = total_sequence_length.item("total_sequence_length")
    require(total >= length == k.shape[2], "total_sequence_length must cover the queries and keys")
    require(seqlens_k.size == batch, f"seqlens_k needs {batch} entries")
    counts = t.cast(seqlens_k, np.int32).reshape(batch, 1, 1, 1) + 1
    # The rows of a first prompt are padded at their end, so their counts say nothing of the past.
    start = t.full((1, 1, 1, 1), 0, np.int32) if total == length else counts - length
    own = start + t.positions(length).reshape(-1, 1)
    if do_rotary:
        if cos is None or sin is None:
            raise Unsupported("do_rotary needs cos_cache and sin_cache")
        positions = _positions(t.squeeze(own, 3), position_ids, total == length)
        q, k = (rotate(x, positions, cos, sin, rotary_interleaved) for x in (q, k))
    size = max(total, 0 if past_key is None else past_key.shape[2])
    k, v = _append(past_key, k, start, size), _append(past_value, v, start, size)

    scores = scaled_scores(t.cast(q, np.float32), t.cast(k, np.float32), scale)
    scores = t.apply("TANH", scores / softcap) * softcap if softcap > 0 else scores
    if attention_bias is not None:
        bias = t.slice_axis(t.cast(attention_bias, np.float32), -1, 0, size)
        scores += t.pad_axis(bias, -1, 0, size - bias.shape[-1])
    places, own = t.positions(size), for_each_key(own, size)
    visible = (places < counts) & (places <= own) if causal else places < counts
    if local_window_size > 0:
        visible &= places > t.minimum(own, counts - 1) - min(local_window_size, size)
    scores += t.where(visible, t.constant(0, np.float32), -math.inf)
    if head_sink is None and smooth_softmax == 1:
        head_sink = t.full((num_heads,), 0, np.float32)
    y = grouped_product(_weights(scores, head_sink), t.cast(v, np.float32))
    return t.cast(join_heads(y), query.dtype), k, v


def _heads(
    query: Tensor, key: Tensor | None, value: Tensor | None, heads: int, kv_heads: int
) -> list[Tensor]:
    require(query.rank == 3 and (key is None) == (value is None), "it needs Q, K and V of rank 3")
    if key is None or value is None:
        return t.split(split_heads(query, heads + 2 * kv_heads), 1, [heads, kv_heads, kv_heads])
    return [split_heads(query, heads), split_heads(key, kv_heads), split_heads(value, kv_heads)]


def _positions(own: Tensor, given: Tensor | None, is_prompt: bool) -> Tensor:
    """Return the position that each query is rotated for, as [batch or 1, 1, queries]."""
    if given is None:
        return own
    if is_prompt:  # onnxruntime reads only the first position then.
        return own + t.pick(t.cast(given, np.int32).reshape(-1), 0, 0)
    return given.reshape(*own.shape)


def _append(past: Tensor | None, new: Tensor, start: Tensor, size: int) -> Tensor:
    """Return a buffer that holds the first `start` rows of the past, the new rows, and zeros."""
    batch, heads, length, width = new.shape
    old = t.full((batch, heads, 0, width), 0, new.dtype) if past is None else past
    if start.data is not None and np.ptp(start.data) == 0:
        count = int(start.data.flat[0])
        require(0 <= count <= min(old.shape[2], size - length), "seqlens_k does not fit the cache")
        joined = t.concat([t.slice_axis(old, 2, 0, count), new], 2)
        return t.pad_axis(joined, 2, 0, size - count - length)
    ahead = t.positions(size).reshape(size, 1) - start
    if length > 1:
        rows = t.broadcast_to(t.clamp(ahead, 0, length - 1), (batch, heads, size, 1))
        picked = t.gather_rows(new.reshape(-1, length, width), rows.reshape(-1, size))
        new = picked.reshape(batch, heads, size, width)
    old = t.pad_axis(old, 2, 0, size - old.shape[2])
    return t.where(ahead < 0, old, t.where(ahead < length, new, 0))


def _weights(scores: Tensor, sink: Tensor | None) -> Tensor:
    """Take the softmax. A sink is one more score for each head, which has no value to attend to."""
    if sink is None:
        return softmax(scores, -1)
    column = t.broadcast_to(t.cast(sink, np.float32).reshape(-1, 1, 1), (*scores.shape[:3], 1))
    return t.slice_axis(softmax(t.concat([scores, column], -1), -1), -1, 0, -1)
