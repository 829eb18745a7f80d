"""Data that cannot vouch for a file is refused, and states are followed until they settle."""

import numpy as np
import pytest

import tosa_tools
from tests.support.models import random, run_onnxruntime
from tests.support.onnx_text import parse
from tosa_tools.data.samples import Sample
from tosa_tools.quantizer import settling
from tosa_tools.quantizer.calibration.folds import Folds

X = random((64, 1, 8), seed=1)
CONSTANTS = {"w": random((8, 4)), "one": np.float32(1), "far": np.float32(50)}
DENSE = parse("g (float[1, 8] x) => (y) { y = MatMul (x, w) }", **CONSTANTS)
GAIN = parse("g (float[1, 8] x, float[1] gain) => (y) { y = Add (x, gain) }")
ALARM = "a = MatMul (x, w)  b = Greater (a, far)  alarm = Cast <to = 1> (b)"
LEVELS = "a = MatMul (x, w)  y = Greater (a, at)"
CASES = {
    "only 4 different samples": (DENSE, {"x": X[:4]}),
    "only 8 different samples": (DENSE, {"x": np.tile(X[:8], (8, 1, 1))}),
    "no two samples that differ": (DENSE, {"x": X[0]}),
    "input 'gain' is the same in every sample": (GAIN, {"x": X, "gain": np.zeros(1)}),
    "output 'alarm' is the same in every sample": (
        parse(f"g (float[1, 8] x) => (a, alarm) {{ {ALARM} }}", **CONSTANTS),
        {"x": X},
    ),
    "element 4 of output 'y' is the same in every sample": (
        parse(
            f"g (float[1, 8] x) => (y) {{ {ALARM}  y = Concat <axis = 1> (a, alarm) }}", **CONSTANTS
        ),
        {"x": X},
    ),
    "element 3 of output 'y' is the same in every sample": (
        parse(
            f"g (float[1, 8] x) => (y) {{ {LEVELS} }}", **CONSTANTS, at=np.float32([0, 1, 2, 50])
        ),
        {"x": X},
    ),
}


def convert(model, data, quantize="int16", **options):
    return tosa_tools.convert(
        model, quantize=quantize, calibration=data, target="ethos-u85", **options
    )


@pytest.mark.parametrize("quantize", ["int8", "auto"])
@pytest.mark.parametrize("fault", CASES)
def test_poor_data_is_refused_unless_no_accuracy_is_asked(fault, quantize):
    with pytest.raises(tosa_tools.ConversionError, match=fault):
        convert(*CASES[fault], quantize)
    assert any(fault in line for line in convert(*CASES[fault], quantize, min_snr=0).warnings)


def test_what_no_input_reaches_need_not_vary():
    text = """g (float[1, 8] x, int32[1] n) => (y, m) {
        a = MatMul (x, w)  y = Concat <axis = 1> (a, anchors)  m = Add (n, n) }"""
    model = parse(text, **CONSTANTS, anchors=np.float32([[1, 2]]))
    assert convert(model, {"x": X, "n": np.int32([3])}).snr_db["y"] > 30


@pytest.mark.parametrize(
    "tail",
    [
        "b = Reshape (a, square)  y = Greater (b, one)",
        "b = ReduceMax <keepdims = 1> (a)  y = GreaterOrEqual (a, b)",
    ],
)
def test_a_pixel_of_a_mask_and_a_class_need_not_ever_be_on(tail):
    text = f"g (float[1, 8] x) => (y) {{ m = MatMul (x, w)  a = Add (m, c)  {tail} }}"
    model = parse(text, **CONSTANTS, c=np.float32([0, 0, 0, -30]), square=np.int64([1, 1, 2, 2]))
    assert convert(model, {"x": X}).agreement["y"] > 0.95


def test_equal_samples_share_a_fold():
    samples = [Sample("", {"x": x}) for x in np.tile(X[:32], (2, 1, 1))]
    folds = Folds.of(samples).by_sample(range(64))
    assert folds[:32] == folds[32:] and sorted(folds) == sorted([0, 1, 2, 3] * 16)


def stateful(update, result="c = Sub (x, next)  y = MatMul (c, w)", **constants):
    text = f"g (float[1, 8] x, float[1, 8] s) => (y, next) {{ {update}  {result} }}"
    return parse(text, **CONSTANTS, **{name: np.float32(x) for name, x in constants.items()})


def mean_with(rate):
    return stateful(
        "a = Mul (s, keep)  b = Mul (x, rate)  next = Add (a, b)", keep=1 - rate, rate=rate
    )


