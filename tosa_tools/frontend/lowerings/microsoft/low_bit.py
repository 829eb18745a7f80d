"""Lowers onnxruntime's operators on weights of 2 to 8 bits, which stay packed in the file."""

from collections.abc import Sequence
from functools import partial

import ml_dtypes
import numpy as np

from tosa_tools.frontend import tensors as t
from tosa_tools.frontend.errors import Unsupported, require
from tosa_tools.frontend.lowerings.quantized.blocks import scale_blocks
from tosa_tools.frontend.lowerings.shape.indices import wrap_index
from tosa_tools.frontend.registry import MICROSOFT, lowering
from tosa_tools.frontend.tensors import Tensor
from tosa_tools.frontend.tensors.weights import Load, look_up
from tosa_tools.spec.types import Array, is_float

_microsoft = partial(lowering, domain=MICROSOFT)
_CONSTANT = "The weights and their parameters must be constants."

_CODE_TYPES = {2: ml_dtypes.uint2, 4: ml_dtypes.uint4, 8: np.uint8}
# What bitsandbytes' 4-bit codes stand for, by `quant_type`: FP4, and the normal quantiles of NF4.
_FP4_SIZES = np.array([0, 0.0625, 8, 12, 4, 6, 2, 3]) / 12
_CODE_BOOKS = {
    0: np.concatenate([_FP4_SIZES, -_FP4_SIZES]),
    1: np.concatenate(
        [
            [-1, -0.6961928, -0.52507305, -0.39491749, -0.28444138, -0.18477343, -0.091050036, 0],
            [0.0795803, 0.1609302, 0.2461123, 0.33791524, 0.44070983, 0.562617, 0.72295684, 1],
        ]
    ),
}


def _codes(packed: Array, bits: int) -> Array:
    """Split each byte of the last axis into codes, lowest bits first."""
    require(packed.dtype == np.uint8, f"packed weights must be uint8, not {packed.dtype}")
    if bits not in _CODE_TYPES:
        raise Unsupported(f"bits must be 2, 4 or 8, not {bits}")
    fields = (packed[..., None] >> np.arange(0, 8, bits, dtype=np.uint8)) & ((1 << bits) - 1)
    return np.asarray(fields.reshape(*packed.shape[:-1], -1).view(_CODE_TYPES[bits]))


def _sized(x: Tensor, what: str, shape: Sequence[int]) -> Array:
    """Return a constant in this shape. Older files store it flat."""
    require(x.size == np.prod(shape), f"{what} has shape {list(x.shape)}, not {list(shape)}")
    return x.known(what).reshape(shape)


def _product(a: Tensor, weights: Tensor, bias: Tensor | None = None) -> Tensor:
    wide = t.cast(a, np.float32)
    y = wide @ (weights if a.data is not None else t.widened(weights))
    return t.cast(y if bias is None else y + t.cast(bias, np.float32), a.dtype)


