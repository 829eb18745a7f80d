"""Models whose plain ranges would leave too few bits. onnxruntime judges on unseen samples."""

import numpy as np
import onnx
import pytest
from onnx import numpy_helper
from onnxruntime.quantization import QuantType, quantize_dynamic

import tosa_tools
from tests.quantizer.test_calibration import calibrated, samples, unseen_snr
from tests.support.models import count_operators, make_model, node, random, run_onnxruntime
from tests.support.onnx_text import parse
from tests.support.quantized import assert_integer_only, run_real, snr_db, stored
from tests.support.spoiling import spoiled

IMAGE = (1, 8, 12, 12)
SIZES = np.geomspace(1, 200, 8).astype(np.float32)


def two_filters(first=1.0, second=1.0):
    text = """g (float[1, 8, 12, 12] x) => (y) {
        a = Conv (x, w1)  b = Relu (a)
        c = MaxPool <kernel_shape = [2, 2]> (b)  y = Conv (c, w2) }"""
    return parse(text, w1=random((8, 8, 3, 3)) * first, w2=random((8, 8, 3, 3), seed=1) * second)


def passes(model, converted, batch):
    return tosa_tools.diff(model, converted, inputs={"x": batch}).ok


def test_one_loud_sample_does_not_set_the_ranges():
    text = "g (float[1, 8, 12, 12] x) => (y) { a = Conv (x, w)  y = Tanh (a) }"
    model, data = parse(text, w=random((8, 8, 3, 3)) / 8), samples(280, 1, IMAGE)
    loud = np.concatenate([data, data[:1] * 8])
    clean, spoilt = (
        unseen_snr(model, calibrated(model, "int8", {"x": x}), samples(8, 2, IMAGE))
        for x in (data, loud)
    )
    assert spoilt > clean - 2


def test_channels_are_equalised_between_filters(tmp_path):
    model = two_filters(SIZES[:, None, None, None], 1 / SIZES[:, None, None])
    converted, unseen = (
        calibrated(model, "int8", {"x": samples(24, 1, IMAGE)}),
        samples(8, 2, IMAGE),
    )
    assert unseen_snr(model, converted, unseen) > 30 and "MUL" not in count_operators(converted)
    converted.save(path := tmp_path / "model.tosa")
    assert passes(model, path, unseen)


@pytest.mark.parametrize("weights", ["w1", "w2"])
def test_the_verdict_sees_through_equalised_channels(weights):
    model = two_filters(SIZES[:, None, None, None], 1 / SIZES[:, None, None])
    converted = calibrated(spoiled(model, weights), "int8", {"x": samples(24, 1, IMAGE)})
    assert not passes(model, converted, samples(8, 2, IMAGE))


def test_outlier_channels_after_a_normalisation_move_into_the_weights():
    gains = np.where(np.arange(64) % 16, 1, 60).astype(np.float32)
    text = "g (float[8, 64] x) => (y) { a = LayerNormalization (x, gains)  y = MatMul (a, w) }"
    model = parse(text, gains=gains, w=random((64, 32)) / gains[:, None])
    converted, unseen = (
        calibrated(model, "int8", {"x": samples(24, 1, (8, 64))}),
        samples(8, 2, (8, 64)),
    )
    assert unseen_snr(model, converted, unseen) > 24 and passes(model, converted, unseen)


def tones(count, seed):
    """Tones whose levels span 70 dB, over faint noise."""
    rng = np.random.default_rng(seed)
    levels, speeds = (
        10 ** rng.uniform(-3.5, 0, (count, 1, 1, 1)),
        rng.uniform(0, 3, (count, 1, 1, 1)),
    )
    waves = levels * np.sin(speeds * np.arange(256)) + rng.normal(0, 3e-4, (count, 1, 1, 256))
    return waves.astype(np.float32)


def log_spectrum(tail):
    angles = np.outer(np.arange(16), np.arange(32))[:, None] * np.pi / 16
    text = f"""g (float[1, 1, 256] x) => (y) {{
        re = Conv <strides = [16]> (x, cos)  im = Conv <strides = [16]> (x, sin)
        a = Mul (re, re)  b = Mul (im, im)  p = Add (a, b)  {tail}  y = Log (f) }}"""
    constants = {
        "cos": np.cos(angles) * np.hanning(32),
        "sin": np.sin(angles) * np.hanning(32),
        "bands": np.repeat(np.eye(4), 4, 0) * np.linspace(0.2, 1, 16)[:, None],
        "floor": 1e-9,
    }
    used = {name: np.float32(data) for name, data in constants.items() if name in text}
    return parse(text, **used)


