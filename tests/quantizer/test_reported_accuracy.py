"""The signal-to-noise ratio that a conversion reports is the one that its user will find."""

import numpy as np
import pytest

import tosa_tools
from tests.quantizer.test_calibration import calibrated
from tests.support.models import make_model, node, random, run_onnxruntime
from tests.support.quantized import run_real, snr_db

DATA = random((24, 1, 4, 6, 6))


def about_mean(got, wanted):
    return snr_db(np.array(got) - np.mean(wanted), np.array(wanted) - np.mean(wanted))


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
        calibrated(model, "int8", {"x": DATA}, io_layout=io_layout)
    assert 25 < calibrated(model, "int16", {"x": DATA}, io_layout=io_layout).snr_db["y"] < 50


def test_an_output_far_from_zero_is_judged_about_its_mean():
    model = make_model([node("Add", "xc", "y")], {"x": DATA[0]}, constants={"c": np.float32(100)})
    converted = calibrated(model, "int8", {"x": DATA})
    got = [run_real(converted, {"x": x})["y"] for x in DATA]
    assert converted.snr_db["y"] == pytest.approx(about_mean(got, DATA + 100), abs=0.1)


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