@_microsoft(
    "MatMulNBits",
    note=f"{_CONSTANT} Computed in fp32, which meets every `accuracy_level`. "
    "Not `weight_prepacked`, or `g_idx` with packed zero points.",
)
def matmul_n_bits(
    a: Tensor,
    b: Tensor,
    scales: Tensor,
    zero_points: Tensor | None = None,
    g_idx: Tensor | None = None,
    bias: Tensor | None = None,
    *,
    K: int,
    N: int,
    block_size: int,
    bits: int = 4,
    accuracy_level: int = 0,
    weight_prepacked: int = 0,
) -> Tensor:
    require(
        min(K, N) > 0 and block_size >= 16, "K and N must be positive, and block_size 16 or more"
    )
    require(0 <= accuracy_level <= 4, "accuracy_level must be from 0 to 4")
    require(a.shape[-1:] == (K,), f"A of shape {list(a.shape)} must end in K, which is {K}")
    if weight_prepacked:
        raise Unsupported("weight_prepacked is a layout for CUDA")
    if not b.size:  # It stands for a projection that is left out.
        zeros = t.full((*a.shape[:-1], N), 0, a.dtype)
        return zeros if bias is None else zeros + bias
    blocks = -(-K // block_size)
    codes = _codes(_sized(b, "B", (N, blocks * block_size * bits // 8)), bits)[:, :K]
    scale = _sized(scales, "scales", (N, blocks))
    if zero_points is None:
        zero = np.array(1 << (bits - 1), np.float32)
    elif zero_points.is_float:
        zero = _sized(zero_points, "zero_points", (N, blocks))
    else:
        packed = _sized(zero_points, "zero_points", (N, -(-blocks * bits // 8)))
        zero = _codes(packed, bits)[:, :blocks]
    groups = None if g_idx is None else g_idx.known("g_idx").ravel()[:K]
    if groups is not None:
        fits = len(groups) == K and ((groups >= 0) & (groups < blocks)).all()
        require(fits, f"g_idx must give each of {K} rows one of {blocks} blocks")
        if not is_float(zero.dtype) and (zero.astype(int) != 1 << (bits - 1)).any():
            raise Unsupported(
                "with g_idx, onnxruntime ignores the packed zero points that it documents"
            )

    def formula(load: Load) -> Tensor:
        whole, step, point = (load(t.constant(x.T)) for x in (codes, scale, zero))
        if groups is None:
            return scale_blocks(whole, step, point, 0, block_size)
        return (whole - (t.take(point, groups, 0) if point.rank else point)) * t.take(
            step, groups, 0
        )

    return _product(a, t.stored(np.float32, (K, N), formula, is_blocked=True), bias)


@_microsoft("MatMulBnb4", note=f"{_CONSTANT} Not `transB=0`.")
def matmul_bnb4(
    a: Tensor,
    b: Tensor,
    absmax: Tensor,
    *,
    K: int,
    N: int,
    block_size: int,
    quant_type: int,
    transB: int = 1,
    training_mode: int = 0,
) -> Tensor:
    require(
        min(K, N) > 0 and block_size >= 16, "K and N must be positive, and block_size 16 or more"
    )
    require(quant_type in _CODE_BOOKS, "quant_type must be 0 for FP4, or 1 for NF4")
    if not transB:
        raise Unsupported("with transB=0, onnxruntime does not compute what it documents")
    pairs = _codes(_sized(b, "B", (-(-N * K // 2), 1)), 4)
    codes = t.constant(pairs[:, ::-1].reshape(-1)[: N * K])  # Here the high bits come first.
    scale = t.constant(_sized(absmax, "absmax", (-(-N * K // block_size),)))

    def formula(load: Load) -> Tensor:
        values = look_up(_CODE_BOOKS[quant_type].astype(np.float32), load(codes))
        weights = scale_blocks(values, load(scale), t.constant(0, np.float32), 0, block_size)
        return t.transpose(weights.reshape(N, K), (1, 0))

    return _product(a, t.stored(np.float32, (K, N), formula, is_blocked=True))


@_microsoft("GatherBlockQuantized", note=_CONSTANT)
def gather_block_quantized(
    data: Tensor,
    indices: Tensor,
    scales: Tensor,
    zero_points: Tensor | None = None,
    *,
    bits: int = 4,
    block_size: int = 128,
    gather_axis: int = 0,
    quantize_axis: int = 1,
) -> Tensor:
    axis, along = data.axis(gather_axis), data.axis(quantize_axis)
    require(scales.rank == data.rank, f"scales need rank {data.rank}, as the data has")
    require(block_size > 0 or (data.is_float and not block_size), "block_size must be positive")
    codes, zero = data, zero_points
    if data.dtype == np.uint8:
        codes = t.constant(_codes(data.known("data"), bits))
        if zero_points is None:
            zero = t.constant(1 << (bits - 1), np.float32)
        else:
            zero = t.constant(
                _codes(zero_points.known("zero_points"), bits)[..., : scales.shape[-1]]
            )
    require(
        zero_points is None or zero is None or zero.shape == scales.shape,
        "the zero points must match the scales",
    )
    offset = t.constant(0, np.float32) if zero is None else zero
    for part in (codes, scales, offset):
        part.known("the table")

    def formula(load: Load) -> Tensor:
        size = block_size or codes.shape[along]
        return t.cast(
            scale_blocks(load(codes), load(scales), load(offset), along, size), scales.dtype
        )

    table = t.stored(scales.dtype, codes.shape, formula, is_blocked=True, by_rows=along > 0)
    size = codes.shape[axis]
    rows = t.take_weights(table, wrap_index(indices, size), axis)
    inside = (indices >= -size) & (indices < size)  # onnxruntime gives zeros for the others.
    return t.where(inside.reshape(*indices.shape, *(1,) * (codes.rank - axis - 1)), rows, 0)
