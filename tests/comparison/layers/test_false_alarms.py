"""Correct conversions must not diverge, even where rounding has large effects."""

import numpy as np
import pytest
from onnx import parser

import tosa_tools
from tests.support.onnx_text import parse
from tests.support.spoiling import cnn, diverging, hunt, images, noise
from tosa_tools.comparison.layers.perturbation.saturation import Saturation
from tosa_tools.runtime.labeled import labeled_values

# Each column sums to zero, so equal inputs leave only the rounding of the sum.
CANCELLING = noise(512, 64) - noise(512, 64).mean(0)
LEVEL = {"x": np.full((4, 512), 100, np.float32)}
DISCRETE = ["ArgMax <axis = 1> (a)", "Greater (a, zero)", "Floor (a)", "Sign (a)", "Sqrt (a)"]


def graph(body, **weights):
    return parse(f"g (float[4, 512] x) => (y) {{ {body} }}", **weights)


@pytest.mark.parametrize("last", DISCRETE)
def test_a_flip_after_cancellation_is_inherited(last):
    model = graph(f"a = MatMul (x, w)  y = {last}", w=CANCELLING, zero=np.float32(0))
    result = hunt(model, inputs=LEVEL)
    assert result.layers[0].own_snr_db < 40
    assert diverging(result) == []


@pytest.mark.parametrize("last", ["Floor", "Sign", "Sqrt"])
def test_a_flip_inside_a_function(last):
    model = graph("y = local.f (x, w)", w=CANCELLING)
    header = '<domain: "local", opset_import: ["" : 19]>'
    text = f"{header} f (x, w) => (y) {{ a = MatMul (x, w)  y = {last} (a) }}"
    model.functions.append(parser.parse_function(text))
    result = hunt(model, inputs=LEVEL)
    assert result.layers[0].own_snr_db < 40
    assert diverging(result) == []


def test_a_tie_is_no_excuse_for_the_wrong_comparison():
    right, wrong = (graph(f"y = {op} (x, t)", t=np.float32(100)) for op in ("Less", "LessOrEqual"))
    result = tosa_tools.diff(right, tosa_tools.convert(wrong), inputs=LEVEL, layers=True)
    assert diverging(result) == ["y"]


def test_nan_in_only_one_model_diverges():
    right, wrong = (graph(f"a = {op} (x)  y = Sqrt (a)") for op in ("Abs", "Neg"))
    result = tosa_tools.diff(right, tosa_tools.convert(wrong), layers=True)
    assert diverging(result) == ["a"]
    assert result.layers[1].to_json()["non_finite_mismatches"] > 0


def test_saturation_is_no_divergence():
    loud = {"x": images(1, seed=1)["x"] * 5}
    result = hunt(cnn(), inputs=loud, quantize="int8", calibration=images(8))
    assert diverging(result) == []
    assert result.outputs[0].is_clipped


@pytest.mark.parametrize("quantize", ["int8", "int16"])
@pytest.mark.parametrize(
    "last",
    [
        "Softmax (a)",
        "LogSoftmax (a)",
        "LayerNormalization (a, gain)",
        "Sigmoid (a)",
        "Exp (a)",
        "HardSwish (a)",
        "Softplus (a)",
        "Mul (a, a)",
        "ReduceMean (a)",
        "ReduceL2 (a)",
        "ArgMax <axis = 1> (a)",
        "Greater (a, gain)",
        "Floor (a)",
    ],
)
def test_calibrated_operators(quantize, last):
    model = graph(f"a = MatMul (x, w)  y = {last}", w=noise(512, 64, spread=0.05), gain=noise(64))
    data = {"x": noise(4, 4, 512)}
    converted = tosa_tools.convert(model, quantize=quantize, calibration=data, min_snr=0)
    for inputs in (data, None):
        assert diverging(tosa_tools.diff(model, converted, inputs=inputs, layers=True)) == []


