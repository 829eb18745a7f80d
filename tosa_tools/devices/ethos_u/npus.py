"""Describes what Vela compiles for each Ethos-U NPU, as measured with Vela 5.2."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from math import prod

from tosa_tools.spec.shapes import sizes_around
from tosa_tools.spec.types import DType, Shape

MAX_AXIS = 1 << 16  # Per hardware operation. Vela splits most operators with a longer axis.
MAX_STRIDE = 3  # Beyond it, Vela refuses the operator or splits it into very many.
MAX_INT32_DEPTH = 1 << 14  # For the axis after the two that an emulated TRANSPOSE swaps.
MAX_MUL_SHIFT = 31  # Vela asks for double rounding, which differs from single beyond it.
MAX_PADDING = (127, 255, 127, 255)  # Top, bottom, left and right. Vela drops higher bits.
MAX_LOOKUPS = (1 << 16) - 1  # The indices in a batch, and the batches, of a GATHER or SCATTER.
BIAS_BITS = 40
BRICK = 16  # The fast format, NHCWB16, keeps this many channels together and pads to them.
FILTERS = ("CONV2D", "DEPTHWISE_CONV2D", "CONV3D", "TRANSPOSE_CONV2D")


def effective_stride(stride: Sequence[int], result: Shape) -> tuple[int, ...]:
    """Return the height and width strides as Vela sees them: 1 where the output has size 1."""
    return tuple(step if n > 1 else 1 for step, n in zip(stride[-2:], result[-3:-1], strict=True))


def crops_a_phase(stride: Sequence[int], out_pad: Sequence[int], result: Shape) -> bool:
    """Return whether a TRANSPOSE_CONV2D's cropping leaves less than one stride along an axis.

    Vela then makes an operation without input or output, which fails or gives wrong values.
    """
    axes = zip(stride, (out_pad[:2], out_pad[2:]), result[1:3], strict=True)
    return any(
        min(ends) < 0 and size - sum(max(end, 0) for end in ends) < step
        for step, ends, size in axes
    )


def is_padding_too_long(pad: Sequence[int]) -> bool:
    return any(amount > most for amount, most in zip(pad, MAX_PADDING, strict=True))


@dataclass(frozen=True, eq=False)
class Npu:
    """Holds one NPU's limits.

    A field at its default allows all that TOSA's integer profile does.
    """

    name: str
    has_bool: bool = True
    # The data types that an operator supports, where they are fewer than TOSA's.
    types: Mapping[str, tuple[DType, ...]] = field(default_factory=dict)
    constant_weights: tuple[str, ...] = ()  # These need constant weights and a constant bias.
    stores_int48: bool = True  # If not, such a sum goes straight into one RESCALE.
    bias_bits: int | None = None
    weight_sum: int | None = None  # The largest sum of |weights| for one output channel.
    any_stride: bool = True
    deep_kernels: bool = True  # Whether a CONV3D kernel may be deeper than 1.
    padded_average: int | None = None  # The largest kernel height or width of a padded AVG_POOL2D.
    argmax_length: int | None = None
    enlargements: tuple[int, ...] | None = None  # The only factors of RESIZE.
    any_axis: bool = True  # If not, Vela emulates reductions and movement by way of three axes.
    is_u85: bool = True  # If not, Vela lowers a RESCALE from or to INT32 to a MUL.
    int48_multiplier_bits: int = 31  # Of the scale that an INT48 sum can be given.
    int32_copy_depth: int | None = None  # The longest last axis of an INT32 copy.
    keeps_tables: bool = True  # If not, its small sizes need the tables' memory for their sums.
    truncates: bool = True  # If not, a narrowing CAST saturates, and a right shift always rounds.

    def saturates(self, source: DType, result: DType) -> bool:
        """Return whether a CAST between these types saturates, where TOSA wraps."""
        narrows = source.is_integer and result.is_integer and result.bits < source.bits
        return narrows and not self.truncates

    def takes(self, kind: str, dtype: DType) -> bool:
        if dtype is DType.BOOL and not self.has_bool:
            return False
        return dtype in self.types.get(kind, (dtype,))

    def takes_avg_pool(self, kernel: Sequence[int], pad: Sequence[int]) -> bool:
        """Return whether it supports an AVG_POOL2D with this kernel and padding."""
        if is_padding_too_long(pad):
            return False
        return self.padded_average is None or not any(pad) or max(kernel) <= self.padded_average

    def takes_transpose_conv(self, shape: Shape, weights: Shape, stride: Sequence[int]) -> bool:
        """Return whether it supports a TRANSPOSE_CONV2D with this stride.

        The hardware upsamples the input along both axes, or along neither.
        """
        if self.any_stride or tuple(stride) in ((1, 1), (2, 2)):
            return True
        still = 1 + list(stride).index(min(stride))
        return sorted(stride) == [1, 2] and shape[still] == weights[still] == 1

    def skips_outputs(self, weights: Shape, stride: Sequence[int]) -> bool:
        """Return whether Vela would fill a TRANSPOSE_CONV2D's result with the bias beforehand.

        It does that with a convolution as large as the result, which reads past the input.
        """
        axes = zip(stride, weights[1:3], strict=True)
        return self.any_stride and any(step > taps for step, taps in axes)

    def transpose_conv_padding(
        self, weights: Shape, stride: Sequence[int], out_pad: Sequence[int]
    ) -> list[int]:
        """Return the most padding in the convolutions that Vela makes of a TRANSPOSE_CONV2D."""
        phases = stride if self.any_stride else (1, 1)  # The U55 enlarges the input instead.
        return [
            -(-(weights[1 + at // 2] - 1 + amount) // phases[at // 2])
            for at, amount in enumerate(out_pad)
        ]

    def takes_reverse(self, shape: Shape, axis: int) -> bool:
        is_reshaped_by_vela = len(shape) > 4 or (len(shape) == 4 and shape[0] > 1)
        return self.any_axis or axis < len(shape) - 1 or is_reshaped_by_vela

    def takes_argmax(self, shape: Shape, axis: int) -> bool:
        """Return whether it supports ARGMAX along this axis, leaving aside the axis's length."""
        return self.any_axis or (axis == len(shape) - 1 and prod(shape[:-3]) == 1)

    def takes_argmax_rows(self, count: int) -> bool:
        """Return whether one ARGMAX may give this many indices. Vela's emulation pools them."""
        return self.argmax_length is None or count <= MAX_AXIS

    def takes_reduce_sum(self, shape: Shape, axis: int) -> bool:
        """Return whether it supports REDUCE_SUM along this axis.

        Vela transposes any axis other than the last to the end.
        """
        if self.any_axis or axis == len(shape) - 1:
            return True
        return max(sizes_around(shape, axis)) <= MAX_AXIS

    def takes_transpose(self, shape: Shape, perm: Sequence[int], dtype: DType) -> bool:
        moved = [axis for axis in perm if shape[axis] > 1]
        if self.any_axis or moved == sorted(moved):
            return True
        most_depth = MAX_INT32_DEPTH if dtype is DType.INT32 else MAX_AXIS
        return all(
            max(view) <= MAX_AXIS and depth <= most_depth
            for view, depth in _hardware_transposes(shape, perm)
        )


