"""Each rewrite for an NPU keeps the results, and leaves nothing that the NPU refuses."""

from dataclasses import replace

import numpy as np
import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st

from tests.support.models import assert_close, random
from tosa_tools.api.model import Model
from tosa_tools.devices.ethos_u.limits import exceeded_limits
from tosa_tools.devices.ethos_u.npus import MAX_STRIDE
from tosa_tools.devices.registry import TARGETS
from tosa_tools.executor.program import Program
from tosa_tools.ir.builder import Builder, BuildError, constant, filled, shape_constant, zero
from tosa_tools.ir.finalize import finalize
from tosa_tools.ir.graph import MAIN, Block, Graph, Value
from tosa_tools.ir.provenance import Origin
from tosa_tools.passes.order import FLOAT_PASSES
from tosa_tools.passes.rewriting import run_passes
from tosa_tools.spec.types import DType

FP32, INT8, INT32 = DType.FP32, DType.INT8, DType.INT32
ORIGIN = Origin("tested", "Op")
U55 = TARGETS["ethos-u55"]
EXAMPLES = settings(max_examples=60)


class GraphBuilder(Builder):
    def __init__(self, shape, dtype=FP32):
        super().__init__(ORIGIN)
        self.x = Value(dtype, tuple(shape), "x")

    def convolve(self, kind, shape, channels, **window):
        dtype = self.x.dtype
        summed = dtype if dtype.is_float else INT32
        weights, bias = (constant(random(s, dtype.numpy)) for s in (shape, (channels,)))
        points = (constant([0 if dtype.is_float else point], dtype) for point in (-7, 3))
        bias = constant(bias.data, summed)
        return self.emit(kind, self.x, weights, bias, *points, acc_type=summed, **window)

    def adapted(self, y, target=U55):
        """Legalise, run the float passes, check the results, and return the operators left."""
        graph = Graph([Block(MAIN, [self.x], [y], self.operators)], output_names=["y"])
        inputs = {"x": random(self.x.shape, self.x.dtype.numpy)}
        before = Program(finalize(graph)).run(inputs)["y"]
        target.legalize(graph)
        run_passes(graph, *FLOAT_PASSES)
        finalized = finalize(graph)
        assert Model(finalized).validate().errors == []
        assert_close(Program(finalized).run(inputs)["y"], before)
        assert all(operator.origin == ORIGIN for operator in graph.operators())
        return graph.main.operators

    def kinds(self, y, target=U55):
        """Return the kinds that `adapted` leaves, and check the NPU's limits other than types."""
        operators = self.adapted(y, target)
        absent = {kind: types for kind, types in target.npu.types.items() if not types}
        for operator in operators:
            assert list(exceeded_limits(replace(target.npu, types=absent), operator)) == []
            if operator.kind != "TRANSPOSE_CONV2D":
                assert max(operator.attributes.get("stride", (1,))[-2:]) <= MAX_STRIDE
        return [operator.kind for operator in operators]


types = st.sampled_from([FP32, INT8])
targets = st.sampled_from([U55, TARGETS["ethos-u85"]])
few = st.integers(1, 3)


@st.composite
def windows(draw, rank, is_pool=False):
    """Draw the input's sizes, the kernel and the other attributes of a sliding window."""
    sizes, kernel, window = [], (), {"stride": (), "dilation": (), "pad": ()}
    for _ in range(rank):
        step, gap = draw(st.integers(1, 8)), 1 if is_pool else draw(few)
        taps = draw(st.integers(1, 11 if is_pool else 6) | st.just(step))
        pads = draw(st.just((0, 0)) | st.tuples(*[st.integers(0, min(taps - 1, 4))] * 2))
        sizes.append((draw(few) - 1) * step + (taps - 1) * gap + 1 - sum(pads))
        kernel += (taps,)
        for name, more in (("stride", (step,)), ("dilation", (gap,)), ("pad", pads)):
            window[name] += more
    assume(min(sizes) > 0)
    return sizes, kernel, window


@EXAMPLES
@given(st.integers(2, 3).flatmap(windows), types, few, few, targets)
def test_convolutions(geometry, dtype, batch, channels, target):
    sizes, kernel, window = geometry
    d = GraphBuilder((batch, *sizes, channels), dtype)
    d.kinds(d.convolve(f"CONV{len(sizes)}D", (2, *kernel, channels), 2, **window), target)