@pytest.mark.parametrize("target", ["generic", "integer"])
@pytest.mark.parametrize(
    "middle",
    ["AveragePool <kernel_shape = [4], pads = [2, 2], count_include_pad = 1> (a)", "Add (a, a)"],
)
def test_a_tie_that_rounds_the_other_way_is_inherited_by_dequantize(target, middle):
    text = f"""g (float[5, 8, 5] x) => (y) {{
        q = QuantizeLinear (x, fine, zero)  a = DequantizeLinear (q, fine, zero)  b = {middle}
        r = QuantizeLinear (b, coarse, zero)  y = DequantizeLinear (r, coarse, zero)
    }}"""
    model = parse(text, fine=np.float32(1 / 64), coarse=np.float32(1 / 16), zero=np.int8(-3))
    result = hunt(model, target=target)
    assert result.outputs[0].largest_absolute.error > 0
    assert diverging(result) == []


@pytest.mark.parametrize("quantize", ["int8", "int16"])
def test_a_moderated_mask_is_judged_after_its_softmax(quantize):
    mask = np.triu(np.full((4, 4), -1e9, np.float32), 1)
    body = "t = Transpose (x)  a = MatMul (x, t)  b = Add (a, mask)  y = Softmax (b)"
    model, data = graph(body, mask=mask), {"x": noise(4, 4, 512, spread=0.06)}
    result = hunt(model, None, data, quantize=quantize, calibration=data)
    assert result.is_conversion_right


def test_a_constant_output_that_a_layer_also_reads():
    text = "g (float[64] x) => (c, y) { c = Neg (w)  y = Add (x, c) }"
    data = {"x": noise(4, 64, spread=0.01)}
    assert hunt(
        parse(text, w=noise(64)), None, data, quantize="int8", calibration=data
    ).is_conversion_right


def test_a_divisor_that_is_smaller_than_any_in_the_calibration():
    model = parse("g (float[512] x, float[512] b) => (y) { y = Div (x, b) }")
    b = np.abs(noise(16, 512, seed=1)) + 0.1
    data = {"x": b * np.tanh(noise(16, 512)), "b": b}
    converted = tosa_tools.convert(
        model, quantize="auto", calibration=data, min_snr=20, precision={"Div": "int8"}
    )
    for each in data.values():
        each[:, :8] *= np.geomspace(1e-3, 0.3, 8, dtype="f")
    result = tosa_tools.diff(model, converted, inputs=data)
    assert result.is_conversion_right and result.layers[-1].own_snr_db > 10


def test_a_quotient_beyond_its_32_bits_is_judged_with_the_next_layer():
    text = "g (float[512] a, float[512] b) => (y) { q = Div (a, b)  y = Atan (q) }"
    data = {"a": noise(4, 512), "b": noise(4, 512, seed=1)}
    result = hunt(parse(text), None, data, quantize="int8", calibration=data)
    assert result.is_conversion_right and not result.warnings


@pytest.mark.parametrize("quantize", ["int8", "int16"])
@pytest.mark.parametrize("operator", ["Add", "Sub", "Mul", "Max"])
@pytest.mark.parametrize("shape", [(64,), (1,), (4, 64)])
def test_a_constant_operand_that_dwarfs_the_signal(quantize, operator, shape):
    text = f"g (float[4, 64] x) => (y) {{ y = {operator} (x, w) }}"
    data = {"x": noise(4, 4, 64, spread=0.01)}
    model = parse(text, w=noise(*shape))
    assert hunt(model, None, data, quantize=quantize, calibration=data).is_conversion_right


def test_a_product_of_limbs_without_its_smallest_term():
    text = "g (float[54, 4, 5] x) => (y) { t = Transpose <perm = [0, 2, 1]> (x)  p = MatMul (x, t)"
    model, data = parse(text + "  y = Add (p, p) }"), {"x": noise(8, 54, 4, 5) ** 3}
    result = hunt(model, None, data, quantize="int16", calibration=data, target="ethos-u55")
    assert result.is_conversion_right


