"""The signal-to-noise ratio that a conversion reports is the one that its user will find."""

import numpy as np
import pytest

import tosa_tools
from tests.quantizer.test_calibration import calibrated
from tests.support.models import make_model, node, random, run_onnxruntime
from tests.support.onnx_text import parse
from tests.support.quantized import run_real, snr_db

DATA = random((24, 1, 4, 6, 6))


def about_mean(got, wanted):
    return snr_db(np.array(got) - np.mean(wanted, 0), np.array(wanted) - np.mean(wanted, 0))


@pytest.mark.parametrize("io_layout", ["onnx", "nhwc"])
def test_scores_beside_boxes_are_judged_by_themselves(io_layout):
    nodes = [
        node("Sigmoid", ["x"], ["scores"]),
        node("Mul", ["scores", "size"], ["boxes"]),
        node("Concat", ["boxes", "scores"], ["both"], axis=1),
        node("Transpose", ["both"], ["y"], perm=[0, 3, 1, 2]),
    ]
    model = make_model(nodes, {"x": DATA[0]}, constants={"size": np.float32(640)})
    with pytest.raises(tosa_tools.ConversionError, match="quantisation noise"):
        calibrated(model, "int8", {"x": DATA}, io_layout=io_layout, min_snr=None)
    assert 25 < calibrated(model, "int16", {"x": DATA}, io_layout=io_layout).snr_db["y"] < 50


def test_an_output_far_from_zero_is_judged_about_its_mean():
    model = make_model([node("Add", "xc", "y")], {"x": DATA[0]}, constants={"c": np.float32(100)})
    converted = calibrated(model, "int8", {"x": DATA})
    got = [run_real(converted, {"x": x})["y"] for x in DATA]
    assert converted.snr_db["y"] == pytest.approx(about_mean(got, DATA + 100), abs=0.3)


def test_a_uint8_output_is_read_as_unsigned():
    nodes = [node("Mul", "xa", "p"), node("Add", "pb", "q"), node("Cast", "q", "y", to=2)]
    model = make_model(nodes, {"x": DATA[0]}, constants={"a": np.float32(20), "b": np.float32(128)})
    converted = calibrated(model, "int16", {"x": DATA})
    assert converted.snr_db["y"] > 30 and not converted.warnings


def test_states_in_the_data_do_not_hide_the_drift():
    nodes = [node("Mul", "hk", "p"), node("Add", "px", "y")]
    frames, keep = random((200, 8)), np.float32(0.99)
    model = make_model(nodes, {"x": frames[0], "h": frames[0]}, constants={"k": keep})
    states = [np.zeros(8, np.float32)]
    for frame in frames[:-1]:
        states.append(run_onnxruntime(model, {"x": frame, "h": states[-1]})["y"])
    given, left_out = (
        calibrated(model, "int8", data, states={"h": "y"}).snr_db["y"]
        for data in ({"x": frames, "h": np.array(states)}, {"x": frames})
    )
    assert given == pytest.approx(left_out, abs=1)


def dense(inputs=64, outputs=16, tail="y = Identity (a)", **constants):
    text = f"g (float[1, {inputs}] x) => (y) {{ a = MatMul (x, w)  {tail} }}"
    return parse(text, **{"w": random((inputs, outputs)) / inputs**0.5} | constants)


def both(model, converted, data):
    """Return what the file and onnxruntime give, as [samples, elements]."""
    got = [tosa_tools.run(converted, {"x": x}, real=True)["y"] for x in data]
    wanted = [run_onnxruntime(model, {"x": x})["y"] for x in data]
    return (np.array(each, float).reshape(len(data), -1) for each in (got, wanted))


def by_column(model, converted, data):
    got, wanted = both(model, converted, data)
    return 10 * np.log10(wanted.var(0) / np.square(got - wanted).mean(0))


def convert(model, data, quantize="auto", **options):
    return tosa_tools.convert(
        model, quantize=quantize, calibration={"x": data}, target="ethos-u55", **options
    )


@pytest.mark.parametrize("quantize", ["int16", "auto"])
def test_weights_that_are_fitted_to_few_samples_do_not_flatter_the_figure(quantize):
    model, data = dense(256), random((216, 1, 256), seed=1)
    converted = convert(model, data[:16], quantize)
    unseen, fitted = (about_mean(*both(model, converted, x)) for x in (data[16:], data[:16]))
    assert fitted > unseen + 2
    assert converted.snr_db["y"] == pytest.approx(unseen, abs=1)


def test_each_quantity_of_a_regressor_survives():
    units = {"k": np.float32([800, 8, 0.1]), "c": np.float32([101_300, 15, 0.5])}
    model = dense(8, 3, "b = Mul (a, k)  y = Add (b, c)", **units)
    data = random((200, 1, 8), seed=1)
    assert by_column(model, convert(model, data[:100]), data[100:]).min() > 23
    with pytest.raises(tosa_tools.ConversionError, match="20 dB is asked for"):
        convert(model, data, "int16")


