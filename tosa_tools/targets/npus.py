"""What Vela compiles for each Ethos-U NPU, as measured with Vela 5.2."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from math import prod

from tosa_tools.spec.shapes import sizes_around
from tosa_tools.spec.types import DType, Shape

MAX_AXIS = 1 << 16  # Of one hardware operation. Vela splits most operators that have a longer one.
MAX_STRIDE = 3  # Beyond it, Vela refuses the operator or splits it into very many.
MAX_INT32_DEPTH = 1 << 14  # Behind two axes that an emulated TRANSPOSE exchanges.
BIAS_BITS = 40
FILTERS = ("CONV2D", "DEPTHWISE_CONV2D", "CONV3D", "TRANSPOSE_CONV2D")


def steps_taken(stride: Sequence[int], result: Shape) -> tuple[int, ...]:
    """The stride over height and width as Vela sees it: 1 where the result has one element."""
    return tuple(step if n > 1 else 1 for step, n in zip(stride[-2:], result[-3:-1], strict=True))


@dataclass(frozen=True, eq=False)
class Npu:
    """A default, or None, means that it takes whatever TOSA's integer profile allows."""

    name: str
    has_bool: bool = True
    # The data types that are left to an operator, where they are fewer than TOSA's.
    types: Mapping[str, tuple[DType, ...]] = field(default_factory=dict)
    constant_weights: tuple[str, ...] = ()  # These need constant weights and a constant bias.
    stores_int48: bool = True  # If not, such a sum goes straight into one RESCALE.
    bias_bits: int | None = None
    weight_sum: int | None = None  # Of the magnitudes, for one output channel.
    any_stride: bool = True
    deep_kernels: bool = True  # For CONV3D.
    padded_average: int | None = None  # The longest side of the kernel.
    argmax_length: int | None = None
    enlargements: tuple[int, ...] | None = None  # The only factors of RESIZE.
    any_axis: bool = True  # If not, Vela emulates reductions and movement by way of three axes.

    def takes(self, kind: str, dtype: DType) -> bool:
        if dtype is DType.BOOL and not self.has_bool:
            return False
        return dtype in self.types.get(kind, (dtype,))

    def averages(self, kernel: Sequence[int], pad: Sequence[int]) -> bool:
        return self.padded_average is None or not any(pad) or max(kernel) <= self.padded_average

    def spreads(self, shape: Shape, weights: Shape, stride: Sequence[int]) -> bool:
        """TRANSPOSE_CONV2D. The hardware spreads its input over both axes, or over neither."""
        if self.any_stride or tuple(stride) in ((1, 1), (2, 2)):
            return True
        still = 1 + list(stride).index(min(stride))
        return sorted(stride) == [1, 2] and shape[still] == weights[still] == 1

    def reverses(self, shape: Shape, axis: int) -> bool:
        is_reshaped_by_vela = len(shape) > 4 or (len(shape) == 4 and shape[0] > 1)
        return self.any_axis or axis < len(shape) - 1 or is_reshaped_by_vela

    def searches(self, shape: Shape, axis: int) -> bool:
        """ARGMAX, apart from the length of its axis."""
        return self.any_axis or (axis == len(shape) - 1 and prod(shape[:-3]) == 1)

    def sums(self, shape: Shape, axis: int) -> bool:
        """REDUCE_SUM. Vela transposes any other axis to the end."""
        if self.any_axis or axis == len(shape) - 1:
            return True
        return max(sizes_around(shape, axis)) <= MAX_AXIS

    def transposes(self, shape: Shape, perm: Sequence[int], dtype: DType) -> bool:
        moved = [axis for axis in perm if shape[axis] > 1]
        if self.any_axis or moved == sorted(moved):
            return True
        most_depth = MAX_INT32_DEPTH if dtype is DType.INT32 else MAX_AXIS
        return all(
            max(view) <= MAX_AXIS and depth <= most_depth for view, depth in _steps(shape, perm)
        )


# Three dimensions, and the one that lies behind the exchanged two (or 1).
_Step = tuple[Sequence[int], int]


def _steps(shape: Shape, perm: Sequence[int]) -> Iterator[_Step]:
    """Vela sorts the axes into place, one exchange at a time."""
    sizes, order = list(shape), list(range(len(shape)))
    for place, wanted in enumerate(perm):
        if (found := order.index(wanted)) != place:
            yield from _exchange(sizes, place, found)
            for each in (sizes, order):
                each[place], each[found] = each[found], each[place]


def _exchange(sizes: list[int], a: int, b: int) -> Iterator[_Step]:
    """Two axes that are not neighbours go to the two ends, and come back exchanged."""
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
        **dict.fromkeys(("REDUCE_MAX", "REDUCE_MIN"), (DType.INT8, DType.INT16)),
        **dict.fromkeys(("ARITHMETIC_RIGHT_SHIFT", "LOGICAL_LEFT_SHIFT"), (DType.INT32,)),
    },
    constant_weights=FILTERS,
    stores_int48=False,
    # Vela documents these two limits of the hardware, but compiles past them without a word.
    bias_bits=BIAS_BITS,
    weight_sum=127 << 16,
    any_stride=False,
    deep_kernels=False,
    padded_average=8,
    argmax_length=127,
    enlargements=(2, 4, 8),
    any_axis=False,
)
U85 = Npu("Ethos-U85", constant_weights=("TRANSPOSE_CONV2D",))