@pytest.mark.parametrize(
    "tail",
    [
        "t = Transpose <perm = [0, 2, 1]> (p)  m = MatMul (t, bands)  f = Add (m, floor)",
        "f = Max (p, floor)",
        "r = Sqrt (p)  t = Transpose <perm = [0, 2, 1]> (r)  f = MatMul (t, bands)",
    ],
)
def test_the_logarithm_of_a_power_spectrum(tail):
    model = log_spectrum(tail)
    converted = calibrated(model, "auto", {"x": tones(48, 1)}, "ethos-u85", min_snr=27)
    unseen = tones(24, 2) * np.float32(0.9)
    assert unseen_snr(model, converted, unseen) > 30 and passes(model, converted, unseen[:2])
    assert unseen_snr(model, calibrated(model, "int16", {"x": tones(48, 1)}), unseen) > 18
    assert_integer_only(converted, stored(converted, {"x": np.sign(unseen[0]) * 1e9}))


def test_a_square_that_saturates_in_32_bits_is_no_fault():
    model = log_spectrum("t = Transpose <perm = [0, 2, 1]> (p)  f = MatMul (t, bands)")
    hiss = samples(24, 1, (1, 1, 256)) * np.geomspace(1e-4, 1, 24, dtype="f")[:, None, None, None]
    converted = calibrated(model, "int16", {"x": np.random.default_rng(0).permutation(hiss)})
    # A tone is no louder than the hiss, but all its power is in one bin.
    tone = np.abs(hiss).max() * np.sin(np.arange(256, dtype="f") * 0.6)[None, None]
    assert tosa_tools.diff(model, converted, inputs={"x": tone}).is_conversion_right


CAUSAL = np.tril(np.ones((8, 8), bool))
SCORES = "t = Transpose <perm = [0, 1, 3, 2]> (x)  p = MatMul (x, t)  s = Mul (p, scale)"
WEIGHED = "w = Softmax (m)  y = MatMul (w, x)"
MASKS = {
    "constant": (f"{SCORES}  m = Add (s, additive)  {WEIGHED}", None),
    "where": (f"{SCORES}  m = Where (causal, s, hidden)  {WEIGHED}", None),
    "given": (f"{SCORES}  m = Add (s, mask)  {WEIGHED}", np.where(CAUSAL, 0, -1e9).astype("f4")),
    "causal": ("y = Attention <is_causal = 1> (x, x, x)", None),
    "run_time": ("y = Attention (x, x, x, mask)", CAUSAL),
}


@pytest.mark.parametrize(("quantize", "least"), [("int8", 24), ("int16", 36), ("auto", 23)])
@pytest.mark.parametrize("form", MASKS)
def test_attention_masks(form, quantize, least):
    (body, mask), shape = MASKS[form], (1, 2, 8, 16)
    extra = "" if mask is None else f", {'bool' if mask.dtype == bool else 'float'}[8, 8] mask"
    constants = {
        "scale": np.float32(0.1),
        "additive": np.where(CAUSAL, 0, -np.inf).astype("f4"),
        "causal": CAUSAL,
        "hidden": np.finfo("f4").min,
    }
    used = {name: x for name, x in constants.items() if f"({name}" in body or f" {name})" in body}
    model = parse(f"g (float[1, 2, 8, 16] x{extra}) => (y) {{ {body} }}", 23, 10, **used)
    given = {} if mask is None else {"mask": mask}
    data = {"x": samples(16, 1, shape)} | {name: np.stack([x] * 16) for name, x in given.items()}
    converted, unseen = calibrated(model, quantize, data), {"x": samples(1, 2, shape)[0]} | given
    assert snr_db(run_real(converted, unseen)["y"], run_onnxruntime(model, unseen)["y"]) > least
    assert tosa_tools.diff(model, converted, inputs=unseen).ok


def test_a_row_without_a_key_stays_zero():
    text = "g (float[1, 2, 8, 16] x, bool[8, 8] mask) => (y) { y = Attention (x, x, x, mask) }"
    data = {"x": samples(8, 1, (1, 2, 8, 16)), "mask": np.stack([CAUSAL] * 8)}
    converted = calibrated(parse(text, 23, 10), "int8", data)
    y = run_real(converted, {"x": data["x"][0], "mask": np.tril(CAUSAL, -1)})["y"]
    assert not y[:, :, 0].any() and y[:, :, 1].any()


@pytest.mark.parametrize("quantize", ["int8", "int16", "auto"])
def test_a_mask_that_hid_nothing_in_the_samples_still_hides(quantize):
    text = f"""g (float[1, 2, 8, 16] x, float[8] mask) => (y) {{
        {SCORES}  a = Sub (one, mask)  b = Mul (a, hidden)  m = Add (s, b)  {WEIGHED} }}"""
    model = parse(text, scale=np.float32(0.02), one=np.float32(1), hidden=np.float32(-1e4))
    data = {"x": samples(16, 1, (1, 2, 8, 16)), "mask": np.ones((16, 8), "f4")}
    converted, x, mask = calibrated(model, quantize, data), data["x"][0], np.arange(8) < 5
    first, second = (
        run_real(converted, {"x": each, "mask": np.float32(mask)})["y"][:, :, mask]
        for each in (x, np.where(mask[:, None], x, -x))
    )
    np.testing.assert_array_equal(first, second)


