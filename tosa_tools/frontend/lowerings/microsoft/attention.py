"""Lowers the Attention and MultiHeadAttention that onnxruntime's transformer optimiser writes."""

import math
from collections.abc import Sequence

import numpy as np

from tosa_tools.frontend import tensors as t
from tosa_tools.frontend.errors import Unsupported, require
from tosa_tools.frontend.lowerings.nn.attention import grouped_product, join_heads, split_heads
from tosa_tools.frontend.lowerings.nn.softmax import softmax
from tosa_tools.frontend.lowerings.quantized.integer_products import matmul_integer_to_float
from tosa_tools.frontend.registry import MICROSOFT, lowering
from tosa_tools.frontend.tensors import Tensor

_SHARED_BUFFER = "a cache that shares its buffer with the past is not supported"
_LARGEST_STORED_MASK = 1 << 16
_NOTE = "Not `do_rotary`, `past_present_share_buffer` or a mask of rank 4."


def scaled_scores(q: Tensor, k: Tensor, scale: float) -> Tensor:
    """Return each query's product with each key. A scale of 0 stands for the default."""
    return grouped_product(q * (scale or q.shape[3] ** -0.5), t.transpose(k, (0, 1, 3, 2)))


def for_each_key(positions: Tensor, keys: int) -> Tensor:
    """Repeat a long column of constant positions at run time, so no large mask enters the file."""
    if positions.data is None or positions.size * keys <= _LARGEST_STORED_MASK:
        return positions
    return t.tile_at_run_time(
        positions, t.with_size((1,) * positions.rank, positions.rank - 1, keys)
    )


def _kept_keys(mask: Tensor, batch: int, queries: int, keys: int) -> Tensor:
    """Turn any of onnxruntime's forms of a mask into a bool tensor of rank 4."""
    if mask.shape in ((batch,), (2 * batch,)):  # The ends, and perhaps then the starts.
        bounds, key = mask.reshape(-1, batch, 1, 1, 1), t.positions(keys)
        kept = key < t.pick(bounds, 0, 0)
        return kept & (key >= t.pick(bounds, 0, 1)) if mask.size > batch else kept
    if mask.shape not in ((batch, keys), (batch, queries, keys)):
        raise Unsupported(f"a mask of shape {list(mask.shape)} is not supported")
    return (mask > 0).reshape(batch, 1, -1, keys)


def _attend(
    heads: Sequence[Tensor],
    mask: Tensor | None,
    bias: Tensor | None,
    *,
    scale: float,
    fill: float,
    past_length: int | None,
) -> tuple[Tensor, Tensor]:
    """Return the result and the masked scores. `past_length` is set if the attention is causal."""
    q, k, v = heads
    scores = scaled_scores(q, k, scale)
    shape = batch, _, queries, keys = scores.shape
    if bias is not None:
        scores += bias
        require(scores.shape == shape, f"attention_bias does not broadcast to {list(shape)}")
    masking = t.constant(0, np.float32)
    if mask is not None:
        masking = t.where(_kept_keys(mask, batch, queries, keys), masking, fill)
    if past_length is not None and queries > 1:
        own = for_each_key(t.positions(queries).reshape(-1, 1) + past_length, keys)
        masking = t.where(t.positions(keys) <= own, masking, -math.inf)
    scores += masking
    return join_heads(grouped_product(softmax(scores, -1), v)), scores


