"""The usual layers of small networks, each between two convolutions, in ONNX and in TFLite."""

import json

import numpy as np
from ai_edge_litert import schema_py_generated as schema

from tests.support.models import random
from tests.support.onnx_text import parse
from tests.support.tflite_models import SAME, VALID, TfliteModel, compiled_by_vela

SIDE, DEPTH = 24, 16
_CONSTANTS = {
    "zero": np.float32(0),
    "six": np.float32(6),
    "half": np.float32(0.5),
    "slopes": np.linspace(0.05, 0.5, DEPTH, dtype="f4").reshape(-1, 1, 1),
    "any_slopes": np.linspace(-0.5, 1.5, DEPTH, dtype="f4").reshape(-1, 1, 1),
    "around": np.array([0, 0, 1, 1, 0, 0, 1, 1]),
    "deeper": np.array([0, 0, 0, 0, 0, 16, 0, 0]),
    "twice": np.array([1, 1, 2, 2], "f4"),
    "halves": np.array([DEPTH // 2] * 2),
    "other": random((DEPTH, DEPTH, 1, 1), seed=5) / 4,
}


def _unary(kind, options=None, scale=0.5, zero_point=None):
    return lambda m, x: m.emit(kind, [x], m.tensor(x.shape, x.scale * scale, zero_point), options)


def _sigmoid(m, x):
    return m.emit("LOGISTIC", [x], m.tensor(x.shape, 1 / 256, -128))


def _by_channel(m, values):
    return m.tensor((1, 1, DEPTH), 0.02, 0, data=np.rint(values.ravel() / 0.02))


def _prelu(name):
    return lambda m, x: m.binary("PRELU", x, _by_channel(m, _CONSTANTS[name]), x.scale * 0.7)


def _other(m, x):
    return m.conv(x, m.weights(DEPTH, 1, 1, DEPTH))


def _pad(kind, amounts, options=None):
    def pad(m, x):
        return m.moved(kind, x, np.add(x.shape, np.sum(amounts, 1)), amounts, options=options)

    return pad


def _resize(kind, options):
    size = [2 * SIDE] * 2
    return lambda m, x: m.moved(kind, x, (1, *size, DEPTH), size, options=options)


def _alike(m, x):
    """TFLite's converter gives one scale to all that it joins or compares."""
    y = _other(m, x)
    m.graph.tensors[y.index].quantization.scale = [x.scale]
    return y


def _concat(m, x):
    y = _alike(m, x)
    joined = m.tensor((1, SIDE, SIDE, 2 * DEPTH), x.scale)
    return m.emit("CONCATENATION", [x, y], joined, schema.ConcatenationOptionsT(3))


def _mean(m, x):
    y = m.tensor((1, 1, 1, DEPTH), x.scale / 4)
    return m.emit("MEAN", [x, m.integers([1, 2])], y, schema.ReducerOptionsT(True))


def _excited(m, x):
    return m.binary("MUL", x, _sigmoid(m, _other(m, _mean(m, x))), x.scale)


_AROUND = [[0, 0], [1, 1], [1, 1], [0, 0]]
# ONNX's text from `a` to `b`, and the same in TFLite.
TWINS = {
    "relu6": ("b = Clip (a, zero, six)", _unary("RELU6", scale=1)),
    "leaky_relu": ("b = LeakyRelu (a)", _unary("LEAKY_RELU", schema.LeakyReluOptionsT(0.1))),
    # TFLite's ELU is not for the NPU, but any table costs the same.
    "elu": ("b = Elu (a)", _sigmoid),
    "gelu": ("b = Gelu (a)", _sigmoid),
    "sigmoid": ("b = Sigmoid (a)", _sigmoid),
    "tanh": ("b = Tanh (a)", _sigmoid),
    "hard_swish": ("b = HardSwish (a)", _unary("HARD_SWISH")),
    "hard_sigmoid": ("b = HardSigmoid (a)", _sigmoid),
    "silu": (
        "s = Sigmoid (a)  b = Mul (a, s)",
        lambda m, x: m.binary("MUL", x, _sigmoid(m, x), x.scale),
    ),
    "abs": ("b = Abs (a)", _unary("ABS")),
    "square": ("b = Mul (a, a)", lambda m, x: m.binary("MUL", x, x, x.scale)),
    "prelu": ("b = PRelu (a, slopes)", _prelu("slopes")),
    "any_prelu": ("b = PRelu (a, any_slopes)", _prelu("any_slopes")),
    "scale_after_relu": (
        "r = Relu (a)  s = Mul (r, slopes)  b = Add (s, any_slopes)",
        lambda m, x: m.binary(
            "ADD",
            m.binary("MUL", x, _by_channel(m, _CONSTANTS["slopes"]), x.scale),
            _by_channel(m, _CONSTANTS["any_slopes"]),
            x.scale,
        ),
    ),
    "max_pool": (
        "b = MaxPool <kernel_shape = [3, 3], strides = [2, 2], pads = [0, 0, 1, 1]> (a)",
        lambda m, x: m.pool("MAX_POOL_2D", x, 3, 2, SAME),
    ),
    "leaky_max_pool": (
        "r = LeakyRelu (a)  b = MaxPool <kernel_shape = [2, 2], strides = [2, 2]> (r)",
        lambda m, x: m.pool("MAX_POOL_2D", TWINS["leaky_relu"][1](m, x), 2, 2, VALID),
    ),
    "average_pool": (
        "b = AveragePool <kernel_shape = [2, 2], strides = [2, 2]> (a)",
        lambda m, x: m.pool("AVERAGE_POOL_2D", x, 2, 2, VALID),
    ),
    "padded_average_pool": (
        "b = AveragePool <kernel_shape = [3, 3], pads = [1, 1, 1, 1]> (a)",
        lambda m, x: m.pool("AVERAGE_POOL_2D", x, 3, 1, SAME),
    ),
    "global_average": ("b = GlobalAveragePool (a)", _mean),
    "global_max": ("b = GlobalMaxPool (a)", lambda m, x: m.pool("MAX_POOL_2D", x, SIDE, 1, VALID)),
    "pad": ("b = Pad (a, around)", _pad("PAD", _AROUND)),
    "pad_channels": ("b = Pad (a, deeper)", _pad("PAD", [[0, 0], [0, 0], [0, 0], [0, 16]])),
    "reflect": (
        'b = Pad <mode = "reflect"> (a, around)',
        _pad("MIRROR_PAD", _AROUND, schema.MirrorPadOptionsT(0)),
    ),
    "nearest": (
        "b = Resize (a, , twice)",
        _resize("RESIZE_NEAREST_NEIGHBOR", schema.ResizeNearestNeighborOptionsT()),
    ),
    "bilinear": (
        'b = Resize <mode = "linear"> (a, , twice)',
        _resize("RESIZE_BILINEAR", schema.ResizeBilinearOptionsT(halfPixelCenters=True)),
    ),
    "asymmetric_bilinear": (
        'b = Resize <mode = "linear", coordinate_transformation_mode = "asymmetric"> (a, , twice)',
        _resize("RESIZE_BILINEAR", schema.ResizeBilinearOptionsT()),
    ),
    "concat": ("c = Conv (a, other)  b = Concat <axis = 1> (a, c)", _concat),
    "residual": (
        "c = Conv (a, other)  b = Add (a, c)",
        lambda m, x: m.binary("ADD", x, _other(m, x), 2 * x.scale),
    ),
    "leaky_residual": (
        "c = Conv (a, other)  s = Add (a, c)  b = LeakyRelu (s)",
        lambda m, x: TWINS["leaky_relu"][1](m, TWINS["residual"][1](m, x)),
    ),
    "gate": (
        "c = Conv (a, other)  s = Sigmoid (c)  b = Mul (a, s)",
        lambda m, x: m.binary("MUL", x, _sigmoid(m, _other(m, x)), x.scale),
    ),
    "maximum": (
        "c = Conv (a, other)  b = Max (a, c)",
        lambda m, x: m.binary("MAXIMUM", x, _alike(m, x), x.scale),
    ),
    "squeeze_and_excite": (
        "m = GlobalAveragePool (a)  c = Conv (m, other)  s = Sigmoid (c)  b = Mul (a, s)",
        _excited,
    ),
}


def tflite_twin(name, folder, accelerator):
    """Return Vela's figures for the TFLite model, and the shape of the layer's result."""
    model = TfliteModel()
    x = model.conv(model.input(1, SIDE, SIDE, DEPTH), model.weights(DEPTH, 1, 1, DEPTH))
    y = TWINS[name][1](model, x)
    result = model.conv(y, model.weights(DEPTH, 1, 1, y.shape[3]))
    compiled_by_vela(model.serialized([result]), folder, accelerator)
    return json.loads((folder / "figures.json").read_text()), y.shape


def onnx_twin(name, depth):
    text = f"""g (float[1, {DEPTH}, {SIDE}, {SIDE}] x) => (float[?, ?, ?, ?] y) {{
        a = Conv (x, first)  {TWINS[name][0]}  y = Conv (b, last) }}"""
    weights = {
        "first": random((DEPTH, DEPTH, 1, 1)) / 4,
        "last": random((DEPTH, depth, 1, 1), seed=1) / 4,
    }
    used = {key: value for key, value in _CONSTANTS.items() if f" {key}" in text}
    return parse(text, opset=20, **weights, **used)


def samples_for_twins():
    """Return two samples whose channels have means of their own, which a global pool keeps."""
    return {"x": random((2, 1, DEPTH, SIDE, SIDE)) + random((2, 1, DEPTH, 1, 1), seed=3)}
