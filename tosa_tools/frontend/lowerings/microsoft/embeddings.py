"""Lowers onnxruntime's EmbedLayerNormalization and RotaryEmbedding."""

import numpy as np

from tosa_tools.frontend import tensors as t
from tosa_tools.frontend.errors import Malformed, Unsupported, require
from tosa_tools.frontend.lowerings.nn.normalization import layer_normalization
from tosa_tools.frontend.lowerings.quantized.quantization import dequantize
from tosa_tools.frontend.lowerings.shape.indices import checked_index
from tosa_tools.frontend.node import Node
from tosa_tools.frontend.registry import MICROSOFT, lowering
from tosa_tools.frontend.tensors import Tensor


@lowering("EmbedLayerNormalization", domain=MICROSOFT)
def embed_layer_normalization(
    node: Node,
    ids: Tensor,
    segment_ids: Tensor | None,
    words: Tensor,
    places: Tensor,
    segments: Tensor | None,
    gamma: Tensor,
    beta: Tensor,
    mask: Tensor | None = None,
    position_ids: Tensor | None = None,
    *,
    epsilon: float = 1e-12,
    mask_index_type: int = 1,
) -> tuple[Tensor, Tensor, Tensor]:
    require(ids.rank == 2, "input_ids must have rank 2")
    require((segment_ids is None) == (segments is None), "segment_ids need segment_embedding")
    positions = t.positions(ids.shape[1]) if position_ids is None else position_ids
    total = _rows(words, ids) + _rows(places, positions)
    if segments is not None and segment_ids is not None:
        total += _rows(segments, segment_ids)
    y, _, _ = layer_normalization(node, total, gamma, beta, epsilon=epsilon)
    lengths = t.full(ids.shape[:1], 0, np.int32)
    if mask is not None:
        lengths = t.reduce("SUM", t.cast(t.equal(mask, 1), np.int32), [1]).reshape(ids.shape[0])
    return t.cast(y, words.dtype), lengths, t.cast(total, words.dtype)


@lowering("QEmbedLayerNormalization", domain=MICROSOFT)
def quantized_embed_layer_normalization(
    node: Node,
    ids: Tensor,
    segment_ids: Tensor | None,
    *rest: Tensor | None,
    epsilon: float = 1e-12,
) -> tuple[Tensor, Tensor, Tensor]:
    """Lower the form whose three tables, gamma and beta each have a scale and a zero point."""
    require(len(rest) == 16, "it needs 18 inputs")
    words, places, segments, gamma, beta = (
        None if codes is None or scale is None else dequantize(codes, scale, zero)
        for codes, scale, zero in zip(rest[:5], rest[6:11], rest[11:], strict=True)
    )
    if words is None or places is None or gamma is None or beta is None:
        raise Malformed("a table or its scale is missing")
    tables = words, places, segments, gamma, beta
    return embed_layer_normalization(node, ids, segment_ids, *tables, rest[5], epsilon=epsilon)


def _rows(table: Tensor, indices: Tensor) -> Tensor:
    """Look up rows of a table, and return them as fp32."""
    require(table.rank == 2, "a table must have rank 2")
    count = table.shape[0]
    indices = checked_index(indices, count - 1, f"an index is outside a table of {count} rows")
    return t.cast(t.take_weights(table, indices, 0), np.float32)


def rotate(x: Tensor, positions: Tensor, cos: Tensor, sin: Tensor, interleaved: int) -> Tensor:
    """Rotate pairs of the first features of `x`, by the angles that the caches hold.

    `positions` broadcasts against all axes of `x` but the last.
    """
    require(cos.shape == sin.shape and cos.rank == 2, "the caches must be matrices of one shape")
    half = cos.shape[1]
    require(2 * half <= x.shape[-1], f"the caches are too wide for heads of size {x.shape[-1]}")
    cos, sin = _rows(cos, positions), _rows(sin, positions)
    turned, kept = t.split(t.cast(x, np.float32), -1, [2 * half, x.shape[-1] - 2 * half])
    axis = -1 if interleaved else -2
    pairs = turned.reshape(*x.shape[:-1], *((half, 2) if interleaved else (2, half)))
    real, imaginary = t.pick(pairs, axis, 0), t.pick(pairs, axis, 1)
    rotated = t.stack([real * cos - imaginary * sin, real * sin + imaginary * cos], axis)
    return t.cast(t.concat([rotated.reshape(*turned.shape), kept], -1), x.dtype)


@lowering(
    "RotaryEmbedding",
    domain=MICROSOFT,
    note="Not `is_packed_batching`, or a `scale`. The caches need a column for each rotated pair.",
)
def rotary_embedding(
    x: Tensor,
    position_ids: Tensor,
    cos: Tensor,
    sin: Tensor,
    *,
    interleaved: int = 0,
    num_heads: int = 0,
    rotary_embedding_dim: int = 0,
    is_packed_batching: int = 0,
    scale: float = 1.0,
) -> Tensor:
    require(x.rank in (3, 4) and cos.rank == 2, "the input needs rank 3 or 4, and a cache rank 2")
    require(num_heads or not rotary_embedding_dim, "rotary_embedding_dim needs num_heads")
    if is_packed_batching:
        raise Unsupported("is_packed_batching is not supported")
    if scale != 1:
        raise Unsupported("onnxruntime does not say what a scale other than 1 means")
    batch, length = x.shape[0], x.shape[-2]
    head_size = x.shape[-1] // num_heads if rotary_embedding_dim else 2 * cos.shape[1]
    heads = x if x.rank == 4 else x.reshape(batch, length, -1, head_size)
    half = (rotary_embedding_dim or heads.shape[-1]) // 2
    require(half <= cos.shape[1], f"the caches need {half} columns")
    if half < cos.shape[1]:
        raise Unsupported(
            f"it rotates {half} pairs with caches of {cos.shape[1]} columns, where onnxruntime "
            "reads the angles of other positions, against its own documents",
            f"export the caches with {half} columns",
        )
    if position_ids.rank < 2 and position_ids.size == 1:  # Then it is the first position.
        position_ids = position_ids.reshape(1, 1) + t.cast(t.positions(length), position_ids.dtype)
    else:
        require(position_ids.shape == (batch, length), f"position_ids need shape {[batch, length]}")
    positions = t.unsqueeze(position_ids, 1 if x.rank == 4 else 2)
    return rotate(heads, positions, cos, sin, interleaved).reshape(*x.shape)