@lowering(
    "Attention",
    domain=MICROSOFT,
    precise=True,
    note=_NOTE,
)
def attention(
    x: Tensor,
    weights: Tensor,
    bias: Tensor | None = None,
    mask: Tensor | None = None,
    past: Tensor | None = None,
    attention_bias: Tensor | None = None,
    past_sequence_length: Tensor | None = None,
    *,
    num_heads: int,
    qkv_hidden_sizes: Sequence[int] = (),
    unidirectional: int = 0,
    scale: float = 0.0,
    mask_filter_value: float = -10000.0,
    do_rotary: int = 0,
    rotary_embedding_dim: int = 0,
    past_present_share_buffer: int = 0,
) -> tuple[Tensor, Tensor | None]:
    _refuse_rotary_or_sharing(do_rotary, past_present_share_buffer)
    require(x.rank == 3 and weights.rank == 2, "the input needs rank 3, and the weights rank 2")
    sizes = qkv_hidden_sizes or [weights.shape[1] // 3] * 3
    fits = len(sizes) == 3 and sum(sizes) == weights.shape[1] and min(sizes) > 0
    require(fits, "the weights must hold the columns of Q, K and V")
    biases = t.split(t.full((sum(sizes),), 0, x.dtype) if bias is None else bias, 0, sizes)
    # Three products, so that the quantiser can give Q, K and V a scale each.
    parts = zip(t.split(weights, 1, sizes), biases, strict=True)
    heads = [split_heads(x @ part + shift, num_heads) for part, shift in parts]
    settings = {"scale": scale, "fill": mask_filter_value}
    return _self_attention(heads, mask, past, attention_bias, unidirectional, **settings)


@lowering("QAttention", domain=MICROSOFT, note=_NOTE)
def quantized_attention(
    x: Tensor,
    weights: Tensor,
    bias: Tensor,
    x_scale: Tensor,
    weight_scale: Tensor,
    mask: Tensor | None = None,
    x_zero: Tensor | None = None,
    weight_zero: Tensor | None = None,
    past: Tensor | None = None,
    *,
    num_heads: int,
    unidirectional: int = 0,
    scale: float = 0.0,
    mask_filter_value: float = -10000.0,
    do_rotary: int = 0,
    past_present_share_buffer: int = 0,
) -> list[Tensor | None]:
    _refuse_rotary_or_sharing(do_rotary, past_present_share_buffer)
    require(x.rank == 3 and weights.rank == 2, "the input needs rank 3, and the weights rank 2")
    joined = matmul_integer_to_float(x, weights, x_scale, weight_scale, x_zero, weight_zero, bias)
    heads = t.split(split_heads(t.cast(joined, np.float32), 3 * num_heads), 1, [num_heads] * 3)
    past = None if past is None else t.cast(past, np.float32)
    results = _self_attention(
        heads, mask, past, None, unidirectional, scale=scale, fill=mask_filter_value
    )
    return [None if y is None else t.cast(y, bias.dtype) for y in results]


def _refuse_rotary_or_sharing(do_rotary: int, shares_buffer: int) -> None:
    if do_rotary or shares_buffer:
        raise Unsupported("do_rotary is not supported" if do_rotary else _SHARED_BUFFER)


def _self_attention(
    heads: Sequence[Tensor],
    mask: Tensor | None,
    past: Tensor | None,
    bias: Tensor | None,
    is_causal: int,
    *,
    scale: float,
    fill: float,
) -> tuple[Tensor, Tensor | None]:
    """Return the result, and the cache that holds both keys and values."""
    q, k, v = heads
    if past is not None:
        require(past.rank == 5 and past.shape[0] == 2, "past must hold the keys and the values")
        k, v = (t.concat([t.pick(past, 0, index), new], 2) for index, new in enumerate((k, v)))
    if mask is not None and mask.rank == 2 and mask.shape[1] == 1:
        mask = None  # It hides all keys or none, which is the same to a softmax.
    past_length = k.shape[2] - q.shape[2] if is_causal else None
    y, _ = _attend((q, k, v), mask, bias, scale=scale, fill=fill, past_length=past_length)
    return y, t.stack([k, v], 0) if k.shape == v.shape else None


def _unpack(query: Tensor, key: Tensor | None, value: Tensor | None) -> list[Tensor]:
    """Split Q, K and V where one input of rank 5 holds several of them."""
    given = [x for x in (query, key, value) if x is not None]
    if given[-1].rank == 5:
        packed = given.pop()
        given += [
            t.pick(packed, 3, i).reshape(*packed.shape[:2], -1) for i in range(packed.shape[3])
        ]
    require(len(given) == 3 and given[0].rank == 3, "it needs a query, a key and a value")
    return given


@lowering(
    "MultiHeadAttention",
    domain=MICROSOFT,
    precise=True,
    note="Not `past_sequence_length` or `cache_indirection`, which go with a shared buffer. "
    "With `unidirectional`, several queries cannot have more new keys than there are queries.",
)
def multi_head_attention(
    query: Tensor,
    key: Tensor | None = None,
    value: Tensor | None = None,
    bias: Tensor | None = None,
    mask: Tensor | None = None,
    attention_bias: Tensor | None = None,
    past_key: Tensor | None = None,
    past_value: Tensor | None = None,
    past_sequence_length: Tensor | None = None,
    cache_indirection: Tensor | None = None,
    *,
    num_heads: int,
    unidirectional: int = 0,
    scale: float = 0.0,
    mask_filter_value: float = -10000.0,
) -> tuple[Tensor, Tensor | None, Tensor | None, Tensor]:
    if past_sequence_length is not None or cache_indirection is not None:
        raise Unsupported(_SHARED_BUFFER)
    require((past_key is None) == (past_value is None), "past_key and past_value go together")
    given = _unpack(query, key, value)
    is_cached = given[1].rank == 4  # Then K and V are split into heads, and have their bias.
    if bias is not None:
        width = given[0].shape[2]
        shifts = t.split(bias, 0, [width, width, bias.size - 2 * width])
        given = [x if x.rank == 4 else x + shift for x, shift in zip(given, shifts, strict=True)]
    q, k, v = (x if x.rank == 4 else split_heads(x, num_heads) for x in given)
    if unidirectional and 1 < q.shape[2] < k.shape[2]:
        raise Unsupported(
            f"it is unidirectional with {q.shape[2]} queries and {k.shape[2]} new keys, where "
            "onnxruntime lets the last query see every key, against its own documents",
            "give the earlier keys as past_key, or the mask as attention_bias",
        )
    past_length = 0
    if past_key is not None and past_value is not None:
        require(not is_cached, "a key of rank 4 cannot go with past_key")
        k, v, past_length = (
            t.concat([past_key, k], 2),
            t.concat([past_value, v], 2),
            past_key.shape[2],
        )
    y, scores = _attend(
        (q, k, v),
        mask,
        attention_bias,
        scale=scale,
        fill=mask_filter_value,
        past_length=past_length if unidirectional else None,
    )
    return (y, None, None, scores) if is_cached else (y, k, v, scores)
