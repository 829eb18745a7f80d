"""`auto` reaches what 16 and 32 bits can, or names the place of the loss. onnxruntime judges."""

import numpy as np
import pytest

import tosa_tools
from tests.support.models import random, run_onnxruntime
from tests.support.onnx_text import parse
from tosa_tools.search.prediction.sensitivity import Sensitivity
from tosa_tools.support.errors import ConversionError

MEANS = np.array([101325, 0.01, 0.02, 1, 22, 45], np.float32)
SPREADS = np.array([600, 0.02, 0.03, 0.05, 5, 12], np.float32)
GRID = np.stack(np.meshgrid(*[np.linspace(-1, 1, 8, dtype=np.float32)] * 2), -1)[None]


def case(shape, body, scale=1, offset=0, **constants):
    arrays = {name: np.asarray(x, np.float32) for name, x in constants.items()}
    model = parse(f"g (float{list(shape)} x) => (y) {{ {body} }}", **arrays)
    return model, lambda count, seed: random((count, *shape), seed=seed) * scale + offset


def after_softmax(body):
    return case((1, 16), f"h = MatMul (x, w)  p = Softmax (h)  {body}", w=random((16, 10)), e=1e-7)


def signs(*shape):
    return np.sign(random(shape))


CASES = {
    "log of a softmax": after_softmax("t = Transpose (p)  y = Log (t)"),
    "log of a softmax with a floor": after_softmax("q = Add (p, e)  y = Log (q)"),
    "bilinear sampling": case(
        (1, 2, 8, 8),
        "f = Conv (x, w)  t = Transpose <perm = [0, 2, 3, 1]> (f)  g = Add (t, grid)"
        "  y = GridSample (x, g)",
        w=random((2, 2, 1, 1)) / 8,
        grid=GRID,
    ),
    "a threshold just beside a binary sum": case(
        (1, 32),
        "s = Sign (x)  h = Gemm (s, w, b)  t = Sign (h)  y = MatMul (t, v)",
        w=signs(32, 16),
        b=np.full(16, 2.002),
        v=signs(16, 4),
    ),
    "sensors that a normalisation scales": case(
        (1, 6, 4),
        "z = BatchNormalization (x, one, zero, m, v)  y = Conv (z, w)",
        *(x[:, None] for x in (SPREADS, MEANS)),
        one=np.ones(6),
        zero=np.zeros(6),
        m=MEANS,
        v=SPREADS**2,
        w=random((4, 6, 3)),
    ),
    "sensors whose scaler is in the weights": case(
        (1, 6),
        "h = Gemm (x, w, b)  y = Tanh (h)",
        SPREADS,
        MEANS,
        w=random((6, 8)) / SPREADS[:, None],
        b=-(MEANS / SPREADS) @ random((6, 8)),
    ),
    "a clipped quotient": case(
        (1, 16),
        "a = MatMul (x, w)  b = MatMul (x, v)  q = Div (a, b)  y = Clip (q, low, high)",
        w=random((16, 8)),
        v=random((16, 8), seed=1),
        low=-5,
        high=5,
    ),
    "a quiet channel through a SiLU": case(
        (1, 2, 8, 8),
        "s = Sigmoid (x)  a = Mul (x, s)  y = Conv (a, w)",
        np.array([60, 0.1], np.float32)[:, None, None],
        w=np.reshape([0.0005, 10], (1, 2, 1, 1)),
    ),
}


def auto(model, batch, **options):
    return tosa_tools.convert(
        model, target="ethos-u85", quantize="auto", calibration={"x": batch}, **options
    )


def unseen_snr(model, converted, batch):
    wanted = np.array([run_onnxruntime(model, {"x": x})["y"] for x in batch])
    got = np.array([tosa_tools.run(converted, {"x": x}, real=True)["y"] for x in batch])
    return 10 * np.log10(wanted.var(0).sum() / (np.square(got - wanted).mean(0).sum() + 1e-30))


@pytest.mark.parametrize("name", CASES)
def test_the_goal_holds_on_unseen_samples(name):
    model, draw = CASES[name]
    converted = auto(model, draw(64, 1), min_snr=20)
    assert unseen_snr(model, converted, draw(96, 2)) > 19
    assert tosa_tools.diff(model, converted, inputs={"x": draw(8, 3)}).ok


def test_a_refusal_names_the_node_that_loses_the_accuracy():
    body = "a = MatMul (x, w)  [lossy] b = AveragePool <kernel_shape = [2]> (a)  c = Sub (b, a2)"
    body = body.replace("a = MatMul (x, w)", "a2 = Slice (x, s, e, s2)  a = Identity (x)")
    text = f"g (float[1, 1, 9] x) => (y) {{ {body}  y = Tanh (c) }}"
    model = parse(text, s=np.array([0]), e=np.array([8]), s2=np.array([2]))
    with pytest.raises(ConversionError, match=r"node 'lossy'.*the loss is here"):
        auto(model, 1e5 + random((32, 1, 1, 9)))


def test_a_loss_that_the_prediction_missed_is_measured_and_widened_alone(monkeypatch):
    body = "a = MatMul (x, w)  [blind] b = Add (a, far)  r = Relu (b)  c = Sub (r, far)"
    body += "  d = MatMul (c, v)  e = Relu (d)  [last] y = MatMul (e, v)"
    weights = {"w": random((16, 64)) / 4, "v": random((64, 64)) / 8}
    model, draw = case((1, 16), body, far=np.linspace(10, 300, 64), **weights)
    predict = Sensitivity.noise

    def blind(self, groups):
        noise = predict(self, groups)
        missed = (g for g in groups if any(origin.node == "blind" for origin in g.origins))
        return noise | {group: dict.fromkeys(group.levels, 0.0) for group in missed}

    monkeypatch.setattr(Sensitivity, "noise", blind)
    converted = auto(model, draw(64, 1), min_snr=20)
    assert unseen_snr(model, converted, draw(32, 2)) > 19
    assert converted.precision["last"].weight_bits <= 8


def test_weights_that_lose_the_accuracy_do_not_widen_the_tensors_beside_them(monkeypatch):
    weights = {"w": random((64, 64)) / 8, "v": random((64, 64)) / 8}
    model, draw = case((1, 64), "a = MatMul (x, w)  b = Relu (a)  y = MatMul (b, v)", **weights)
    predict = Sensitivity.noise

    def hopeful(self, groups):
        noise = predict(self, groups)
        missed = next(group for group in groups if 2 in group.levels)
        return noise | {missed: {level: x / 100 for level, x in noise[missed].items()}}

    monkeypatch.setattr(Sensitivity, "noise", hopeful)
    options = {"quantize": "auto", "calibration": {"x": draw(64, 1)}, "min_snr": 20}
    converted = tosa_tools.convert(model, target="ethos-u55", **options)
    assert unseen_snr(model, converted, draw(32, 2)) > 19
    assert converted.inputs[0].dtype != "INT32"
