"""Masks, casts and shifts as arithmetic on the U55: exact for any input, with no overflow."""

import itertools

import numpy as np
import pytest

import tosa_tools
from tests.support.integer_graphs import I8, I16, I32, adapted, built
from tests.support.models import make_model, node, random, single
from tests.support.vela import compile_for_npu, count_steps
from tosa_tools.ir.builder import constant, filled
from tosa_tools.spec.types import DType

U55, BOOL = "ethos-u55", DType.BOOL
COMPARISONS = ("EQUAL", "GREATER", "GREATER_EQUAL")


def awkward(dtype):
    """Return the values next to the type's ends and to the powers of two that rules rely on."""
    if dtype is BOOL:
        return [False, True]
    centers = [sign << bits for sign in (1, -1) for bits in (0, 7, 8, 15, 16, 29, 30, 31)]
    low, high = dtype.limits
    return sorted({c + step for c in centers for step in (-1, 0, 1) if low <= c + step <= high})


def check(make, *dtypes, values=awkward):
    """Run the rewritten graph on every combination. The executor raises on any overflow."""
    columns = np.array([*itertools.product(*map(values, dtypes))]).T
    graph, _ = built(lambda g: make(g, *(g.input(dtype, columns.shape[1]) for dtype in dtypes)))
    sample = {
        x.name: c.astype(x.dtype.numpy) for x, c in zip(graph.main.inputs, columns, strict=True)
    }
    return adapted(graph, sample, U55)


@pytest.mark.parametrize("kind", COMPARISONS)
@pytest.mark.parametrize("dtype", [I16, I32])
def test_a_comparison_of_two_tensors(kind, dtype):
    model = check(lambda g, a, b: g.emit(kind, g.cast(a, I32), g.cast(b, I32)), dtype, dtype)
    assert model.outputs[0].dtype == "INT8"


@pytest.mark.parametrize("kind", COMPARISONS)
@pytest.mark.parametrize("number", [-(2**31), -1, 0, 256, 2**31 - 1])
def test_a_comparison_with_a_constant_on_either_side(kind, number):
    def make(g, x):
        return g.emit(kind, x, filled(number, I32, 1)), g.emit(kind, filled(number, I32, 1), x)

    assert len(check(make, I32).outputs) == 2


@pytest.mark.parametrize("dtype", [BOOL, I8, I16, I32])
def test_select(dtype):
    def make(g, mask, a, b):
        nothing, one = filled(0, dtype, 1), filled(1, dtype, 1)
        pairs = (a, b), (a, nothing), (nothing, b), (one, b), (one, nothing)
        return tuple(g.emit("SELECT", mask, *pair) for pair in pairs)

    assert len(check(make, BOOL, dtype, dtype).outputs) == 5


def test_any_byte_but_0_is_true_in_a_mask_that_is_an_input():
    model = check(lambda g, mask, x: g.emit("SELECT", mask, x, filled(5, I32, 1)), BOOL, I32)
    x = np.full(model.inputs[0].shape, 2**31 - 1, np.int32)
    mask = np.resize(np.array([0, 1, 2, -128, 127], np.int8), x.shape)
    np.testing.assert_array_equal(model.run({"x0": mask, "x1": x})["y0"], np.where(mask, x, 5))


def test_logic_and_movement_of_masks():
    def make(g, a, b):
        results = [g.emit(f"LOGICAL_{name}", a, b) for name in ("AND", "OR", "XOR")]
        results += [g.emit("LOGICAL_NOT", a), g.emit("LOGICAL_OR", a, constant([False]))]
        square = g.transpose(g.reshape(g.emit("CONCAT", *results[:2], axis=0), (2, 4)), (1, 0))
        results += [g.emit(kind, square, axis=1) for kind in ("REDUCE_ANY", "REDUCE_ALL")]
        return (*results, g.padded(a, (1, 1), True), g.cast(b, I32))

    assert len(check(make, BOOL, BOOL).outputs) == 9


@pytest.mark.parametrize(
    ("source", "result"), [(I32, I16), (I32, I8), (I16, I8), (I8, BOOL), (I16, BOOL), (I32, BOOL)]
)
def test_a_cast_wraps(source, result):
    model = check(lambda g, x: g.cast(x, result), source)
    assert model.outputs[0].dtype == ("INT16" if result is I16 else "INT8")


@pytest.mark.parametrize("dtype", [I8, I16, I32])
def test_a_shift_rounds_down_by_any_amount(dtype):
    def make(g, x):
        amounts = g.cast(g.input(I8, dtype.bits, 1), dtype)
        return g.emit("ARITHMETIC_RIGHT_SHIFT", x, amounts, round=False)

    x = np.array([awkward(dtype)], dtype.numpy)
    graph, _ = built(lambda g: make(g, g.input(dtype, *x.shape)))
    amounts = np.arange(dtype.bits, dtype=np.int8)[:, None]
    sample = {"x0": x, "x1": amounts}
    np.testing.assert_array_equal(adapted(graph, sample, U55).run(sample)["y0"], x >> amounts)


def test_what_cannot_overflow_takes_one_operation():
    def compared(g, a, b):
        return g.emit("GREATER", g.scaled(a, I32), g.scaled(b, I32))

    def narrowed(g, x):
        return g.cast(g.emit("ARITHMETIC_RIGHT_SHIFT", x, filled(25, I32, 1), round=True), I8)

    for model in (check(compared, I8, I8), check(narrowed, I32)):
        assert count_steps(model.graph, U55) == 1


@pytest.mark.parametrize(("code", "dtype"), [(2, np.uint8), (4, np.uint16)])
def test_onnx_casts_to_unsigned_types(code, dtype, tmp_path):
    x = np.array(awkward(I32), np.int32)
    converted = tosa_tools.convert(single("Cast", {"x": x}, to=code), target="ethos-u65")
    np.testing.assert_array_equal(converted.run({"x": x})["y"].view(dtype), x.astype(dtype))
    converted.save(tmp_path / "model.tosa")
    compile_for_npu(tmp_path / "model.tosa", "ethos-u65")


@pytest.mark.parametrize("quantize", ["int8", "int16"])
def test_onnx_where_with_boolean_inputs_and_outputs(quantize, tmp_path):
    samples = {"a": random((8, 4, 6)), "b": random((8, 4, 6)) + 0.5, "m": random((8, 4, 6), bool)}
    nodes = [node("Greater", ["a", "b"], ["g"]), node("Or", ["g", "m"], ["either"])]
    nodes += [node("Where", ["either", "a", "b"], ["y"])]
    model = make_model(nodes, {name: x[0] for name, x in samples.items()}, ["y", "either"])
    converted = tosa_tools.convert(
        model, target=U55, quantize=quantize, calibration=samples, min_snr=0
    )
    assert tosa_tools.diff(model, converted, inputs=samples).ok
    converted.save(tmp_path / "model.tosa")
    compile_for_npu(tmp_path / "model.tosa", U55)