@pytest.mark.parametrize("join", ["Concat <axis = 1> (x, token)", "Pad (x, pads, fill)"])
def test_a_constant_that_is_widened_before_it_is_joined(join):
    model = parse(
        f"g (float[4, 8, 16] x) => (y) {{ j = {join}  m = Min (j, j)  y = Add (m, m) }}",
        token=noise(4, 1, 16),
        pads=[0, 1, 0, 0, 0, 0],
        fill=np.float32(0.37),
    )
    data = {"x": noise(8, 4, 8, 16)}
    result = hunt(model, None, data, quantize="auto", calibration=data, target="ethos-u55")
    assert result.is_conversion_right


def test_a_layer_that_reads_an_equal_tensor_from_another_branch():
    text = """g (float[2, 3, 6, 6] x) => (c, t, y) {
        c = Conv (x, w)  t = Transpose <perm = [0, 2, 3, 1]> (c)  r = Relu (c)  y = Conv (r, w) }"""
    model, data = parse(text, w=noise(3, 3, 1, 1)), {"x": noise(8, 2, 3, 6, 6)}
    result = hunt(model, None, data, quantize="auto", calibration=data, target="integer")
    assert result.is_conversion_right


def test_a_layer_that_reads_a_multiple_in_place_of_its_operand():
    text = """g (float[2, 8, 6, 6] x) => (p, y) {
        p = GlobalMaxPool (x)  t = Transpose <perm = [2, 0, 3, 1]> (p)
        d = Mul (two, t)  y = Min (d, t) }"""
    model, data = parse(text, two=np.float32([2])), {"x": noise(8, 2, 8, 6, 6)}
    result = hunt(model, None, data, quantize="int8", calibration=data, target="ethos-u55")
    assert result.is_conversion_right


def test_an_output_that_is_rounded_only_for_the_caller():
    text = """g (int8[1, 8, 6, 6] x) => (r, y) {
        d = DequantizeLinear (x, coarse)  t = Transpose <perm = [0, 1, 3, 2]> (d)
        r = Resize <mode = "linear"> (t, , factors)
        f = DequantizeLinear (w, coarse)  c = Conv (r, f)  y = QuantizeLinear (c, fine, zero) }"""
    constants = {"coarse": np.float32(0.01), "fine": np.float32(2e-5), "zero": np.int16(0)}
    w = np.int8(noise(2, 8, 1, 1) * 20)
    model = parse(text, 21, 10, w=w, factors=np.float32([1, 1, 1.5, 3]), **constants)
    converted = tosa_tools.convert(model, target="ethos-u55")
    assert tosa_tools.diff(model, converted).is_conversion_right


@pytest.mark.parametrize("loudness", [0.01, 0])
@pytest.mark.parametrize("precision", [{}, {"*": "int16"}])
def test_the_corrected_bias_of_coarse_weights_is_no_fault_in_silence(precision, loudness):
    model = parse("g (float[1, 32] x) => (y) { y = MatMul (x, w) }", w=noise(32, 32, spread=0.05))
    options = {"target": "ethos-u55", "calibration": {"x": noise(32, 1, 32)}, "min_snr": 15}
    converted = tosa_tools.convert(model, quantize="auto", precision=precision, **options)
    assert converted.precision["y"].weight_bits < 8
    quiet = {"x": noise(4, 1, 32, seed=4) * np.float32(loudness)}
    assert diverging(tosa_tools.diff(model, converted, inputs=quiet, layers=True)) == []


def test_a_value_that_rounds_to_one_step_beyond_its_range_counts_as_saturated():
    model, data = parse("g (float[4] x) => (y) { y = Neg (x) }"), {"x": noise(8, 4)}
    options = {"target": "integer", "quantize": "int8", "calibration": data, "min_snr": 0}
    converted = tosa_tools.convert(model, **options)
    (port,), labeled = converted.inputs, labeled_values(converted.graph.main)[0]
    tensor = (np.array([-128.9, -128.4, 127.4, 127.9]) - port.zero_point) * port.scale
    assert Saturation(()).given(labeled, tensor).tolist() == [-127, -128, 127, 126]