def test_anchors_are_no_signal():
    model = dense(tail="y = Add (a, anchors)", anchors=np.arange(16, dtype=np.float32) * 40)
    data = random((128, 1, 64), seed=1)
    assert convert(model, data, "int8", min_snr=0).snr_db["y"] < 6
    assert by_column(model, convert(model, data[:64]), data[64:]).min() > 23


CHOICES = {
    "label": "y = ArgMax <axis = 1> (a)",
    "label as a float": "b = ArgMax <axis = 1> (a)  y = Cast <to = 1> (b)",
    "decision": "y = Greater (a, zero)",
    "selected": "b = ArgMax <axis = 1> (a)  y = GatherElements <axis = 1> (x, b)",
}


@pytest.mark.parametrize("name", CHOICES)
def test_a_choice_has_an_agreement_and_no_decibels(name):
    model, data = dense(tail=CHOICES[name], zero=np.float32(0)), random((400, 1, 64), seed=1)
    options = {"quantize": "auto", "calibration": {"x": data[:200]}, "target": "ethos-u85"}
    converted = tosa_tools.convert(model, **options)
    assert converted.snr_db == {} and 0.95 <= converted.agreement["y"] <= 1
    got, wanted = both(model, converted, data[200:])
    assert (share := np.isclose(got, wanted, atol=0.25).mean()) > 0.94
    found = tosa_tools.diff(model, converted, inputs={"x": data[200:]}).to_json()
    assert found["agreement"]["y"] == pytest.approx(share, abs=0.01)
    assert found["outputs"][0]["snr_db"] is None


def test_labels_that_flip_too_often_are_refused():
    model = dense(tail="b = Add (a, far)  y = ArgMax <axis = 1> (b)", far=np.full(16, 99, "f"))
    with pytest.raises(tosa_tools.ConversionError, match=r"agrees .* and 95.0% is asked for"):
        convert(model, random((64, 1, 64)), "int8")


def test_few_samples_leave_room_beyond_their_extremes():
    model, data = dense(1, 1), random((516, 1, 1), seed=1)
    converted = convert(model, data[:16], "int8", min_snr=0)
    assert converted.inputs[0].scale * 255 > 1.4 * np.ptp(data[:16])
    assert by_column(model, converted, data[16:]).min() > 25


@pytest.mark.parametrize("quantize", ["int8", "int16", "auto"])
@pytest.mark.parametrize("tail", ["y = Sigmoid (b)", "y = Softmax (b)"])
def test_a_probability_can_reach_certainty_though_no_sample_did(tail, quantize):
    constants = {"w": np.ones((64, 2), "f") * [0.1, 0], "c": np.float32([-2, 0])}
    model = dense(
        tail=f"b = Add (a, c)  {tail}", **{k: np.float32(v) for k, v in constants.items()}
    )
    converted = convert(model, random((64, 1, 64)), quantize, min_snr=0)
    got, wanted = both(model, converted, np.full((1, 1, 64), 1.25, np.float32))
    assert wanted[0, 0] > 0.99 and got[0, 0] > 0.96


ALARMS = {
    "sigmoid": "y = Sigmoid (s)",
    "hard": "y = HardSigmoid <alpha = 0.06> (s)",
    "all clear": "p = Sigmoid (s)  y = Sub (one, p)",
    "per cent": "p = Sigmoid (s)  y = Mul (p, k)",
    "second level": "t = Add (s, levels)  y = Sigmoid (t)",
}


@pytest.mark.parametrize("name", ALARMS)
def test_an_alarm_that_is_calibrated_on_normal_data_fires_on_anomalies(name):
    distance = "d = Sub (x, a)  q = Mul (d, d)  e = ReduceMean (q)  m = Mul (e, k)  s = Sub (m, b)"
    numbers = {"w": np.full((8, 8), 1 / 8), "k": 100, "b": 6, "one": 1, "levels": [0, 6]}
    constants = {key: np.float32(x) for key, x in numbers.items()}
    model = dense(8, 8, f"{distance}  {ALARMS[name]}", **constants)
    normal = random((64, 1, 1), seed=1) + random((64, 1, 8), seed=2) / 20
    converted = convert(model, normal, "int16", min_snr=0)
    assert by_column(model, converted, random((64, 1, 8), seed=3) / 4).min() > 25


def test_32_bits_hold_far_more_than_the_samples_showed():
    model, data = dense(tail="y = Relu (a)"), random((32, 1, 64))
    converted = convert(model, data, "int16", io_types={"x": "int32", "y": "int32"})
    assert about_mean(*both(model, converted, data * 10)) > 30


