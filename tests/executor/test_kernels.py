"""The paths that Arm's small cases do not reach: large tensors, deep sums and rare values."""

import math

import ml_dtypes
import numpy as np
import pytest

from tests.executor.graphs import compute, convolve, f32, i8, i32, rescale
from tosa_tools.executor.kernels import convolution
from tosa_tools.executor.kernels.registry import KERNELS
from tosa_tools.executor.program import Program
from tosa_tools.ir.builder import Builder, constant, zero
from tosa_tools.ir.finalize import finalize
from tosa_tools.ir.graph import MAIN, Block, Graph, Value
from tosa_tools.ir.quant_params import QuantParams
from tosa_tools.spec.operators import OPERATORS
from tosa_tools.spec.types import DType


def random(shape, dtype, seed=0):
    limits = np.iinfo(dtype)
    return np.random.default_rng(seed).integers(limits.min, limits.max, shape, dtype, True)


def test_every_operator_has_a_kernel():
    computed = {name for name, spec in OPERATORS.items() if spec.inputs}
    assert set(KERNELS) == computed | {"QUANTIZE", "DEQUANTIZE"}


@pytest.mark.parametrize("depth", [200, 600, 2500, 20_000])
@pytest.mark.parametrize("extreme", [False, True])
def test_deep_int8_products_are_exact(depth, extreme):
    a, b = random((2, 3, depth), np.int8), random((2, depth, 4), np.int8, 1)
    if extreme:
        a, b = a & 7 | 120, b & 7 | 120
    got = compute("MATMUL", a, b, constant(i8(-128)), constant(i8(-3)))
    np.testing.assert_array_equal(got, (a.astype(int) + 128) @ (b.astype(int) + 3))


def test_int16_products_are_exact():
    a, b = random((1, 3, 5000), np.int16), random((1, 5000, 4), np.int16, 1)
    got = compute("MATMUL", a, b, zero(DType.INT16), zero(DType.INT16))
    np.testing.assert_array_equal(got, a.astype(int) @ b.astype(int))


@pytest.mark.parametrize("patch_elements", [10, 200, 700, 3000, 1 << 20])
@pytest.mark.parametrize("stride", [1, 2])
@pytest.mark.parametrize(
    ("kind", "shape", "formula"),
    [
        ("CONV2D", (5, 3, 3, 4), "nhwcij,oijc->nhwo"),
        ("DEPTHWISE_CONV2D", (3, 3, 4, 1), "nhwcij,ijcm->nhwcm"),
        ("DEPTHWISE_CONV2D", (3, 3, 4, 2), "nhwcij,ijcm->nhwcm"),
    ],
)
def test_convolution_in_pieces(monkeypatch, patch_elements, stride, kind, shape, formula):
    monkeypatch.setattr(convolution, "_PATCH_ELEMENTS", patch_elements)
    x, weight = random((3, 7, 9, 4), np.int8), random(shape, np.int8, 1)
    got = convolve(kind, x, weight, [9], (5, -7), pad=(1, 1, 2, 0), stride=(stride, stride))
    padded = np.pad(x.astype(int) - 5, [(0, 0), (1, 1), (2, 0), (0, 0)])
    windows = np.lib.stride_tricks.sliding_window_view(padded, (3, 3), (1, 2))
    expected = np.einsum(formula, windows[:, ::stride, ::stride], weight.astype(int) + 7) + 9
    np.testing.assert_array_equal(got, expected.reshape(got.shape))


@pytest.mark.parametrize("rounding", ["SINGLE_ROUND", "DOUBLE_ROUND"])
def test_rescale_of_a_large_strided_tensor(rounding):
    x = (random((3, 20_000), np.int32) >> 12).T
    multiplier, shift = i32(2**31 - 1, 1 << 30, 1234567890), i8(43, 31, 40)
    got = rescale(x, DType.INT16, multiplier, shift, rounding_mode=rounding)
    exact, by = x.astype(object), shift.astype(object)
    nudge = np.where(x >= 0, 1 << 30, -1 << 30) * (shift > 31) * (rounding == "DOUBLE_ROUND")
    expected = (exact * multiplier.astype(object) + (1 << (by - 1)) + nudge) >> by
    np.testing.assert_array_equal(got, expected.astype(int).clip(-32768, 32767))


def test_erf_is_within_five_units_in_the_last_place():
    x = np.r_[np.linspace(-5, 5, 100_001), np.geomspace(1e-30, 1, 50_000)].astype(np.float32)
    exact = np.array([math.erf(value) for value in x.tolist()])
    assert (abs(compute("ERF", x) - exact) <= 5 * np.spacing(abs(exact).astype(np.float32))).all()
    np.testing.assert_array_equal(compute("ERF", f32(np.inf, -9, np.nan)), [1, -1, np.nan])


@pytest.mark.parametrize(
    ("kind", "exact", "units"),
    [
        ("SIGMOID", lambda x: 1 / (1 + np.exp(-x)), lambda x: 2 * (1 + abs(x))),
        ("EXP", np.exp, lambda x: 3 + 2 * abs(x)),
        ("TANH", np.tanh, lambda x: 4 * (3 + 2 * abs(x))),
    ],
)
def test_fp32_functions_keep_their_bounds(kind, exact, units):
    x = np.r_[np.linspace(-1, 1, 1_000_001), np.linspace(-80, 80, 10_001)].astype(np.float32)
    wide = x.astype(np.float64)
    assert (abs(compute(kind, x) - exact(wide)) <= abs(exact(wide)) * units(wide) / 2**23).all()


def test_int32_rounds_to_bf16_once():
    got = compute("CAST", i32((1 << 30) + (1 << 22) + 1), dtype=DType.BF16)
    assert got.dtype == ml_dtypes.bfloat16
    assert float(got[0]) == (1 << 30) + (1 << 23)


@pytest.mark.parametrize(("mode", "expected"), [("PROPAGATE", [0, 1, 0]), ("IGNORE", [1, 0, 0])])
def test_argmax_of_nan(mode, expected):
    x = f32([np.nan, -np.inf], [1, np.nan], [np.nan, np.nan])
    assert compute("ARGMAX", x, axis=1, nan_mode=mode).tolist() == expected


def test_quantize_rounds_half_to_even_before_it_adds_the_zero_point():
    x = f32(0.25, 0.75, -0.25, 1e9, -np.inf)
    params = QuantParams(DType.INT8, 0.5, 3)
    stored = compute("QUANTIZE", x, dtype=DType.INT8, params=params)
    assert stored.tolist() == [3, 5, 3, 127, -128]
    assert compute("DEQUANTIZE", stored, params=params).tolist() == [0, 1, 0, 62, -65.5]


@pytest.mark.filterwarnings("error")
def test_rank_0_gives_an_array_and_no_warning():
    got = compute("SIGMOID", np.array(-1000, np.float32))
    assert isinstance(got, np.ndarray)
    assert got.shape == ()
    assert got == 0


def test_a_pool_sees_every_element_of_a_reversed_tensor():
    builder, x = Builder(), Value(DType.INT8, (2, 1, 2, 10), "x")
    window = {"kernel": (3, 3), "stride": (1, 1), "pad": (1, 1, 0, 1)}
    y = builder.emit("MAX_POOL2D", builder.emit("REVERSE", x, axis=2), **window)
    graph = Graph([Block(MAIN, [x], [y], builder.operators)], output_names=["y"])
    data = random(x.shape, np.int8)
    got = Program(finalize(graph)).run({"x": data})["y"]
    np.testing.assert_array_equal(got, data.max(2, keepdims=True))