def streamed_snr(model, converted, frames):
    ours = theirs = np.zeros((1, 8), np.float32)
    pairs = []
    for x in frames:
        wanted = run_onnxruntime(model, {"x": x, "s": theirs})
        got = tosa_tools.run(converted, {"x": x, "s": ours}, real=True)
        ours, theirs = got["next"], wanted["next"]
        pairs.append((got["y"], wanted["y"]))
    got, wanted = np.swapaxes(pairs[len(pairs) // 2 :], 0, 1)
    return 10 * np.log10(wanted.var(0).mean() / np.square(got - wanted).mean())


def test_a_state_that_is_given_once_is_the_initial_one():
    model, data = mean_with(0.2), {"x": X, "s": np.zeros((1, 8))}
    given, left_out = (convert(model, x, states={"s": "next"}) for x in (data, {"x": X}))
    assert given.to_bytes() == left_out.to_bytes()
    assert tosa_tools.diff(model, given, inputs=data).states == {"s": "next"}


@pytest.mark.parametrize("quantize", ["int16", "auto"])
def test_a_slow_state_is_sized_for_where_it_settles(quantize):
    model = mean_with(0.01)
    converted = convert(model, {"x": X[:16] + 5}, quantize, states={"s": "next"})
    assert streamed_snr(model, converted, random((500, 1, 8), seed=2) * 0.8 + 5) > 22


GROWING = {
    "a sum": stateful("next = Add (s, x)"),
    "a count that only the caller reads": stateful("next = Add (s, one)", "y = MatMul (x, w)"),
    "a weight of one over a count": stateful("next = Add (s, one)", "y = Div (x, next)"),
    "an explosion": stateful("a = Mul (s, far)  next = Add (a, x)"),
}


@pytest.mark.parametrize("name", GROWING)
def test_a_state_that_grows_without_end_is_refused(name, monkeypatch):
    monkeypatch.setattr(settling, "_MOST_STEPS", 512)
    with pytest.raises(tosa_tools.ConversionError, match="state 's' still grows"):
        convert(GROWING[name], {"x": X[:16]}, states={"s": "next"})


CENTRED = X[:16] - X[:16].mean(0)
TIMER = "late = Greater (next, at)  n = Neg (x)  y = Where (late, n, x)"


@pytest.mark.parametrize(
    "model",
    [stateful("next = Add (s, x)"), stateful("next = Add (s, one)", TIMER, at=1e5)],
    ids=["a sum of centred data", "a timer"],
)
def test_growth_that_the_samples_hide_is_refused(model, monkeypatch):
    monkeypatch.setattr(settling, "_MOST_STEPS", 512)
    with pytest.raises(tosa_tools.ConversionError, match="state 's' still grows"):
        convert(model, {"x": CENTRED}, states={"s": "next"})


def test_a_leaky_sum_of_centred_data_is_sized_for_where_it_wanders(monkeypatch):
    monkeypatch.setattr(settling, "_SPARE_STEPS", 512)
    model = stateful("a = Mul (s, keep)  next = Add (a, x)", keep=0.99)
    converted = convert(model, {"x": CENTRED}, states={"s": "next"})
    assert streamed_snr(model, converted, random((400, 1, 8), seed=2)) > 25


def test_a_state_that_holds_its_peak_has_room_for_a_higher_one():
    model = stateful("next = Max (s, x)", "y = Sub (next, x)")
    converted = convert(model, {"x": X}, "auto", states={"s": "next"})
    assert streamed_snr(model, converted, random((600, 1, 8), seed=2)) > 22


def test_of_a_long_run_only_the_ends_are_measured_and_the_state_gets_32_bits(monkeypatch):
    monkeypatch.setattr(settling, "_SPARE_STEPS", 0)
    monkeypatch.setattr(settling, "_KEPT_STEPS", 32)
    model, totals = mean_with(0.005), set()
    options = {"states": {"s": "next"}, "progress": lambda _, total: totals.add(total)}
    converted = convert(model, {"x": X[:16] + 3}, **options)
    assert converted.inputs[1].dtype == "INT32" and max(totals) <= 8 * 64
    assert streamed_snr(model, converted, random((800, 1, 8), seed=2) * 0.8 + 3) > 30


def test_a_state_with_a_long_memory_is_updated_with_16_bit_weights(monkeypatch):
    monkeypatch.setattr(settling, "_SPARE_STEPS", 64)
    update = "[mix] m = MatMul (x, u)  a = Mul (s, keep)  next = Add (a, m)"
    model = stateful(update, keep=0.9, u=random((8, 8)))
    converted = convert(model, {"x": X[:16]}, "auto", states={"s": "next"})
    assert converted.precision["mix"].weight_bits == 16


def test_a_cell_may_grow_once_its_tanh_has_saturated():
    model = stateful("next = Add (s, one)", "a = Tanh (next)  b = Mul (a, x)  y = MatMul (b, w)")
    converted = convert(model, {"x": X}, states={"s": "next"})
    assert streamed_snr(model, converted, np.tile(X, (4, 1, 1))) > 30
