"""For each pass, what it must simplify and what it must leave alone."""

import numpy as np
import pytest

from tests.support.models import assert_close, random
from tosa_tools.api.model import Model
from tosa_tools.executor.program import Program
from tosa_tools.ir.builder import Builder, constant, shape_constant, zero
from tosa_tools.ir.dead_code import remove_dead_code
from tosa_tools.ir.finalize import finalize
from tosa_tools.ir.graph import MAIN, Block, Graph, Value
from tosa_tools.ir.provenance import Label
from tosa_tools.passes.cleanup.borders import merge_borders
from tosa_tools.passes.cleanup.casts import skip_lossless_casts
from tosa_tools.passes.cleanup.duplicates import merge_duplicates
from tosa_tools.passes.cleanup.scales import fold_scales
from tosa_tools.passes.layout.axis_order import choose_layouts
from tosa_tools.passes.layout.reshapes import sink_reshapes
from tosa_tools.passes.layout.shuffles import absorb_shuffles_into_weights, collapse_shuffles
from tosa_tools.spec.types import DType

FIRST, LAST = (0, 3, 1, 2), (0, 2, 3, 1)


class GraphBuilder(Builder):
    """A block whose one input is `x`."""

    def __init__(self, shape=(1, 4, 5, 3), dtype=DType.FP32):
        super().__init__()
        self.x = Value(dtype, shape, "x")

    def conv(self, x, weights=None):
        weights = weights or constant(random((2, 3, 3, x.shape[3])), x.dtype)
        settings = constant([0, 0], x.dtype), zero(x.dtype), zero(x.dtype)
        window = {"pad": (0,) * 4, "stride": (1, 1), "dilation": (1, 1)}
        return self.emit("CONV2D", x, weights, *settings, acc_type="FP32", **window)

    def dense(self, x, shape):
        weights = constant(random((1, shape[2], 2)))
        return self.emit("MATMUL", self.reshape(x, shape), weights, zero(x.dtype), zero(x.dtype))

    def pad(self, x, amounts, fill=0):
        return self.emit("PAD", x, shape_constant(amounts), constant([fill], x.dtype))

    def slice(self, x, start, size):
        return self.emit("SLICE", x, shape_constant(start), shape_constant(size))

    def after(self, passes, *outputs):
        """Run the passes, check that the results are unchanged, and return the kinds left."""
        block = Block(MAIN, [self.x], list(outputs), self.operators)
        inputs = {"x": random(self.x.shape, self.x.dtype.numpy)}

        def results():
            graph = finalize(Graph([block], output_names=[f"y{i}" for i in range(len(outputs))]))
            assert Model(graph).validate().errors == []
            return Program(graph).run(inputs).values()

        before = results()
        for run_pass in passes:
            run_pass(block)
        for got, expected in zip(results(), before, strict=True):
            assert_close(got, expected)
        return " ".join(operator.kind for operator in block.operators)

    def keeps(self, passes, *outputs):
        before = " ".join(operator.kind for operator in self.operators)
        return self.after(passes, *outputs) == before


def test_dead_code_goes_and_an_output_that_is_read_again_stays():
    d = GraphBuilder()
    first = d.emit("ABS", d.x)
    d.emit("EXP", d.emit("SIN", first))
    assert d.after([remove_dead_code], first, d.emit("TANH", first)) == "ABS TANH"


def test_a_dead_transpose_hands_its_label_to_its_input():
    d = GraphBuilder()
    kept, data = d.emit("ABS", d.x), random(d.x.shape)
    d.transpose(kept, FIRST).labels = (Label("t"),)
    assert d.after([remove_dead_code], kept) == "ABS"
    assert_close(kept.labels[0].read(data), data.transpose(FIRST).ravel())


