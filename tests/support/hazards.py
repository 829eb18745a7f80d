"""The smallest graph for each kind of fault of Vela."""

from collections.abc import Callable
from typing import NamedTuple

from tests.support.integer_graphs import I8, I16, I32
from tosa_tools.ir.builder import constant, filled, zero
from tosa_tools.spec.types import DType

U55, U85, ALL = ("ethos-u55", "ethos-u65"), ("ethos-u85",), ("ethos-u55", "ethos-u65", "ethos-u85")


class Case(NamedTuple):
    targets: tuple[str, ...]
    words: str  # Part of the validator's message.
    flags: tuple[str, ...]  # Of Vela, if the fault needs them.
    make: Callable


CASES: dict[str, Case] = {}


def case(targets, words, *flags):
    return lambda make: CASES.setdefault(make.__name__, Case(targets, words, flags, make))


def unsigned(g, x):
    return g.scaled(x, x.dtype, 1, (0, 1 << (x.dtype.bits - 1)), output_unsigned=True)


CLAMPS = "clamps the result to the input's type"


@case(U85, CLAMPS)
def pool_then_widen(g):
    return g.scaled(g.reshape(g.pooled(g.input(I8, 1, 4, 4, 8)), (9, 8)), I16, 128)


@case(ALL, CLAMPS)
def rescale_then_unsigned(g):
    return unsigned(g, g.scaled(g.convolved(g.input(I8, 1, 4, 4, 8)), I8, 0.003))


@case(U85, CLAMPS)
def select_then_unsigned(g):
    inputs = g.input(DType.BOOL, 4, 8), g.input(I8, 4, 8), g.input(I8, 4, 8)
    return unsigned(g, g.emit("SELECT", *inputs))


@case(ALL, "no longer saturates")
def saturate_then_move(g):
    return g.scaled(g.scaled(g.input(I16, 4, 8), I8, 0.01), I8, 1, (0, 50))


@case(ALL, "no longer saturates")
def saturate_then_widen_and_clamp(g):
    return g.clamp(g.scaled(g.scaled(g.input(I16, 4, 8), I8, 0.01), I16), -999, 999)


@case(ALL, "does not saturate")
def saturate_then_widen_and_add(g):
    x = g.scaled(g.scaled(g.input(I32, 4, 8), I16), I32)
    return g.emit("ADD", x, filled(5, I32, 2))


@case(U85, "does not saturate")
def widen_then_saturate(g):
    return g.scaled(g.cast(g.input(I16, 4, 8), I32), I8)


@case(U55, "drops this CLAMP")
def widen_then_saturate_and_clamp(g):
    return g.clamp(g.scaled(g.cast(g.input(I16, 4, 8), I32), I8), 0, 1)


@case(U85, "no longer wraps")
def wrap_then_rescale(g):
    return g.scaled(g.cast(g.input(I32, 4, 8), I8), I8, 0.5)


@case(ALL, "has other channels")
def channels_of_a_reshape(g):
    sums = g.reshape(g.convolved(g.input(I8, 1, 4, 4, 8)), (2, 4))
    return g.rescale(sums, I8, [1 << 30] * 4, [38, 39, 40, 41])


@case(U85, "which cannot apply it")
def long_multiplier_for_int48(g):
    return g.scaled(g.scaled(g.convolved(g.input(I16, 1, 4, 4, 8)), I32), I16, 0.003)


@case(U55, "cannot apply it")
def minimum_then_widen(g):
    return g.scaled(g.emit("REDUCE_MIN", g.input(I8, 3, 4, 8), axis=1), I16)


@case(U55, "cannot apply it")
def uint16_to_int32(g):
    return g.cast(g.scaled(g.input(I16, 4, 8), I16, 1, (32768, 0), input_unsigned=True), I32)


