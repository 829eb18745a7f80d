"""A seeded run must let the signal through, and a mismatch that is the model's own is named so."""

import numpy as np
import pytest

from tests.support.onnx_text import parse
from tests.support.spoiling import noise, spoiled
from tosa_tools import convert, diff

WEIGHTS = {
    "w": noise(16, 400),
    "steps": np.arange(400),
    "hop": np.int64(200),
    "zero": np.float32(0),
    "one": np.float32(1),
    "fill": np.float32(-np.inf),
    "lowest": np.finfo(np.float32).min,
    "bias": noise(400),
    "secret": np.int64(123456),
}
MASKED = {
    "a length": (
        "int64[1] n, float[1, 1200] audio",
        "k = Div (n, hop)  m = Less (steps, k)  b = Where (m, a, zero)  "
        "c = ReduceMean (audio)  y = Mul (b, c)",
    ),
    "a length, and then a bias": (
        "int64[1] n, float[1, 1200] audio",
        "k = Div (n, hop)  m = Less (steps, k)  c = ReduceMean (audio)  d = Mul (a, c)  "
        "b = Where (m, d, zero)  y = Add (b, bias)",
    ),
    "lengths before a softmax": (
        "int64[8, 1] n",
        "m = Less (steps, n)  b = Where (m, a, fill)  y = Softmax (b)",
    ),
    "a mask that no trial recognises": (
        "int64[1, 400] n",
        "f = Cast <to = 1> (n)  g = Neg (f)  h = Add (g, one)  m = Mul (h, lowest)  "
        "b = Add (a, m)  y = Softmax (b)",
    ),
}


def model_of(inputs, body, outputs="y"):
    text = f"g (float[8, 16] x, {inputs}) => ({outputs}) {{ a = MatMul (x, w)  {body} }}"
    return parse(text, **{name: x for name, x in WEIGHTS.items() if name in text})


@pytest.mark.parametrize("kind", MASKED)
def test_the_draw_lets_the_signal_through(kind):
    source = model_of(*MASKED[kind])
    converted = convert(source)
    for reference in (source, converted):
        result = diff(reference, converted)
        assert (result.ok, result.warnings) == (True, [])
    assert diff(spoiled(source, "w"), converted).headline.startswith("Mismatch")


@pytest.mark.parametrize("hidden", ["zero", "fill", "bias"])
@pytest.mark.parametrize("outputs", ["y", "y, k"])
def test_without_a_signal_nothing_is_verified(hidden, outputs):
    body = f"m = Equal (n, secret)  y = Where (m, a, {hidden})  k = Add (n, secret)"
    source = model_of("int64[1] n", body, outputs)
    result = diff(source, converted := convert(source))
    assert (result.ok, result.headline) == (False, "Nothing was verified")
    assert "`inputs`" in result.warnings[0]
    assert diff(source, converted, inputs={"x": noise(8, 16), "n": [123456]}).ok


def test_one_silent_output_of_two_is_pointed_out():
    source = model_of("int64[1] n", "m = Equal (n, secret)  y = Where (m, a, zero)", "y, a")
    result = diff(source, convert(source))
    assert result.ok and "output 'y', so it is not verified" in result.warnings[0]


def test_zeros_that_depend_on_no_value_are_verified():
    source = parse("g (float[3] x) => (y) { s = Shape (x)  y = ConstantOfShape (s) }")
    assert diff(source, convert(source)).ok


def test_an_ill_conditioned_model_is_told_from_a_wrong_file():
    text = "g (float[4, 512] x) => (y) { y = MatMul (x, w) }"
    source = parse(text, w=noise(512, 64) - noise(512, 64).mean(0))
    level = {"x": np.full((4, 512), 100, np.float32)}
    nearly = parse(text, w=np.nextafter(noise(512, 64) - noise(512, 64).mean(0), 9))
    result = diff(source, convert(nearly), inputs=level)
    assert not result.ok and result.to_json()["outputs"][0]["ill_conditioned"]
    assert "ill-conditioned" in result.headline and "one-ulp" in result.warnings[0]
    result = diff(source, convert(spoiled(source, "w")))
    assert (result.headline, result.warnings) == ("Mismatch in 1 of 1 output", [])
