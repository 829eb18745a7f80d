import ml_dtypes
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.support.models import check, count_operators, make_model, node, random, refusal, single

MODES = ("constant", "edge", "reflect", "wrap")
DTYPES = [
    *("bool", "int8", "uint8", "int16", "uint16", "int32", "uint32", "int64"),
    *("float16", "float32", "float64"),
]


def pad_model(x, amounts, mode="constant", value=None, axes=None):
    constants = {"pads": np.array(amounts, np.int64).T.ravel()}
    if value is not None:
        constants["value"] = value
    if axes is not None:
        constants["axes"] = np.array(axes, np.int64)
    order = ["x", "pads", "value" * (value is not None), "axes" * (axes is not None)]
    return single("Pad", {"x": x}, constants, order=order, mode=mode)


def crop_then_pad(x, amounts, mode, value=0):
    x = x[
        tuple(slice(max(-a, 0), n + min(b, 0)) for n, (a, b) in zip(x.shape, amounts, strict=True))
    ]
    extra = {"constant_values": value} if mode == "constant" else {}
    return np.pad(x, np.maximum(amounts, 0), mode, **extra)


@st.composite
def paddings(draw, longest):
    shape = draw(st.lists(st.integers(1, 5), min_size=1, max_size=4))
    amounts = []
    for size in shape:
        cut_before = draw(st.integers(0, size - 1)) * draw(st.booleans())
        cut_after = draw(st.integers(0, size - 1 - cut_before)) * draw(st.booleans())
        most = longest(size - cut_before - cut_after)
        amounts.append([-cut or draw(st.integers(0, most)) for cut in (cut_before, cut_after)])
    return tuple(shape), amounts


@given(
    paddings(lambda kept: kept - 1),
    st.sampled_from(MODES),
    st.sampled_from(["float32", "int8", "uint8", "int32"]),
    st.data(),
)
def test_agrees_with_onnxruntime(padding, mode, dtype, data):
    shape, amounts = padding
    x = random(shape, dtype)
    axes = data.draw(st.permutations(range(len(shape))))
    named = [axis - len(shape) * data.draw(st.booleans()) for axis in axes]
    model = pad_model(x, [amounts[axis] for axis in axes], mode, random((), dtype, 1), named)
    check(model, {"x": x}, rtol=0, atol=0)


@given(paddings(lambda kept: 3 * kept + 1), st.sampled_from(MODES), st.sampled_from(DTYPES))
def test_long_pads_of_every_type_agree_with_numpy(padding, mode, dtype):
    shape, amounts = padding
    x, value = random(shape, dtype), random((), dtype, 1)
    if dtype == "float64":
        x, value = (item.astype(np.float32).astype(dtype) for item in (x, value))
    expected = crop_then_pad(x, amounts, mode, value)
    types = {"x": "float32"} if dtype == "float64" else {}
    check(pad_model(x, amounts, mode, value), {"x": x}, expected, rtol=0, atol=0, io_types=types)


@pytest.mark.parametrize(
    ("dtype", "value"),
    [
        (np.float16, 0.1),
        (np.float16, 6e-8),
        (np.float32, -np.inf),
        (np.float32, np.nan),
        (ml_dtypes.bfloat16, 1.1),
        (np.uint8, 255),
        (np.int8, -128),
        (np.int32, 2**24 + 1),
    ],
)
def test_the_value_is_exact_in_its_type(dtype, value):
    x, value = np.ones((2, 2), dtype), np.array(value).astype(dtype)
    amounts = [(1, 0), (0, 1)]
    expected = np.pad(x, amounts, constant_values=value)
    check(pad_model(x, amounts, value=value), {"x": x}, expected, rtol=0, atol=0)


@pytest.mark.parametrize("dtype", ["uint8", "uint16"])
def test_unsigned_data_is_padded_with_zero_by_default(dtype):
    x = random((3,), dtype)
    check(pad_model(x, [(1, 1)]), {"x": x}, np.pad(x, 1))


@pytest.mark.parametrize("opset", [7, 10])
@pytest.mark.parametrize("mode", MODES[:3])
def test_the_attribute_form(opset, mode):
    x = random((3, 4))
    model = single("Pad", {"x": x}, opset=opset, pads=[1, 0, 2, 3], mode=mode, value=1.5)
    check(model, {"x": x}, rtol=0, atol=0)


@pytest.mark.parametrize("dtype", ["float32", "uint8"])
def test_a_value_fed_at_run_time(dtype):
    inputs = {"x": random((2, 3), dtype), "value": random((), dtype)}
    pads = {"pads": np.array([1, -1, 0, 2])}
    check(single("Pad", inputs, pads, order=["x", "pads", "value"]), inputs, rtol=0, atol=0)


def test_cropping_everything_leaves_the_value():
    x = random((3,))
    check(pad_model(x, [(-4, 3)], value=np.float32(7)), {"x": x}, np.full(2, 7, np.float32))


def test_a_very_long_wrap_takes_few_operators():
    x = random((3,))
    converted = check(pad_model(x, [(50_000, 7)], "wrap"), {"x": x}, np.pad(x, (50_000, 7), "wrap"))
    assert count_operators(converted).total() < 20


def test_zero_padding_stays_zero_before_a_max_pool_of_negative_data():
    x = -np.abs(random((1, 2, 4, 4))) - 1
    nodes = [
        node("Pad", ["x", "p"], ["wide"]),
        node("MaxPool", ["wide"], ["y"], kernel_shape=[3, 3]),
    ]
    check(make_model(nodes, {"x": x}, constants={"p": [0, 0, 1, 1] * 2}), {"x": x}, atol=0)


def test_run_time_pads_are_refused_with_the_flag_that_fixes_them():
    inputs = {"x": random((2, 3)), "pads": np.array([1, 0, 0, 2])}
    model = single("Pad", inputs)
    assert "constants={'pads': VALUE}" in str(refusal(model))
    check(model, inputs, constants={"pads": [1, 0, 0, 2]})


def test_a_value_that_does_not_fit_int32_is_refused():
    x = np.zeros(2, np.int64)
    assert "does not fit int32" in str(refusal(pad_model(x, [(1, 1)], value=np.int64(2**40))))
