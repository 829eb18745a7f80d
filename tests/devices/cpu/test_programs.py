"""Whole graphs as C: fused loops, layers that run row by row, and inputs that TOSA forbids."""

import numpy as np
import pytest

import tosa_tools
from tests.support.c import sanitized
from tests.support.models import assert_close, random, run_onnxruntime
from tests.support.onnx_text import SAMPLES, parse
from tests.support.random_graphs import random_graph
from tests.support.random_integer_graphs import random_integer_graph
from tosa_tools.devices.cpu.translation import translate
from tosa_tools.ir.finalize import finalize
from tosa_tools.runtime.executors import BuiltinExecutor


def steps_of(model):
    return sum(text.startswith("STEP") for text in translate(model.graph)[0].code().definitions)


@pytest.mark.parametrize("seed", range(6))
def test_a_random_float_model_gives_onnxruntimes_result(seed):
    graph = random_graph(seed)
    model, inputs = graph.model(), graph.sample(np.random.default_rng(seed))
    converted = tosa_tools.convert(model)
    got = sanitized(converted.graph).run({x.name: inputs[x.name] for x in converted.inputs})
    for name, wanted in run_onnxruntime(model, inputs).items():
        assert_close(got[name], wanted, 1e-3, 1e-3)


@pytest.mark.parametrize("seed", range(6))
def test_a_random_integer_graph_gives_our_executors_bytes(seed):
    working, sample = random_integer_graph(seed, most_steps=12)
    got = sanitized(graph := finalize(working)).run(sample)
    for name, wanted in BuiltinExecutor(graph).run(sample).items():
        assert (got[name] == wanted).all()


def test_a_run_of_elementwise_operators_is_one_loop_with_no_memory():
    text = """g (float[4, 8] x, float[8, 4] z) => (y) {
        a = Transpose (z)  b = Mul (x, a)  c = Tanh (b)  d = Add (c, x)  y = Relu (d) }"""
    converted = tosa_tools.convert(parse(text))
    assert steps_of(converted) == 1 and translate(converted.graph)[1] <= 8


def test_only_the_kernels_that_are_used_are_written():
    code = tosa_tools.compile(tosa_tools.convert(SAMPLES / "dilation_u8.onnx"), accelerator="cpu")
    assert b"pool_maximum_int8" in code.files["model_run.c"]
    assert b"convolve" not in code.files["model_run.c"] and code.verified


def test_large_pictures_are_held_a_few_rows_at_a_time():
    text = """g (float[1, 3, 49, 41] x) => (y) {
        a = Conv <pads = [1, 1, 1, 1]> (x, w1)  b = Relu (a)
        c = Conv <group = 16, strides = [2, 2], dilations = [2, 1]> (b, w2)
        y = MaxPool <kernel_shape = [3, 3], strides = [2, 2], pads = [1, 1, 1, 1]> (c) }"""
    model = parse(text, w1=random((16, 3, 3, 3)), w2=random((16, 1, 3, 3)))
    options = {"calibration": {"x": random((2, 1, 3, 49, 41))}, "min_snr": 0, "io_layout": "nhwc"}
    converted = tosa_tools.convert(model, target="integer", quantize="int8", **options)
    assert translate(converted.graph)[1] < 49 * 41 * 16 / 3
    inputs = {"x": random((1, 49, 41, 3), np.int8)}
    assert (sanitized(converted.graph).run(inputs)["y"] == converted.run(inputs)["y"]).all()


@pytest.mark.parametrize("op_type", ["GATHER", "SCATTER"])
def test_no_index_reaches_outside_its_tensor(op_type):
    text = {
        "GATHER": "g (float[5, 3] x, int32[4] at) => (y) { y = Gather (x, at) }",
        "SCATTER": """g (float[5] x, int32[4] at, float[4] new) => (y) {
            y = ScatterElements (x, at, new) }""",
    }[op_type]
    graph = tosa_tools.convert(parse(text)).graph
    # Another tool's file need not clamp its indices as ours do.
    for operator in graph.main.operators:
        if operator.kind in ("MAXIMUM", "MINIMUM"):
            operator.inputs[1] = operator.inputs[0]
    graph.record = None
    inputs = {x.name: np.ones(x.shape, x.dtype.numpy) for x in graph.main.inputs}
    inputs["at"] = np.int32([2**31 - 1, -(2**31), 5, -6])
    assert (sanitized(graph).run(inputs)["y"] == 1).all()


def test_fp16_is_refused_by_node():
    converted = tosa_tools.convert(parse("g (float16[4] x) => (y) { [bend] y = Tanh (x) }"))
    with pytest.raises(tosa_tools.CompilationError, match=r"'bend'.*C99 has no FP16"):
        tosa_tools.compile(converted, accelerator="cpu")