@pytest.mark.parametrize(
    ("types", "left"),
    [
        ("FP16 FP32 FP16", 0),
        ("INT8 INT32 INT8", 0),
        ("INT16 INT32 INT8", 1),
        ("BOOL INT8 INT32", 1),
        ("FP32 FP16 FP32", 2),
        ("INT32 INT8 INT32", 2),
        ("INT8 BOOL INT8", 2),
        ("FP32 INT32 FP32", 2),
        ("INT32 FP32 INT32", 2),
    ],
)
def test_only_lossless_casts_are_skipped(types, left):
    source, between, result = map(DType, types.split())
    d = GraphBuilder(dtype=source)
    assert (
        d.after([skip_lossless_casts], d.cast(d.cast(d.x, between), result)).count("CAST") == left
    )


def test_duplicates_merge_through_equal_constants():
    d = GraphBuilder()
    assert d.after([merge_duplicates], d.conv(d.x), d.conv(d.x)) == "CONV2D"


@pytest.mark.parametrize(
    "make",
    [
        lambda d, i: d.clamp(d.x, 0, 1 + i),
        lambda d, i: d.cast(d.x, (DType.FP16, DType.INT32)[i]),
        lambda d, i: d.pad(d.x, [1] * 8, (0.0, -0.0)[i]),
    ],
    ids=["attribute", "type", "constant"],
)
def test_operators_that_differ_in_one_thing_stay(make):
    d = GraphBuilder()
    assert d.keeps([merge_duplicates], make(d, 0), make(d, 1))


@pytest.mark.parametrize(("second", "left"), [(LAST, ""), (FIRST, "TRANSPOSE")])
def test_two_transposes_collapse(second, left):
    d = GraphBuilder()
    assert d.after([collapse_shuffles], d.transpose(d.transpose(d.x, FIRST), second)) == left


def test_transposes_that_cut_across_each_other_stay():
    d = GraphBuilder((2, 3))
    y = d.transpose(d.reshape(d.transpose(d.x, (1, 0)), (2, 3)), (1, 0))
    assert d.keeps([collapse_shuffles], y)


def test_weights_absorb_a_shuffle_within_rows():
    d = GraphBuilder((2, 4, 5, 3))
    y = d.dense(d.transpose(d.x, FIRST), (1, 2, 60))
    assert d.after([absorb_shuffles_into_weights], y) == "RESHAPE MATMUL"


def test_a_shuffle_across_rows_stays():
    d = GraphBuilder()
    assert d.keeps([absorb_shuffles_into_weights], d.dense(d.transpose(d.x, FIRST), (1, 3, 20)))


def test_a_group_between_transposes_changes_its_layout():
    d = GraphBuilder()
    y = d.pad(d.transpose(d.x, FIRST), [0, 0, 1, 0, 0, 2, 0, 0])
    y = d.transpose(d.emit("REDUCE_SUM", y, axis=3), LAST)
    assert d.after([choose_layouts, collapse_shuffles], y) == "PAD REDUCE_SUM"


def test_a_transpose_does_not_move_to_a_larger_tensor():
    d = GraphBuilder()
    assert d.keeps([choose_layouts, collapse_shuffles], d.pad(d.transpose(d.x, FIRST), [1] * 8))


def test_reshapes_sink_and_cancel():
    d = GraphBuilder()
    y = d.reshape(d.emit("ADD", d.reshape(d.x, (20, 3)), constant(random((1, 3)))), d.x.shape)
    assert d.after([sink_reshapes, collapse_shuffles], y) == "ADD"


@pytest.mark.parametrize("shape", [(1, 10), (6, 1)])
def test_a_reshape_stays_where_a_constant_would_not_broadcast(shape):
    d = GraphBuilder()
    assert d.keeps([sink_reshapes], d.emit("ADD", d.reshape(d.x, (6, 10)), constant(random(shape))))


def test_a_shared_reshape_stays():
    d = GraphBuilder()
    flat = d.reshape(d.x, (60,))
    assert d.keeps([sink_reshapes], flat, d.emit("ABS", flat))