# One hardware transpose: its three dimensions, and the size that follows the swapped two (or 1).
_HardwareTranspose = tuple[Sequence[int], int]


def _hardware_transposes(shape: Shape, perm: Sequence[int]) -> Iterator[_HardwareTranspose]:
    """Yield the hardware transposes that Vela emulates a TRANSPOSE with.

    Vela sorts the axes into place, one swap at a time.
    """
    sizes, order = list(shape), list(range(len(shape)))
    for place, wanted in enumerate(perm):
        if (found := order.index(wanted)) != place:
            yield from _exchange(sizes, place, found)
            for each in (sizes, order):
                each[place], each[found] = each[found], each[place]


def _exchange(sizes: list[int], a: int, b: int) -> Iterator[_HardwareTranspose]:
    """Yield the hardware transposes that swap axes `a` and `b`.

    Two axes that are not neighbours move to the two ends, and come back swapped.
    """
    last = len(sizes) - 1
    if a >= last - 2 and prod(sizes[:-3]) == 1:
        yield sizes[-3:], sizes[-1] if b < last else 1 if b == a + 1 else sizes[-2]
    elif b == 1:
        yield (*sizes[:2], prod(sizes[2:])), prod(sizes[2:])
    elif a == last - 1:
        yield (prod(sizes[:-2]), *sizes[-2:]), 1
    elif a > 0:
        before, after = sizes[:a], sizes[a + 1 :]
        yield (prod(before), sizes[a], prod(after)), prod(after)
        yield from _exchange([sizes[a], *before, *after], 0, b)
        rest = prod(after) // sizes[b] * sizes[a]
        yield (sizes[b], prod(before), rest), rest
    elif b < last:
        before, after = sizes[:b], sizes[b + 1 :]
        yield (prod(before), sizes[b], prod(after)), 1
        yield from _exchange([*before, *after, sizes[b]], 0, last)
        yield (prod(before) // sizes[0] * sizes[b], prod(after), sizes[0]), 1
    else:
        yield (sizes[0], prod(sizes[1:-1]), sizes[-1]), prod(sizes[1:-1])


_NOT_ON_U55 = (
    *("INTDIV", "BITWISE_AND", "BITWISE_OR", "BITWISE_XOR", "BITWISE_NOT", "LOGICAL_RIGHT_SHIFT"),
    *("EQUAL", "GREATER", "GREATER_EQUAL", "SELECT", "GATHER", "SCATTER"),
)
U55 = Npu(
    "Ethos-U55",
    has_bool=False,
    types={
        **dict.fromkeys(_NOT_ON_U55, ()),
        **dict.fromkeys(("ARGMAX", "MATMUL", "CONV3D", "TRANSPOSE_CONV2D"), (DType.INT8,)),
        **dict.fromkeys(("REDUCE_MAX", "REDUCE_MIN", "REVERSE"), (DType.INT8, DType.INT16)),
        **dict.fromkeys(("ARITHMETIC_RIGHT_SHIFT", "LOGICAL_LEFT_SHIFT"), (DType.INT32,)),
    },
    constant_weights=FILTERS,
    stores_int48=False,
    # Vela documents these two limits of the hardware, but compiles past them without a warning.
    bias_bits=BIAS_BITS,
    weight_sum=127 << 16,
    any_stride=False,
    deep_kernels=False,
    padded_average=8,
    argmax_length=127,
    enlargements=(2, 4, 8),
    any_axis=False,
    is_u85=False,
    int32_copy_depth=MAX_AXIS // 2,
    keeps_tables=False,
    truncates=False,
)
U65 = replace(U55, name="Ethos-U65", keeps_tables=True)  # It has the same operators.
U85 = Npu("Ethos-U85", constant_weights=("CONV3D", "TRANSPOSE_CONV2D"), int48_multiplier_bits=15)
