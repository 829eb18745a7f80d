"""Dequantises weights that have one scale for each block along an axis."""

from tosa_tools.frontend import tensors as t
from tosa_tools.frontend.errors import require
from tosa_tools.frontend.tensors import Tensor


def scale_blocks(x: Tensor, scale: Tensor, zero: Tensor, axis: int, block_size: int) -> Tensor:
    """Return (x - zero) * scale for fp32 tensors. The last block may be short.

    A parameter has one element, or the rank of `x` with one entry for each block.
    """
    length = x.shape[axis]
    block_size = min(block_size, length)
    count = -(-length // block_size)

    def per_block(parameter: Tensor) -> Tensor:
        if parameter.size == 1:
            return parameter.reshape()
        fits = parameter.rank == x.rank and parameter.shape[axis] == count
        require(fits, f"a scale or zero point needs {count} entries along axis {axis}")
        return t.unsqueeze(parameter, axis + 1)

    padded = t.pad_axis(x, axis, 0, count * block_size - length)
    blocks = padded.reshape(*t.with_size(x.shape, axis, count, block_size))
    scaled = (blocks - per_block(zero)) * per_block(scale)
    return t.slice_axis(scaled.reshape(*padded.shape), axis, 0, length)
