"""ONNX operators that Vela refuses as they are: converted, they are accurate and compile."""

import numpy as np
import pytest

import tosa_tools
from tests.support.models import random, run_onnxruntime, single
from tests.support.random_graphs import STEPS, integers, movement, random_graph, where
from tests.support.vela import ACCELERATORS, compile_for_npu


def filtered(op_type, shape, weights, channels, **attributes):
    return op_type, shape, {"w": random(weights), "b": random((channels,))}, attributes


def resized(shape, scales, **attributes):
    operands = {"scales": np.array(scales, np.float32)}
    return "Resize", shape, operands, attributes | {"order": ["x", "", "scales"]}


def pooled(op_type, shape, side, step, pad=0):
    window = {"kernel_shape": [side] * 2, "strides": [step] * 2, "pads": [pad] * 4}
    return op_type, shape, {}, window


IMAGE = (1, 6, 24, 24)
CASES = {
    "frames": filtered("Conv", (1, 1, 6400), (8, 1, 256), 8, strides=[128]),
    "patches": filtered("Conv", (1, 3, 64, 64), (8, 3, 8, 8), 8, strides=[8, 8]),
    "stem": filtered("Conv", (1, 3, 32, 32), (8, 3, 7, 7), 8, strides=[4, 4], pads=[3] * 4),
    "depthwise": filtered("Conv", IMAGE, (6, 1, 5, 5), 6, strides=[4, 4], pads=[2] * 4, group=6),
    "volume": filtered("Conv", (1, 2, 5, 6, 6), (4, 2, 3, 3, 3), 4, pads=[1] * 6),
    "transposed": filtered("ConvTranspose", IMAGE, (6, 4, 4, 4), 4, strides=[2, 2], pads=[1] * 4),
    "vocoder": filtered("ConvTranspose", (1, 6, 20), (6, 2, 16), 2, strides=[8], pads=[4, 4]),
    "tiles": pooled("AveragePool", IMAGE, 4, 4),
    "overlapping": pooled("MaxPool", IMAGE, 5, 4, 2),
    "wide average": pooled("AveragePool", IMAGE, 9, 1, 4),
    "doubled": resized(
        IMAGE, [1, 1, 2, 2], coordinate_transformation_mode="asymmetric", nearest_mode="floor"
    ),
    "tripled": resized(IMAGE, [1, 1, 3, 3]),
    "bilinear": resized(IMAGE, [1, 1, 2, 2], mode="linear"),
    "corners": resized(
        (1, 2, 6, 6), [1, 1, 2, 2], mode="linear", coordinate_transformation_mode="align_corners"
    ),
    "gather": ("Gather", (2, 9, 3), {"at": np.array([7, 0, 0, 4, 2, 8, 1])}, {"axis": 1}),
    "mirror": ("Pad", (1, 40), {"pads": np.array([0, 8, 0, 8])}, {"mode": "reflect"}),
    "mask": (
        "Where",
        (4, 6),
        {"m": random((4, 6), bool), "c": np.float32(-2)},
        {"order": ["m", "x", "c"]},
    ),
    "slopes": ("PRelu", IMAGE, {"a": 2 * random((6, 1, 1))}, {}),
}
FORMS = [(name, "ethos-u55", "int16") for name in CASES]
FORMS += [(name, "ethos-u55", "int8") for name in ("stem", "transposed", "bilinear")]
FORMS += [(name, "ethos-u85", "int8") for name in ("frames", "patches", "overlapping")]


def decibels(converted, model, x):
    (given,), (made,) = converted.inputs, converted.outputs
    stored = np.rint(x / given.scale) + given.zero_point
    dtype = converted.graph.main.inputs[0].dtype
    y = converted.run({"x": stored.clip(*dtype.limits).astype(dtype.numpy)})["y"]
    expected = run_onnxruntime(model, {"x": x})["y"]
    error = (y.astype(float) - made.zero_point) * made.scale - expected
    return 10 * np.log10((expected**2).sum() / (error**2).sum())


@pytest.mark.parametrize(("name", "target", "quantize"), FORMS)
def test_it_is_accurate_and_compiles(name, target, quantize, tmp_path):
    op_type, shape, constants, attributes = CASES[name]
    samples = random((4, *shape))
    model = single(op_type, {"x": samples[0]}, constants, **attributes)
    options = {"target": target, "quantize": quantize, "calibration": {"x": samples}, "min_snr": 0}
    converted = tosa_tools.convert(model, **options)
    assert decibels(converted, model, samples[0]) > {"int8": 28, "int16": 38}[quantize]
    converted.save(tmp_path / "model.tosa")
    # Vela would otherwise spend an operator on each pixel of a long stride.
    assert compile_for_npu(tmp_path / "model.tosa", target) < 64


def test_a_classifier_can_end_in_argmax_on_the_u55(tmp_path):
    samples = random((4, 2, 1000))
    model = single("ArgMax", {"x": samples[0]}, axis=1)
    options = {
        "target": "ethos-u55",
        "quantize": "int16",
        "calibration": {"x": samples},
        "min_snr": 0,
    }
    converted = tosa_tools.convert(model, **options)
    x = random((2, 1000), np.int16)
    assert converted.run({"x": x})["y"].ravel().tolist() == x.argmax(1).tolist()
    converted.save(tmp_path / "model.tosa")
    compile_for_npu(tmp_path / "model.tosa", "ethos-u55")


@pytest.mark.parametrize("seed", range(12))
def test_a_random_model_compiles(seed, tmp_path):
    graph = random_graph(seed, steps=(*STEPS, where, movement, integers))
    graph.outputs = [name for name in graph.outputs if name not in graph.sources]
    samples = [graph.sample(np.random.default_rng(at)) for at in range(4)]
    calibration = {name: np.stack([sample[name] for sample in samples]) for name in samples[0]}
    target, quantize = list(ACCELERATORS)[seed % 3], ("int8", "int16")[seed % 2]
    converted = tosa_tools.convert(
        graph.model(), target=target, quantize=quantize, calibration=calibration, min_snr=0
    )
    converted.save(tmp_path / "model.tosa")
    compile_for_npu(tmp_path / "model.tosa", target)
