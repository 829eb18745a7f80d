"""Lowers the operators that rearrange blocks or runs of elements, such as DepthToSpace."""

from collections.abc import Sequence
from math import prod

from tosa_tools.frontend import tensors as t
from tosa_tools.frontend.errors import require
from tosa_tools.frontend.lowerings.shape.indices import checked_index
from tosa_tools.frontend.registry import lowering
from tosa_tools.frontend.tensors import Tensor

# With constant lengths, up to this many rows are reversed one by one, which needs no GATHER.
_FEW_ROWS = 4


def _check_blocks(x: Tensor, blocksize: int, mode: str) -> None:
    require(x.rank == 4, "the input needs four axes")
    require(blocksize > 0, "blocksize must be positive")
    require(mode in ("DCR", "CRD"), f"mode cannot be '{mode}'")


@lowering("DepthToSpace")
def depth_to_space(x: Tensor, *, blocksize: int, mode: str = "DCR") -> Tensor:
    _check_blocks(x, blocksize, mode)
    (batch, channels, height, width), side = x.shape, blocksize
    depth = channels // side**2
    if mode == "DCR":
        moved = t.transpose(x.reshape(batch, side, side, depth, height, width), (0, 3, 4, 1, 5, 2))
    else:
        moved = t.transpose(x.reshape(batch, depth, side, side, height, width), (0, 1, 4, 2, 5, 3))
    return moved.reshape(batch, depth, height * side, width * side)


@lowering("SpaceToDepth")
def space_to_depth(x: Tensor, *, blocksize: int, mode: str = "DCR") -> Tensor:
    _check_blocks(x, blocksize, mode)
    (batch, channels, height, width), side = x.shape, blocksize
    blocks = x.reshape(batch, channels, height // side, side, width // side, side)
    moved = t.transpose(blocks, (0, 3, 5, 1, 2, 4) if mode == "DCR" else (0, 1, 3, 5, 2, 4))
    return moved.reshape(batch, channels * side**2, height // side, width // side)


@lowering("CenterCropPad")
def center_crop_pad(x: Tensor, shape: Tensor, *, axes: Sequence[int] | None = None) -> Tensor:
    named = [x.axis(axis) for axis in (range(x.rank) if axes is None else axes)]
    wanted = shape.integers("the shape")
    fits = len(wanted) == len(named) == len(set(named)) and min(wanted, default=0) >= 0
    require(fits, "the shape needs one size for each of some distinct axes")
    starts, sizes, amounts = [0] * x.rank, list(x.shape), [(0, 0)] * x.rank
    for axis, size in zip(named, wanted, strict=True):
        if (missing := size - x.shape[axis]) < 0:
            starts[axis], sizes[axis] = -missing // 2, size
        else:
            amounts[axis] = missing // 2, missing - missing // 2
    return t.pad(t.crop(x, starts, sizes), amounts)


@lowering("ReverseSequence")
def reverse_sequence(
    x: Tensor, lengths: Tensor, *, batch_axis: int = 1, time_axis: int = 0
) -> Tensor:
    require(x.rank >= 2 and {batch_axis, time_axis} == {0, 1}, "the two axes must be 0 and 1")
    batch, steps = x.shape[batch_axis], x.shape[time_axis]
    require(lengths.shape == (batch,), f"sequence_lens needs shape [{batch}]")
    if not x.size:
        return x
    lengths = checked_index(lengths, steps, f"sequence_lens must be 0 to {steps}")
    if lengths.data is not None:
        known = lengths.integers("sequence_lens")
        if len(set(known)) == 1:
            return _reverse_start(x, time_axis, known[0])
        if batch <= _FEW_ROWS:
            rows = zip(t.split(x, batch_axis, [1] * batch), known, strict=True)
            return t.concat([_reverse_start(row, time_axis, n) for row, n in rows], batch_axis)
    step = t.unsqueeze(t.positions(steps), batch_axis)
    mirrored = t.unsqueeze(lengths, time_axis) - (step + 1)
    source = t.where(mirrored >= 0, mirrored, step)
    if batch_axis == 0:
        return t.gather_rows(x.reshape(batch, steps, -1), source).reshape(*x.shape)
    flat = source * batch + t.positions(batch)
    return t.take(x.reshape(steps * batch, -1), flat, 0).reshape(*x.shape)


def _reverse_start(x: Tensor, axis: int, length: int) -> Tensor:
    start, rest = t.split(x, axis, [length, x.shape[axis] - length])
    return t.concat([t.reverse(start, axis), rest], axis)


@lowering("Col2Im", precise=True)
def col2im(
    x: Tensor,
    image_shape: Tensor,
    block_shape: Tensor,
    *,
    dilations: Sequence[int] = (),
    pads: Sequence[int] = (),
    strides: Sequence[int] = (),
) -> Tensor:
    image, block = image_shape.integers("image_shape"), block_shape.integers("block_shape")
    rank = len(image)
    dilations, strides = dilations or (1,) * rank, strides or (1,) * rank
    pads = pads or (0,) * 2 * rank
    fits = len(block) == len(dilations) == len(strides) == rank and len(pads) == 2 * rank
    require(fits, f"block_shape, dilations, pads and strides must describe {rank} axes")
    require(min(*image, *block, *dilations, *strides) > 0 <= min(pads), "a size is not positive")
    padded = [size + sum(pads[axis::rank]) for axis, size in enumerate(image)]
    counts = [
        (padded[i] - (block[i] - 1) * dilations[i] - 1) // strides[i] + 1 for i in range(rank)
    ]
    fits = x.rank == 3 and min(counts) > 0 and x.shape[2] == prod(counts)
    require(fits and x.shape[1] % prod(block) == 0, f"{list(x.shape)} does not hold such blocks")
    shape = (x.shape[0], x.shape[1] // prod(block), *image)
    if not x.size:
        return t.full(shape, 0, x.dtype)
    pairs = [1 + axis + side for axis in range(rank) for side in (0, rank)]
    x = t.transpose(x.reshape(-1, *block, *counts), [0, *pairs])
    for axis in range(rank):
        before = prod(shape[: 2 + axis])
        columns = x.reshape(before, block[axis], counts[axis], -1)
        line = _overlap_add(columns, dilations[axis], strides[axis])
        line = t.pad_axis(line, 1, 0, max(padded[axis] - line.shape[1], 0))
        x = t.slice_axis(line, 1, pads[axis], pads[axis] + image[axis])
    return x.reshape(*shape)


def _overlap_add(x: Tensor, dilation: int, stride: int) -> Tensor:
    """Sum overlapping blocks along one axis.

    The input is [N, offset in a block, block, C], and the result is [N, offset * dilation + block *
    stride, C].
    """
    batch, _, count, width = x.shape
    spread = t.pad_axis(t.unsqueeze(x, 2), 2, 0, dilation - 1).reshape(batch, -1, count, width)
    spread = t.pad_axis(spread, 1, 0, -spread.shape[1] % stride)
    layers = spread.shape[1] // stride
    rows = t.transpose(spread.reshape(batch, layers, stride, count, width), (0, 1, 3, 2, 4))
    if layers > 1:
        # Read back with rows one block shorter, each layer starts a block after the one before.
        flat = t.pad_axis(rows, 2, 0, layers).reshape(batch, -1, stride * width)
        skewed = t.slice_axis(flat, 1, 0, -layers).reshape(batch, layers, -1)
        rows = t.reduce("SUM", skewed, [1])
    return rows.reshape(batch, -1, width)