@case(U55, "cannot apply it")
def long_mean(g):
    x = g.scaled(g.input(I8, 2, 65537), I32, 1, (5, 0))
    return g.scaled(g.emit("REDUCE_SUM", x, axis=1), I8, 0.001)


@case(U55, "factors 3 and 5")
def unequal_whole_factors(g):
    terms = (g.scaled(g.input(I8, 4, 8), I32, factor) for factor in (3, 5))
    return g.scaled(g.emit("ADD", *terms), I8, 0.1)


@case(U55, "it reads a SLICE")
def slice_then_rescale(g):
    return g.scaled(g.sliced(g.input(I32, 4, 24), (0, 8), (4, 8)), I8, 0.001)


@case(U55, "it reads a SLICE")
def slice_then_enlarge(g):
    return g.scaled(g.sliced(g.input(I32, 4, 24), (0, 8), (4, 8)), I32, 3.7)


@case(U55, "SLICEs read it")
def rescale_then_slices(g):
    x = g.scaled(g.input(I32, 4, 24), I32, 0.3)
    return g.emit("ADD", *(g.sliced(x, (0, start), (4, 12)) for start in (0, 12)))


@case(U55, "a CONCAT or PAD reads it")
def rescale_then_concat(g):
    return g.emit("CONCAT", *(g.scaled(g.input(I32, 4, 8), I8, 0.001) for _ in "ab"), axis=1)


@case(U55, "each part of the CONCAT")
def concat_then_rescale(g):
    return g.scaled(g.emit("CONCAT", g.input(I32, 4, 8), g.input(I32, 4, 8), axis=1), I8, 0.001)


@case(U85, "wrong part of the next CONCAT")
def chained_abs_then_concat(g):
    x = g.input(I32, 1, 4, 4, 16)
    return g.emit("CONCAT", x, g.emit("ABS", g.emit("ADD", x, g.input(I32, *x.shape))), axis=3)


@case(U55, "MATMUL write to the wrong part of the next CONCAT")
def matmul_then_concat(g):
    sums = g.emit("MATMUL", g.input(I8, 1, 3, 4), g.input(I8, 1, 4, 2), zero(I8), zero(I8))
    product = g.reshape(g.scaled(sums, I8, 0.003), (1, 1, 3, 2))
    return g.emit("CONCAT", g.input(I8, 1, 1, 3, 2), product, axis=2)


@case(ALL, "drops the zero point")
def pad_then_convolve(g):
    return g.convolved(g.padded(g.input(I8, 1, 4, 4, 8), (0, 0, 1, 1, 1, 1, 0, 0)), point=9)


@case(ALL, "folds this SLICE wrongly")
def slice_then_padded_batch(g):
    x = g.sliced(g.input(I8, 2, 4, 4, 8), (0, 0, 0, 4), (2, 4, 4, 4))
    return g.convolved(x, pad=(1, 1, 1, 1))


@case(U55, "folds this SLICE wrongly")
def slice_of_another_rank(g):
    x = g.sliced(g.input(I8, 1, 2, 24, 1, 6), (0, 0, 0, 0, 3), (1, 2, 24, 1, 3))
    return g.convolved(g.reshape(x, (2, 24, 1, 3)), 2, pad=(1, 0, 1, 1))


@case(ALL, "folds this SLICE wrongly")
def slice_then_reduce(g):
    return g.emit("REDUCE_MAX", g.sliced(g.input(I8, 3, 4, 12), (0, 0, 4), (3, 4, 5)), axis=2)


@case(U55, "shape that a RESHAPE gives")
def minimum_then_reshape(g):
    return g.reshape(g.emit("REDUCE_MIN", g.input(I8, 3, 4, 8), axis=1), (24,))


@case(U55, "first is a scalar")
def scalar_first_at_rank_5(g):
    return g.emit("SUB", filled(2, I32, 5), g.input(I32, 1, 1, 4, 3, 4))