STEPS = {
    "sign": "y = Sign (a)",
    "shifted": "b = Sub (a, half)  y = Sign (b)",
    "at least": "b = GreaterOrEqual (a, zero)  y = Where (b, half, minus)",
    "less": "b = Less (a, zero)  y = Cast <to = 1> (b)",
}


@pytest.mark.parametrize("quantize", ["int8", "int16"])
@pytest.mark.parametrize("source", ["a = MatMul (x, w)", "a = Identity (x)"])
@pytest.mark.parametrize("name", STEPS)
def test_a_step_function_keeps_both_sides(name, source, quantize):
    numbers = {"half": np.float32(0.5), "zero": np.float32(0), "minus": np.float32(-1)}
    text = f"g (float[1, 64] x) => (y) {{ {source}  {STEPS[name]} }}"
    model, data = parse(text, w=random((64, 64)) / 8, **numbers), random((16, 1, 64), seed=1)
    got, wanted = both(model, convert(model, data, quantize, min_snr=0), data)
    assert np.isclose(got, wanted, atol=0.02).mean() > 0.97


@pytest.mark.parametrize("kind", ["Floor", "Ceil", "Round"])
def test_a_staircase_that_no_table_follows_is_exact(kind):
    model, data = parse(f"g (float[64] x) => (y) {{ y = {kind} (x) }}"), random((16, 64)) * 2
    got, wanted = both(model, convert(model, data, "int16"), data)
    assert np.isclose(got, wanted, atol=0.01).mean() > 0.995


@pytest.mark.parametrize("quantize", ["int16", "auto"])
def test_a_function_that_no_table_follows_is_named_with_the_way_on(quantize):
    model = parse("g (float[64] x) => (y) { y = Sin (x) }")
    with pytest.raises(tosa_tools.ConversionError, match=r"too often.*narrow its input's range"):
        convert(model, random((16, 64)) * 1000, quantize)


def test_a_threshold_that_never_flipped_is_not_called_exact():
    model = dense(8, 1, "b = Greater (a, zero)  y = Cast <to = 1> (b)", zero=np.float32(0))
    data = random((1040, 1, 8), seed=1)
    with pytest.raises(tosa_tools.ConversionError, match="never flipped, but so few samples"):
        convert(model, data[:40], "int16")
    converted = convert(model, data[:40])
    got, wanted = both(model, converted, data[40:])
    assert converted.snr_db["y"] < 25 and np.abs(got - wanted).sum() < 1.5
    assert converted.widened[0].snr_db_at_8_bits < 40


@pytest.mark.parametrize(("scale", "is_refused"), [(0.13, True), (0.02, False)])
def test_a_proven_bound_that_leaves_no_precision_asks_for_calibration(scale, is_refused):
    text = """g (float[64] x) => (y) {
        q = QuantizeLinear (x, s, z)  d = DequantizeLinear (q, s, z)  y = Exp (d) }"""
    model, data = parse(text, s=np.float32(scale), z=np.int8(0)), random((32, 64)) / 2
    options = {"quantize": "int16", "calibration": {"x": data}} if is_refused else {}
    if is_refused:
        with pytest.raises(tosa_tools.ConversionError, match=r"no precision.*calibration"):
            tosa_tools.convert(model, target="ethos-u85")
    converted = tosa_tools.convert(model, target="ethos-u85", **options)
    assert about_mean(*both(model, converted, data)) > 40


TAILS = {
    "exponential": "y = Exp (d)",
    "beside probabilities": "e = Exp (d)  p = Sigmoid (d)  y = Concat <axis = 0> (p, e)",
    "softplus": "y = Softplus (d)",
}


@pytest.mark.parametrize("scale", [0.04, 0.06, 0.1, 0.2])
@pytest.mark.parametrize("name", TAILS)
def test_a_float_tail_is_right_away_from_the_zero_point_or_asks_for_calibration(name, scale):
    text = f"""g (float[64] x) => (y) {{
        q = QuantizeLinear (x, s, z)  d = DequantizeLinear (q, s, z)  {TAILS[name]} }}"""
    model, data = parse(text, s=np.float32(scale), z=np.int8(0)), random((64, 64)) / 3 - 3
    try:
        converted = tosa_tools.convert(model, target="ethos-u55")
    except tosa_tools.ConversionError as error:
        assert "calibration" in str(error) and scale > 0.05 and name != "softplus"
    else:
        assert by_column(model, converted, data).min() > 20


def test_an_offset_that_would_take_all_of_16_bits_gets_32():
    text = """g (float[64] x) => (y) {
        q = QuantizeLinear (x, s, z)  d = DequantizeLinear (q, s, z)  y = Add (d, far) }"""
    model = parse(text, s=np.float32(0.03), z=np.int8(0), far=random((64,)) * 1e4)
    converted = tosa_tools.convert(model, target="ethos-u85")
    assert converted.outputs[0].dtype == "INT32"
    assert about_mean(*both(model, converted, random((16, 64)))) > 40
