"""Coarse weights, clipped ranges and missing labels are no fault, and hide no wrong gain."""

import numpy as np
import pytest

import tosa_tools
from tests.support.onnx_text import parse
from tests.support.spoiling import diverging, images, noise, with_spoiled_constant
from tosa_tools.comparison.layers.perturbation.constants import interpolation_errors
from tosa_tools.comparison.layers.systematic import SystematicError

SOURCE = parse(
    """g (float[1, 3, 12, 12] x) => (float[1, 32, 8, 8] y) {
        [first] a = Conv (x, w1)  b = Relu (a)  [second] y = Conv (b, w2)
    }""",
    w1=noise(16, 3, 3, 3, spread=0.2),
    w2=noise(32, 16, 3, 3, spread=0.1),
)


def converted():
    return tosa_tools.convert(SOURCE, quantize="int8", calibration=images(16), target="integer")


def position(model, is_wanted):
    return [i for i, operator in enumerate(model.graph.main.operators) if is_wanted(operator)][-1]


def with_coarse_weights(shift, gain):
    """Store the last weights with `shift` fewer bits, and make up for that in their RESCALE."""
    model = converted()
    at = position(model, lambda op: op.kind == "CONV2D")
    model = with_spoiled_constant(model, at, 1, lambda x: x / 2**shift)
    at = position(model, lambda op: op.kind == "RESCALE")
    model = with_spoiled_constant(model, at, 2, lambda x: x - shift)
    return with_spoiled_constant(model, at + 1, 1, lambda x: x * gain)


@pytest.mark.parametrize("shift", [3, 4, 5])
def test_coarse_weights_explain_their_noise_but_no_gain(shift):
    right = tosa_tools.diff(SOURCE, with_coarse_weights(shift, 1), inputs=images(4))
    assert right.ok and right.outputs[0].snr_db < 32
    wrong = tosa_tools.diff(SOURCE, with_coarse_weights(shift, 0.9), inputs=images(4))
    assert diverging(wrong) == ["second"]
    assert wrong.first_divergence.gain == pytest.approx(0.9, abs=0.03)


def test_saturation_at_a_tensor_without_a_label_is_no_fault():
    model, loud = converted(), {"x": images(2, seed=1)["x"].clip(-1, 1) * 2.5}
    labeled = tosa_tools.diff(SOURCE, model, inputs=loud)
    assert {layer.tensor: layer.saturated for layer in labeled.layers}["b"]
    for value in model.graph.main.values:
        value.labels = tuple(label for label in value.labels if label.tensor not in ("a", "b"))
    assert diverging(tosa_tools.diff(SOURCE, model, inputs=loud)) == []
    at = position(model, lambda op: op.kind == "CONV2D")
    wrong = with_spoiled_constant(model, at, 1, lambda x: x * 0.9)
    assert diverging(tosa_tools.diff(SOURCE, wrong, inputs=images(2))) == ["second"]


def test_a_jump_in_a_table_excuses_its_piece_but_a_spike_does_not():
    line, places = np.arange(513) * 10, np.arange(513)
    assert interpolation_errors(line + 1000 * (places > 200)).max() == 500
    assert interpolation_errors(line + 1000 * (places == 200)).max() == 0


def test_a_gain_of_the_faint_channels_alone_is_no_fault():
    signal = noise(64, 32) * np.where(np.arange(32) < 4, 1000, 1)
    for gains, expected in ((np.where(np.arange(32) < 4, 0, 0.1), None), (0.1, 1.1)):
        test = SystematicError(32, 0)
        test.add(signal, signal * gains, 0 * signal, np.ones(signal.shape, bool))
        assert test.gain == pytest.approx(expected)
