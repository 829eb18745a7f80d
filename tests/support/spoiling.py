"""Small networks with seeded weights, and copies in which one weight tensor is off by 20%."""

import numpy as np
import onnx
from onnx import numpy_helper

import tosa_tools
from tests.support.onnx_text import parse
from tosa_tools.ir.graph import Operator, Value
from tosa_tools.serial.reader import read_graph


def noise(*shape, spread=1.0, seed=0):
    return (np.random.default_rng([seed, *shape]).normal(size=shape) * spread).astype(np.float32)


def spoiled(model, name):
    copy = onnx.ModelProto()
    copy.CopyFrom(model)
    (tensor,) = (tensor for tensor in copy.graph.initializer if tensor.name == name)
    tensor.CopyFrom(numpy_helper.from_array(numpy_helper.to_array(tensor) * np.float32(1.2), name))
    return copy


def hunt(model, weights=None, inputs=None, save_repro=None, **options):
    """Compare the model by layers with a conversion in which these weights are corrupted."""
    options = {"min_snr": 0} | options  # The layers are judged, however few the samples.
    converted = tosa_tools.convert(spoiled(model, weights) if weights else model, **options)
    return tosa_tools.diff(model, converted, inputs=inputs, layers=True, save_repro=save_repro)


def diverging(result):
    return list(dict.fromkeys(layer.node for layer in result.layers if not layer.ok))


def images(count, seed=0):
    return {"x": noise(count, 1, 3, 12, 12, seed=seed)}


def cnn():
    text = """g (float[1, 3, 12, 12] x) => (float[1, 10] y) {
        [conv1] a = Conv <pads = [1, 1, 1, 1]> (x, w1)
        [relu1] b = Relu (a)
        [conv2] c = Conv <pads = [1, 1, 1, 1]> (b, w2)
        [norm] d = BatchNormalization (c, gamma, beta, mean, variance)
        [relu2] e = Relu (d)
        [conv3] f = Conv <pads = [1, 1, 1, 1]> (e, w3)
        [skip] g = Add (f, b)
        [pool] h = MaxPool <kernel_shape = [3, 3], strides = [3, 3]> (g)
        [flatten] i = Flatten (h)
        [dense] j = MatMul (i, w4)
        [bias] y = Add (j, b4)
    }"""
    return parse(
        text,
        w1=noise(8, 3, 3, 3, spread=0.2),
        w2=noise(8, 8, 3, 3, spread=0.15),
        w3=noise(8, 8, 3, 3, spread=0.15, seed=1),
        gamma=1 + noise(8, spread=0.2),
        beta=noise(8, spread=0.2, seed=1),
        mean=noise(8, spread=0.2, seed=2),
        variance=1 + noise(8, spread=0.1, seed=3),
        w4=noise(128, 10, spread=0.1),
        b4=noise(10),
    )


def quantized_cnn(form):
    """Three convolutions, as 'qdq' or 'qoperator'. The scale of conv2's weights is `scale2`."""
    lines, weights = ["q0 = QuantizeLinear (x, step, zero)"], {}
    for n, channels in ((1, 3), (2, 8), (3, 8)):
        weights[f"w{n}"] = noise(8, channels, 3, 3, spread=40, seed=n).clip(-127, 127).astype("i1")
        weights[f"scale{n}"] = 0.004 + noise(8, spread=0.0005)
        if form == "qdq":
            lines += [
                f"x{n} = DequantizeLinear (q{n - 1}, step, zero)",
                f"f{n} = DequantizeLinear <axis = 0> (w{n}, scale{n})",
                f"[conv{n}] c{n} = Conv (x{n}, f{n})",
                f"[relu{n}] r{n} = Relu (c{n})",
                f"[round{n}] q{n} = QuantizeLinear (r{n}, step, zero)",
            ]
        else:
            operands = f"q{n - 1}, step, zero, w{n}, scale{n}, none, step, zero"
            lines.append(f"[conv{n}] q{n} = QLinearConv ({operands})")
    body = "\n".join([*lines, "y = DequantizeLinear (q3, step, zero)"])
    text = f"g (float[1, 3, 12, 12] x) => (float[1, 8, 6, 6] y) {{ {body} }}"
    return parse(
        text, step=np.float32(0.04), zero=np.uint8(120), none=np.zeros(8, np.int8), **weights
    )


def recurrent(kind, branch=False):
    """Three stacked layers. With `branch` they are inside two Ifs on the input `rate`."""
    gates, lines, weights = {"LSTM": 32, "GRU": 24}[kind], [], {}
    for n in (1, 2, 3):
        lines += [
            f"[rnn{n}] y{n} = {kind} <hidden_size = 8> (x{n - 1}, W{n}, R{n}, B{n})",
            f"x{n} = Squeeze (y{n}, one)",
        ]
        weights[f"W{n}"] = noise(1, gates, 8, spread=0.6, seed=n)
        weights[f"R{n}"] = noise(1, gates, 8, spread=0.6, seed=n + 3)
        weights[f"B{n}"] = noise(1, 2 * gates, spread=0.3, seed=n)
    body, result = "\n".join(lines), "x3"
    for name in ("inner", "outer") if branch else ():
        body = f"""{name} = If (is_fast) <
            then_branch = taken () => (float[6, 1, 8] {result}) {{ {body} }},
            else_branch = other () => (float[6, 1, 8] {result}) {{ {result} = Neg (x0) }}>"""
        result = name
    head, rate = ("is_fast = Equal (rate, one)", ", int64[1] rate") if branch else ("", "")
    text = f"g (float[6, 1, 8] x0{rate}) => (float[6, 1, 8] {result}) {{ {head} {body} }}"
    return parse(text, one=np.array([1]), **weights)


def with_spoiled_constant(converted, position, operand, change):
    """Copy a file, with `change` applied to one constant operand of the operator at `position`."""
    graph = read_graph(converted.to_bytes(), "copy")
    block = graph.main
    operator = block.operators[position]
    old = operator.inputs[operand]
    data = change(old.data.astype(np.float64))
    if old.dtype.is_integer:
        data = np.rint(data).clip(*old.dtype.limits)
    new = operator.inputs[operand] = Value(old.dtype, old.shape, f"spoiled_{len(block.values)}")
    new.data, new.producer = data.astype(old.data.dtype), Operator("CONST", [], [new])
    block.operators.insert(position, new.producer)
    block.values.append(new)
    return tosa_tools.Model(graph)