@EXAMPLES
@given(windows(2), types, few, st.sampled_from([1, 2, 9]), st.integers(1, 2))
def test_depthwise_convolutions(geometry, dtype, batch, channels, times):
    sizes, kernel, window = geometry
    d = GraphBuilder((batch, *sizes, channels), dtype)
    d.kinds(d.convolve("DEPTHWISE_CONV2D", (*kernel, channels, times), channels * times, **window))


@EXAMPLES
@given(st.data(), types, st.sampled_from([1, 3]))
def test_transposed_convolutions(data, dtype, biases):
    sizes, kernel, stride = (data.draw(st.tuples(*[st.integers(1, 5)] * 2)) for _ in range(3))
    pads = tuple(data.draw(st.integers(1 - kernel[i // 2], 3)) for i in range(4))
    d = GraphBuilder((2, *sizes, 2), dtype)
    y = d.convolve("TRANSPOSE_CONV2D", (3, *kernel, 2), biases, stride=stride, out_pad=pads)
    assume(min(y.shape) > 0)
    assert "TRANSPOSE_CONV2D" not in d.kinds(y) or dtype is INT8


@EXAMPLES
@given(windows(2, is_pool=True), st.sampled_from(["AVG_POOL2D", "MAX_POOL2D"]), few, targets)
def test_pools(geometry, kind, batch, target):
    sizes, kernel, window = geometry
    window = {"kernel": kernel, "stride": window["stride"], "pad": window["pad"]}
    if kind == "MAX_POOL2D":
        d = GraphBuilder((batch, *sizes, 3), INT8)
        d.kinds(d.emit(kind, d.x, **window), target)
    else:
        d = GraphBuilder((batch, *sizes, 3))
        d.kinds(d.emit(kind, d.x, zero(FP32), zero(FP32), acc_type="FP32", **window), target)


def test_a_long_stride_in_one_dimension_needs_no_copy():
    d = GraphBuilder((1, 1, 640, 1))
    window = {"stride": (1, 128), "dilation": (1, 1), "pad": (0,) * 4}
    assert d.kinds(d.convolve("CONV2D", (4, 1, 256, 1), 4, **window)) == ["RESHAPE", "CONV2D"]


def test_patches_are_pooled_once():
    d = GraphBuilder((1, 16, 24, 3), INT8)
    y = d.emit("MAX_POOL2D", d.x, kernel=(8, 8), stride=(8, 8), pad=(0,) * 4)
    assert [kind for kind in d.kinds(y) if kind != "RESHAPE"] == ["TRANSPOSE", "MAX_POOL2D"]


def resize(d, mode, *settings):
    return d.emit("RESIZE", d.x, *map(shape_constant, settings), mode=mode)


@EXAMPLES
@given(st.data(), st.sampled_from(["NEAREST", "BILINEAR"]), few)
def test_resizes(data, mode, batch):
    sizes, scale, offset, border = [], [], [], []
    for _ in range(2):
        size, unit, step, count = (data.draw(st.integers(1, most)) for most in (9, 8, 5, 20))
        sizes.append(size)
        scale += unit, step
        offset.append(data.draw(st.integers(-unit, unit - 1)))
        count = min(count, max(1, (size * unit - 1 - offset[-1]) // step + 1))
        border.append((count - 1) * step + offset[-1] - (size - 1) * unit)
    d = GraphBuilder((batch, *sizes, 2))
    try:
        y = resize(d, mode, scale, offset, border)
    except BuildError:
        assume(False)
    d.kinds(y)


@pytest.mark.parametrize("batch", [1, 2])
def test_repeated_pixels_stay_one_resize(batch):
    d = GraphBuilder((batch, 3, 5, 2))
    kinds = d.kinds(resize(d, "NEAREST", (2, 1, 2, 1), (-1, -1), (0, 0)))
    assert [kind for kind in kinds if kind != "RESHAPE"] == ["RESIZE"]


def test_a_whole_factor_takes_few_operators_however_large_the_image():
    d = GraphBuilder((1, 40, 50, 2))
    assert d.kinds(resize(d, "NEAREST", (6, 2, 6, 2), (-2, -2), (2, 2))).count("TILE") == 2
    d = GraphBuilder((1, 40, 50, 2))
    assert len(d.kinds(resize(d, "BILINEAR", (4, 2, 4, 2), (-1, -1), (1, 1)))) < 40


@EXAMPLES
@given(st.lists(st.integers(0, 6), min_size=1, max_size=90), st.booleans(), types)
def test_gather(picked, is_tiled, dtype):
    d = GraphBuilder((2, 7, 3), dtype)
    if is_tiled:
        indices = d.emit("TILE", constant([picked], INT32), shape_constant((2, 1)))
    else:
        indices = constant([picked, sorted(picked)], INT32)
    d.kinds(d.emit("GATHER", d.x, indices))


def test_scatter():
    d = GraphBuilder((2, 5, 3))
    updates = constant(random((2, 2, 3)))
    d.kinds(d.emit("SCATTER", d.x, constant([[4, 0], [1, 2]], INT32), updates))


def test_an_index_that_is_computed_stays():
    d = GraphBuilder((1, 4), INT32)
    indices = d.emit("MAXIMUM", d.emit("MINIMUM", d.x, filled(2, INT32, 2)), filled(0, INT32, 2))
    assert d.adapted(d.emit("GATHER", constant(random((1, 3, 2))), indices))[-1].kind == "GATHER"


@pytest.mark.parametrize("kind", ["REVERSE", "ARGMAX"])
@pytest.mark.parametrize("shape", [(5,), (3, 5), (1, 2, 3, 5), (2, 2, 3, 5)])
@pytest.mark.parametrize("axis", [0, -1])
def test_axes(kind, shape, axis):
    d = GraphBuilder(shape)
    d.kinds(d.emit(kind, d.x, axis=axis % len(shape)))


@pytest.mark.parametrize(
    ("dtype", "shape", "axis"),
    [(INT8, (4, 1000), 1), (DType.INT16, (3, 5, 2), 1), (INT8, (900,), 0)],
)
def test_argmax_of_integers_finds_the_first_of_equals(dtype, shape, axis):
    d = GraphBuilder(shape, dtype)
    assert "ARGMAX" not in d.kinds(d.emit("ARGMAX", d.x, axis=axis))


@pytest.mark.parametrize(("shape", "perm"), [((3, 70001), (1, 0)), ((2, 3, 20000), (1, 0, 2))])
def test_a_large_transpose_goes_in_parts(shape, perm):
    d = GraphBuilder(shape, INT32)
    assert d.kinds(d.transpose(d.x, perm)).count("TRANSPOSE") == 2


@pytest.mark.parametrize("dtype", [FP32, INT8, INT32])
@pytest.mark.parametrize("other", [0, 5, None])
@pytest.mark.parametrize("shape", [(3, 4), (1, 4)])
def test_a_constant_mask(dtype, other, shape):
    d = GraphBuilder(shape, dtype)
    rest = d.emit("REVERSE", d.x, axis=1) if other is None else filled(other, dtype, 2)
    d.kinds(d.emit("SELECT", constant(random((3, 4), bool)), d.x, rest))


@pytest.mark.parametrize("slopes", [(0.1, -2, 0, 1), (0.1, -2, 3, 1)])
@pytest.mark.parametrize("is_below", [True, False])
def test_a_leaky_slope(slopes, is_below):
    d = GraphBuilder((5, 4))
    x, nothing, scaled = d.x, filled(0, FP32, 2), d.multiply(constant([slopes], FP32), d.x)
    if is_below:
        d.kinds(d.emit("SELECT", d.emit("GREATER", nothing, x), scaled, x))
    else:
        d.kinds(d.emit("SELECT", d.emit("GREATER_EQUAL", x, nothing), x, scaled))


def test_another_threshold_is_no_leaky_slope():
    d = GraphBuilder((5, 4))
    below, scaled = d.emit("GREATER", filled(1, FP32, 2), d.x), d.multiply(d.x, filled(2, FP32, 2))
    assert d.adapted(d.emit("SELECT", below, scaled, d.x))[-1].kind == "SELECT"


@pytest.mark.parametrize("name", ["generic", "integer", "ethos-u85"])
def test_a_target_that_has_the_operator_keeps_it(name):
    d = GraphBuilder((1, 7, 3))
    y = d.emit("GATHER", d.x, constant(np.array([[5, 0, 3]]), INT32))
    assert [operator.kind for operator in d.adapted(y, TARGETS[name])] == ["GATHER"]