@case(ALL, "never writes its output")
def output_between_transposes(g):
    first = g.transpose(g.input(I8, 4, 6, 8), (1, 0, 2))
    return first, g.transpose(first, (1, 0, 2))


@case(ALL, "never writes its output")
def output_into_matmul(g):
    output = g.transpose(g.input(I8, 1, 1, 6, 8), (0, 1, 3, 2))
    matrices = g.input(I8, 1, 3, 8), g.reshape(output, (1, 8, 6))
    return output, g.emit("MATMUL", *matrices, zero(I8), zero(I8))


@case(U85, CLAMPS)
def pool_then_transposes_that_cancel(g):
    x = g.transpose(g.pooled(g.input(I8, 1, 4, 5, 8)), (0, 2, 1, 3))
    return g.scaled(g.transpose(x, (0, 2, 1, 3)), I16, 128)


@case(U85, "stores true as 1")
def mask_that_is_an_output(g):
    a, b = g.input(I32, 4, 8), g.input(I32, 4, 8)
    return (mask := g.emit("GREATER", a, b)), g.emit("SELECT", mask, a, b)


@case(U85, "clamps as if signed")
def unsigned_then_transpose(g):
    return g.transpose(unsigned(g, g.input(I8, 4, 6, 8)), (1, 0, 2))


@case(U55, "only the first 32768")
def deep_int32_copy(g):
    return g.sliced(g.input(I32, 1, 40003), (0, 3), (1, 40000))


@case(U55, "saturates in a narrowing CAST")
def narrowing_cast(g):
    return g.cast(g.input(I32, 4, 8), I8)


@case(U55, "always rounds")
def shift_that_rounds_down(g):
    return g.emit("ARITHMETIC_RIGHT_SHIFT", g.input(I32, 4, 8), filled(3, I32, 2), round=False)


@case(U55, "no REVERSE of INT32")
def reverse_int32(g):
    return g.emit("REVERSE", g.input(I32, 4, 8), axis=0)


@case(U85, "needs constant weights")
def conv3d_with_run_time_weights(g):
    operands = g.input(I8, 1, 3, 4, 4, 2), g.input(I8, 2, 2, 3, 3, 2), constant([5], I32)
    window = {"pad": (0,) * 6, "stride": (1, 1, 1), "dilation": (1, 1, 1)}
    return g.emit("CONV3D", *operands, zero(I8), zero(I8), acc_type=I32, **window)


@case(U85, "at least one stride")
def cropped_transposed_convolution(g):
    window = {"stride": (3, 1), "out_pad": (-1, 0, 0, 0)}
    return g.convolved(g.input(I8, 1, 1, 4, 2), kind="TRANSPOSE_CONV2D", **window)


@case(ALL, "high bits of the padding [0, 0, 128, 0]")
def causal_convolution(g):
    return g.filtered(g.input(I8, 1, 1, 40, 2), g.data(I8, (2, 1, 129, 2)), pad=(0, 0, 128, 0))


@case(ALL, "high bits of the padding [0, 0, 128, 0]")
def long_pad_then_convolve(g):
    x = g.padded(g.input(I8, 1, 1, 40, 2), (0, 0, 0, 0, 128, 0, 0, 0))
    return g.filtered(x, g.data(I8, (2, 1, 129, 2)))


@case(ALL, "high bits of the padding [0, 0, 0, 256]")
def pool_with_long_padding(g):
    return g.pooled(g.input(I8, 1, 1, 40, 2), kernel=(1, 257), pad=(0, 0, 0, 256))


@case(ALL, "stripes that read nothing but padding", "--optimise=Size")
def rows_of_padding(g):
    x = g.filtered(g.input(I8, 1, 24, 16, 3), g.data(I8, (32, 3, 3, 3)))
    return g.filtered(x, g.data(I8, (4, 1, 1, 32)), pad=(2, 2, 0, 0))


