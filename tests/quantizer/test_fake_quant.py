"""Each layer of a lowering loses no more than the fake-quant graph of its plan."""

import numpy as np
import onnx
import pytest

import tosa_tools
from tests.support.onnx_text import SAMPLES, parse
from tests.support.spoiling import cnn, images, noise, recurrent
from tosa_tools.options import ConvertOptions
from tosa_tools.pipeline.build import build
from tosa_tools.pipeline.importing import Source
from tosa_tools.pipeline.lowering_check import excessive_losses
from tosa_tools.pipeline.prepare import prepare
from tosa_tools.pipeline.progress import Passes
from tosa_tools.quantizer.lowering import products, rules
from tosa_tools.quantizer.planning.rules import plan_precisions
from tosa_tools.spec.types import DType

ROWS = {"x": noise(8, 4, 64)}


def after_a_product(last):
    text = f"g (float[4, 64] x) => (y) {{ a = MatMul (x, w)  b = MatMul (x, v)  y = {last} }}"
    weights = {"w": noise(64, 32, spread=0.15), "v": noise(64, 32, spread=0.15, seed=1)}
    return parse(text, **weights, gain=noise(32))


def losses(model, data, quantize="int8", target="integer"):
    options = ConvertOptions(quantize=quantize, calibration=data, target=target, min_snr=0)
    prepared = prepare(Source(model, None), options, Passes(None))
    fit = prepared.whole
    plan = plan_precisions(fit.graph, fit.config.statistics, DType(quantize.upper()))
    found = excessive_losses(fit, plan, build(fit, plan).graph, prepared.data.samples)
    # Tables and multipliers have 16 bits, so nothing gets far beyond this.
    return [loss.origin.node for loss in found if loss.lowered.snr_db < 70]


NETWORKS = {
    "cnn": (cnn, images(8)),
    "lstm": (lambda: recurrent("LSTM"), {"x0": noise(8, 6, 1, 8)}),
    "gru": (lambda: recurrent("GRU"), {"x0": noise(8, 6, 1, 8)}),
    "keyword spotter": (
        lambda: onnx.load(SAMPLES / "keyword_spotter.onnx"),
        {"features": noise(4, 1, 1, 49, 10)},
    ),
}


@pytest.mark.parametrize(("quantize", "target"), [("int8", "ethos-u85"), ("int16", "ethos-u55")])
@pytest.mark.parametrize("name", NETWORKS)
def test_networks(name, quantize, target):
    model, data = NETWORKS[name]
    assert losses(model(), data, quantize, target) == []


@pytest.mark.parametrize("quantize", ["int8", "int16"])
@pytest.mark.parametrize(
    "last",
    [
        *(f"{name} (a)" for name in ("Softmax", "LogSoftmax", "Sigmoid", "Exp", "HardSwish")),
        *(f"{name} (a)" for name in ("LeakyRelu", "Abs", "ReduceMean", "ReduceL2", "ReduceMax")),
        *(f"{name} (a, b)" for name in ("Add", "Sub", "Mul", "Max", "Concat <axis = 0>")),
        *(f"{name} (a, gain)" for name in ("Add", "Mul", "PRelu", "LayerNormalization")),
        "Gemm <transB = 1> (a, b)",
    ],
)
def test_operators(last, quantize):
    assert losses(after_a_product(last), ROWS, quantize) == []


def test_a_rule_that_rounds_too_coarsely_is_found(monkeypatch):
    def add_in_8_bits(context, operator):
        operands = (context.operands.narrow(value, DType.INT8) for value in operator.inputs)
        return context.arithmetic.add("ADD", *operands)

    monkeypatch.setitem(rules.RULES, "ADD", add_in_8_bits)
    assert sorted(losses(after_a_product("Add (a, b)"), ROWS, "int16")) == ["a", "b"]


def test_a_refusal_names_the_node_whose_integer_form_is_at_fault(monkeypatch):
    convolve = products.convolve
    monkeypatch.setattr(rules, "convolve", lambda *given: convolve(*given).times(0.7))
    model = parse(
        "g (float[4, 64] x) => (y) { [dense] y = MatMul (x, w) }", w=np.eye(64, dtype="f")
    )
    with pytest.raises(tosa_tools.ConversionError, match=r"'dense'.*integer form gives 10 dB"):
        tosa_tools.convert(model, quantize="int8", calibration={"x": noise(32, 4, 64)})
