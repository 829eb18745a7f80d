import numpy as np
import pytest

from tests.support.onnx_text import SAMPLES, parse
from tosa_tools import UsageError, convert, diff
from tosa_tools.runtime.io_params import input_params, output_params

LSTM, STATES = SAMPLES / "streaming_lstm.onnx", {"h": "h_next", "c": "c_next"}
FRAMES = np.random.default_rng(0).uniform(-0.01, 0.03, (40, 1, 1, 16)).astype(np.float32)


def accumulator(leak):
    text = "g (float[2] x, float[2] s) => (float[2] next) { k = Mul (s, leak)  next = Add (k, x) }"
    return parse(text, leak=np.float32(leak))


def test_an_error_too_small_for_one_step_shows_as_drift():
    source, model = accumulator(1), convert(accumulator(1.0005))
    ones = np.ones((30, 2))
    assert diff(source, model, inputs={"x": ones, "s": ones}).ok
    for inputs in ({"x": ones}, {"x": ones, "s": np.zeros(2)}, {"x": ones, "s": ones * 0}):
        found = diff(source, model, inputs=inputs, states={"s": "next"}).to_json()
        errors = [step["outputs"]["next"]["max_abs_error"] for step in found["drift"]]
        steps = np.arange(1, 31)
        np.testing.assert_allclose(errors, (1.0005**steps - 1) / 0.0005 - steps, 1e-2, 1e-9)
        assert (found["ok"], found["first_failing_step"]) == (False, 5)


def test_the_first_sample_gives_the_initial_state():
    source = accumulator(1)
    inputs = {"x": np.ones((3, 2)), "s": [[10, 20], [-1, -1], [-1, -1]]}
    saved = {"next": [[11, 21], [12, 22], [13, 23]]}
    assert diff(convert(source), saved, inputs=inputs, states={"s": "next"}).ok


def test_seeded_steps():
    model = convert(LSTM)
    for reference in (LSTM, model):
        result = diff(reference, model, states=STATES)
        assert (result.ok, len(result.drift), result.data) == (True, 20, "20 steps of seed 0")
    assert diff(LSTM, model, steps=3).data == "3 samples of seed 0"


@pytest.mark.parametrize("target", ["generic", "integer"])
def test_a_calibrated_file_remembers_its_states_and_its_range(target):
    options = {"quantize": "int16", "calibration": FRAMES, "states": STATES, "target": target}
    model = convert(LSTM, **options)
    result = diff(LSTM, model, inputs=FRAMES)
    assert (result.ok, result.states, len(result.drift)) == (True, STATES, 40)
    assert diff(LSTM, model).ok
    assert diff(LSTM, model, states=STATES).ok
    assert 0.029 < input_params(model.inputs[0], model.graph).range.high < 0.06
    assert output_params(model.outputs[0]).range.high <= 1.01


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"states": {"hh": "h_next"}}, "no input is named 'hh'; did you mean 'h'"),
        ({"states": {"h": "hnext"}}, "did you mean 'h_next'"),
        ({"states": {"h": "score"}}, "does not fit input 'h'"),
        ({"steps": 0}, "int >= 1"),
        ({"steps": 2, "inputs": FRAMES}, "cannot go with `inputs`"),
    ],
)
def test_wrong_usage(options, message):
    with pytest.raises(UsageError, match=message):
        diff(LSTM, convert(LSTM), **options)