@case(U85, "this kernel needs [0, 0, 128, 128]")
def long_transposed_convolution(g):
    operands = g.input(I8, 1, 1, 40, 2), constant(g.data(I8, (2, 1, 129, 2))), constant([5], I32)
    window = {"stride": (1, 1), "out_pad": (0,) * 4}
    return g.emit("TRANSPOSE_CONV2D", *operands, zero(I8), zero(I8), acc_type=I32, **window)


@case(U85, "above the kernel")
def transposed_stride_above_kernel(g):
    return g.convolved(g.input(I8, 1, 140, 4, 2), 2, kind="TRANSPOSE_CONV2D", stride=(3, 3))


@case(ALL, "another one with the same weights")
def same_weights_other_bias(g):
    x, weights = g.input(I8, 1, 2, 2, 4), g.data(I8, (4, 1, 1, 4)).clip(-127, 127)
    weights.flat[:2] = -127, 127  # That leaves room for one other zero point, and not for two.
    return tuple(g.filtered(x, weights, bias) for bias in (0, 900, -900))


@case(ALL, "another one with the same weights")
def same_weights_other_zero_point(g):
    x, weights = g.input(I8, 1, 2, 2, 4), g.data(I8, (1, 1, 4, 1))
    return tuple(g.filtered(x, weights, 0, point, "DEPTHWISE_CONV2D") for point in (0, 9))


@case(U85, "the first channel's scale")
def matmul_then_rescale_by_channel(g):
    sums = g.emit("MATMUL", g.input(I8, 1, 3, 4), g.input(I8, 1, 4, 2), zero(I8), zero(I8))
    return g.rescale(sums, I8, [1 << 30] * 2, [38, 40])


@case(U85, "the first channel's scale")
def run_time_weights_then_rescale_by_channel(g):
    operands = g.input(I8, 1, 1, 3, 4), g.input(I8, 2, 1, 1, 4), constant([5, 6], I32)
    window = {"pad": (0,) * 4, "stride": (1, 1), "dilation": (1, 1)}
    sums = g.emit("CONV2D", *operands, zero(I8), zero(I8), acc_type=I32, **window)
    return g.rescale(sums, I8, [1 << 30] * 2, [38, 40])


@case(U85, "reads this one's entries")
def two_tables_in_a_chain(g):
    return g.looked_up(g.product(g.input(I16, 4, 16), g.looked_up(g.input(I16, 4, 16))))


@case(U55[:1], "no room for it")
def transpose_then_table(g):
    return g.looked_up(g.transpose(g.input(I8, 4, 6, 8), (1, 0, 2)))


@case(U55[:1], "has overwritten it")
def table_again_after_a_transpose(g):
    entries = constant(g.data(I16, 513) // 2)

    def looked_up(x):
        return g.scaled(g.emit("TABLE", x, entries), I16, 2**-7)

    return looked_up(g.transpose(looked_up(g.input(I16, 4, 6, 8)), (1, 0, 2)))


@case(ALL, "does not copy it in")
def unsigned_input_of_a_padded_convolution(g):
    x = g.scaled(g.input(I8, 1, 8, 8, 2), I8, 1, (-128, 0), input_unsigned=True)
    return g.convolved(x, 2, pad=(1, 1, 0, 4), dilation=(1, 3))


@case(U55, "for each reader, in the wrong shape")
def rescale_read_twice_at_another_rank(g):
    x = g.reshape(g.scaled(g.input(I32, 8, 4), I16, 0.1), (1, 8, 4))
    return tuple(g.product(x, g.input(I16, 1, 8, 4)) for _ in "ab")


@case(U55[:1], "has overwritten it")
def table_again_after_a_sum_of_rows(g):
    entries = constant(g.data(I8, 256))
    x = g.scaled(g.emit("TABLE", g.input(I8, 1, 4, 4, 4), entries), I32)
    return g.emit("TABLE", g.scaled(g.emit("REDUCE_SUM", x, axis=2), I8, 0.5), entries)
