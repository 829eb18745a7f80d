"""Holds the cost and the accuracy of typical models, so that no change moves them unnoticed.

If a change is meant to, paste the row from the failure into the table, and say why in the commit.
The costs are the estimates of Vela 5.2.0. The decibels are against onnxruntime, on unseen samples.
"""

import numpy as np
import onnx
import pytest

import tosa_tools
from tests.support.models import run_onnxruntime
from tests.support.onnx_text import SAMPLES, parse

TABLE = """
model            quantize  accelerator     cycles    SRAM   flash     dB
keyword_spotter  int16     ethos-u55-128   171427   17680   35776   41.6
keyword_spotter  int16     ethos-u85-256   131612   17680   52912   41.6
streaming_lstm   int16     ethos-u55-128     6978     624   13624   44.1
streaming_lstm   int16     ethos-u85-256     6553    3952   16376   44.1
dilation_u8      none      ethos-u55-128    76335    6512    1760    inf
dilation_u8      none      ethos-u85-256    70268    6512    1824    inf
ds_cnn           int8      ethos-u55-128    10397    5312    5584   29.0
ds_cnn           int8      ethos-u85-256     7146    5664    6352   29.0
residual_cnn     auto      ethos-u55-128    27360    9488   14272   23.2
residual_cnn     auto      ethos-u85-256    28908    8880    9600   24.5
autoencoder      auto      ethos-u55-128    13904     416   15568   24.7
autoencoder      auto      ethos-u85-256     9028    1200   18816   25.6
lstm             auto      ethos-u55-128     5076     672    8208   28.0
lstm             auto      ethos-u85-256     6682     672   10576   27.7
"""
ROW = "{:17}{:10}{:13}{:9}{:8}{:8}{:7.1f}"
COST_BAND, DB_BAND = 0.03, 1.0

# Each is ONNX text, with the shapes of its weights.
NETWORKS = {
    "ds_cnn": (
        """g (float[1, 1, 24, 10] x) => (float[1, 12] y) {
            a = Conv <strides = [2, 2], pads = [2, 1, 2, 1]> (x, first)  b = Relu (a)
            c = Conv <group = 24, pads = [1, 1, 1, 1]> (b, depthwise)  d = Relu (c)
            e = Conv (d, pointwise, bias)  f = Relu (e)
            g = GlobalAveragePool (f)  h = Flatten (g)  y = Gemm <transB = 1> (h, head) }""",
        {"first": (24, 1, 6, 4), "depthwise": (24, 1, 3, 3), "pointwise": (24, 24, 1, 1)}
        | {"bias": (24,), "head": (12, 24)},
    ),
    "residual_cnn": (
        """g (float[1, 3, 12, 12] x) => (float[1, 10] y) {
            a = Conv <pads = [1, 1, 1, 1]> (x, first)  b = Relu (a)
            c = Conv <pads = [1, 1, 1, 1]> (b, inner)  d = Relu (c)
            e = Conv <pads = [1, 1, 1, 1]> (d, outer)  f = Add (b, e)  g = Relu (f)
            h = MaxPool <kernel_shape = [4, 4], strides = [4, 4]> (g)
            i = Flatten (h)  y = Gemm <transB = 1> (i, head) }""",
        {"first": (16, 3, 3, 3), "inner": (16, 16, 3, 3), "outer": (16, 16, 3, 3)}
        | {"head": (10, 144)},
    ),
    "autoencoder": (
        """g (float[1, 160] x) => (float[1, 160] y) {
            a = Gemm <transB = 1> (x, first)  b = Relu (a)  c = Gemm <transB = 1> (b, code)
            d = Gemm <transB = 1> (c, third)  e = Relu (d)  y = Gemm <transB = 1> (e, last) }""",
        {"first": (48, 160), "code": (8, 48), "third": (48, 8), "last": (160, 48)},
    ),
    "lstm": (
        """g (float[3, 1, 12] x) => (float[1, 10] y) {
            every, h = LSTM <hidden_size = 16> (x, w, r)
            a = Flatten (h)  y = Gemm <transB = 1> (a, head) }""",
        {"w": (1, 64, 12), "r": (1, 64, 16), "head": (10, 16)},
    ),
}


def model_named(name):
    if name not in NETWORKS:
        return onnx.load(SAMPLES / f"{name}.onnx")
    text, shapes = NETWORKS[name]
    rng = np.random.RandomState(0)  # Unlike Generator's, its stream is the same in every numpy.
    weights = {}
    for key, shape in shapes.items():
        fan_in = shape[-1] if len(shape) < 4 else np.prod(shape[1:])
        weights[key] = (rng.standard_normal(shape) / np.sqrt(fan_in)).astype(np.float32)
    return parse(text, **weights)


def samples_for(model, count, seed):
    """Draw noise whose neighbours are alike, as they are in sound and pictures."""
    rng, samples = np.random.RandomState(seed), {}
    for about in model.graph.input:
        shape = (count, *(dim.dim_value for dim in about.type.tensor_type.shape.dim))
        if about.type.tensor_type.elem_type == onnx.TensorProto.UINT8:
            samples[about.name] = rng.randint(256, size=shape).astype(np.uint8)
        else:
            noise = rng.standard_normal(shape)
            samples[about.name] = sum(np.roll(noise, n, -1) for n in range(4)).astype("f4") / 2
    return samples


def worst_db(source, model, count=16):
    """Compare each output's noise with its variation from sample to sample."""
    unseen = samples_for(source, count, seed=2)
    samples = [{name: x[index] for name, x in unseen.items()} for index in range(count)]
    wanted = [run_onnxruntime(source, sample) for sample in samples]
    got = [tosa_tools.run(model, sample, real=True) for sample in samples]
    found = []
    for name in wanted[0]:
        ours, theirs = (np.array([x[name] for x in each], float) for each in (got, wanted))
        noise = np.mean((ours - theirs) ** 2)
        found.append(10 * np.log10(theirs.var(0).mean() / noise) if noise else np.inf)
    return min(found)


@pytest.mark.parametrize(
    "row", TABLE.strip().splitlines()[1:], ids=lambda row: "-".join(row.split()[:3])
)
def test_cost_and_accuracy(row):
    name, quantize, accelerator, *costs, db = row.split()
    source, options = model_named(name), {}
    if quantize != "none":
        options = {"quantize": quantize, "calibration": samples_for(source, 32, seed=1)}
    if name == "keyword_spotter":  # Its 25 steps are slow to build for each fold of more samples.
        options |= {"min_snr": 0, "calibration": samples_for(source, 1, seed=1)}
    model = tosa_tools.convert(source, target=accelerator.rpartition("-")[0], **options)
    compiled = tosa_tools.compile(model, accelerator=accelerator)
    found, found_db = (
        [compiled.cycles, compiled.sram_bytes, compiled.flash_bytes],
        worst_db(source, model),
    )
    is_held = found == pytest.approx([*map(int, costs)], rel=COST_BAND)
    is_held &= found_db == pytest.approx(float(db), abs=DB_BAND)
    if not is_held:
        new = ROW.format(name, quantize, accelerator, *found, found_db)
        pytest.fail(f"the row was, and now is:\n{row}\n{new}", pytrace=False)