@pytest.mark.parametrize(
    ("start", "size", "left"),
    [(2, 4, ""), (3, 2, "SLICE"), (1, 3, "SLICE PAD"), (0, 2, "PAD SLICE")],
)
def test_a_slice_cuts_into_a_pad(start, size, left):
    d = GraphBuilder((4,))
    assert d.after([merge_borders], d.slice(d.pad(d.x, [2, 2], 7), [start], [size])) == left


def test_two_slices_merge():
    d = GraphBuilder((9,))
    assert d.after([merge_borders], d.slice(d.slice(d.x, [2], [6]), [1], [3])) == "SLICE"


@pytest.mark.parametrize(
    ("amounts", "fill", "left"),
    [
        ([0, 0, 1, 2, 4, 0, 0, 0], 0, "CONV2D"),
        ([0, 0, 1, 1, 1, 1, 0, 0], 1, "PAD CONV2D"),
        ([0, 0, 1, 1, 1, 1, 0, 1], 0, "PAD CONV2D"),
        ([1, 0, 1, 1, 1, 1, 0, 0], 0, "PAD CONV2D"),
        ([0, 0, 8193, 0, 0, 0, 0, 0], 0, "PAD CONV2D"),
    ],
)
def test_a_convolution_absorbs_only_a_spatial_pad_of_zeros(amounts, fill, left):
    d = GraphBuilder()
    assert d.after([merge_borders], d.conv(d.pad(d.x, amounts, fill))) == left


@pytest.mark.parametrize("order", [1, -1], ids=["constant second", "constant first"])
def test_scales_and_shifts_fold_into_a_convolution(order):
    d, number = GraphBuilder(), constant(random((1, 1, 1, 2)))
    y = d.conv(d.multiply(*(d.x, constant(random((1, 1, 1, 1))))[::order]))
    y = d.emit("ADD", *(d.multiply(*(y, number)[::order]), number)[::order])
    assert d.after([fold_scales], d.emit("SUB", y, number)) == "CONV2D"


@pytest.mark.parametrize(
    ("dtype", "factor"),
    [
        (DType.FP32, [[2], [3], [4]]),
        (DType.FP32, [[2, np.inf]]),
        (DType.FP16, [[2, 60000]]),
        (DType.FP16, [[2, 1e-6]]),
    ],
    ids=["not by channel", "infinite", "overflow", "underflow of one channel"],
)
def test_a_scale_that_the_weights_cannot_hold_stays(dtype, factor):
    d = GraphBuilder(dtype=dtype)
    assert d.keeps([fold_scales], d.multiply(d.conv(d.x), constant([[factor]], dtype)))


def test_subtracting_a_convolution_from_a_constant_stays():
    d = GraphBuilder()
    assert d.keeps([fold_scales], d.emit("SUB", constant(random((1, 1, 1, 2))), d.conv(d.x)))


def test_a_convolution_that_is_also_an_output_is_not_scaled():
    d = GraphBuilder()
    y = d.conv(d.x)
    assert d.keeps([fold_scales], y, d.multiply(y, constant(random((1, 1, 1, 2)))))


def test_shared_weights_are_not_scaled():
    d, weights = GraphBuilder(), constant(random((2, 1, 1, 3)))
    scaled = d.multiply(d.conv(d.x, weights), constant(random((1, 1, 1, 2))))
    assert d.keeps([fold_scales], scaled, d.conv(d.emit("ABS", d.x), weights))


def test_constant_factors_in_a_row_merge_unless_they_are_extreme():
    d, by_channel = GraphBuilder(), constant(random((1, 1, 1, 3)))
    y = d.multiply(d.multiply(by_channel, d.x), constant(random((1, 1, 1, 1))))
    assert d.after([fold_scales], y) == "MUL"
    d, huge = GraphBuilder(), constant([[[[1e20]]]], DType.FP32)
    assert d.keeps([fold_scales], d.multiply(d.multiply(d.x, huge), huge))