def dense_layers():
    text = """g (float[4, 32] x) => (y) {
        a = MatMul (x, w1)  b = Add (a, bias)  c = Relu (b)  y = MatMul (c, w2) }"""
    return parse(text, w1=random((32, 48)), bias=random((48,)), w2=random((48, 16)))


def short_lstm():
    text = "g (float[3, 1, 8] x) => (y) { y = LSTM <hidden_size = 16> (x, w, r) }"
    return parse(text, w=random((1, 64, 8)) / 2, r=random((1, 64, 16)) / 3)


def with_uint8_weights(model):
    """On x86 without VNNI, onnxruntime's sums of uint8 by int8 products saturate."""
    copy = onnx.load_from_string(model.SerializeToString())
    for tensor in copy.graph.initializer:
        if tensor.data_type == onnx.TensorProto.INT8:
            shifted = numpy_helper.to_array(tensor).astype(np.int16) + 128
            tensor.CopyFrom(numpy_helper.from_array(np.asarray(shifted, np.uint8), tensor.name))
    return copy


@pytest.mark.parametrize("quantize", ["int8", "int16", "auto"])
@pytest.mark.parametrize(
    ("source", "shape", "settings"),
    [
        (two_filters, IMAGE, {"weight_type": QuantType.QUInt8}),
        (dense_layers, (4, 32), {}),
        (dense_layers, (4, 32), {"per_channel": True}),
        (short_lstm, (3, 1, 8), {}),
        (short_lstm, (3, 1, 8), {"per_channel": True}),
    ],
)
def test_a_dynamically_quantised_model(source, shape, settings, quantize, tmp_path):
    quantize_dynamic(
        onnx.shape_inference.infer_shapes(source()), path := tmp_path / "q.onnx", **settings
    )
    model, unseen = onnx.load(path), samples(6, 2, shape)
    assert any(each.op_type.startswith("DynamicQuantize") for each in model.graph.node)
    converted = calibrated(model, quantize, {"x": samples(32, 1, shape)}, "ethos-u85")
    snr = unseen_snr(with_uint8_weights(model), converted, unseen)
    assert snr > 23 and abs(converted.snr_db["y"] - snr) < 6
    assert passes(model, converted, unseen)


@pytest.mark.parametrize("fused", ["DynamicQuantizeMatMul", "MatMulIntegerToFloat"])
def test_onnxruntime_s_fused_dynamic_products(fused):
    if fused == "DynamicQuantizeMatMul":
        nodes, operands = [], ["x", "w", "scale", "point", "bias"]
    else:
        nodes = [node("DynamicQuantizeLinear", ["x"], ["q", "step", "zero"])]
        operands = ["q", "w", "step", "scale", "zero", "point", "bias"]
    constants = {
        "w": random((32, 16), np.uint8),
        "scale": np.linspace(0.01, 0.02, 16, dtype="f4"),
        "point": np.arange(120, 136, dtype="u1"),
        "bias": random((16,)),
    }
    nodes.append(node(fused, operands, ["y"], domain="com.microsoft"))
    model = make_model(nodes, {"x": random((4, 32))}, constants=constants)
    converted, unseen = (
        calibrated(model, "int16", {"x": samples(16, 1, (4, 32))}),
        samples(4, 2, (4, 32)),
    )
    assert unseen_snr(model, converted, unseen) > 35 and passes(model, converted, unseen)


def test_a_small_part_of_a_wide_concat_keeps_its_bits():
    text = """g (float[1, 16] x, float[1, 32] state) => (y, following) {
        h, c = Split <axis = 1, num_outputs = 2> (state)  a = Add (x, h)  y = Tanh (a)
        u = Tanh (y)  v = Add (c, one)  following = Concat <axis = 1> (u, v) }"""
    data = {"x": samples(400, 1, (1, 16))}
    converted = calibrated(parse(text, one=np.float32(1)), data=data, states={"state": "following"})
    assert converted.snr_db["following"] > 60


def test_a_normalisation_resolves_quiet_rows_beside_an_outlier():
    text = """g (float[8, 384] x) => (y) {
        a = MatMul (x, w)  b = Add (a, x)  c = Mul (b, sizes)
        y = LayerNormalization (c, gains) }"""
    sizes = np.ones((8, 384), "f4")
    sizes[0, 0] = 500
    model = parse(text, w=random((384, 384)) / 20, sizes=sizes, gains=np.ones(384, "f4"))
    converted = calibrated(model, "auto", {"x": samples(16, 1, (8, 384))}, min_snr=30)
    assert unseen_snr(model, converted, samples(4, 2, (8, 384))) > 28
