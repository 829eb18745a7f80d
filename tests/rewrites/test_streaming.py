"""A step takes only the new frames, and gives what the whole window would."""

from collections import Counter

import numpy as np
import onnx
import pytest

import tosa_tools
from tests.support import layered_graphs
from tests.support.commands import call, call_json
from tests.support.layered_graphs import layered_graph, traced
from tests.support.models import random, refusal, run_onnxruntime
from tests.support.onnx_text import parse
from tests.support.quantized import assert_integer_only, stored
from tests.support.spoiling import diverging, hunt, noise
from tosa_tools.api.model import Model
from tosa_tools.ir.finalize import finalize
from tosa_tools.ir.parts import picked
from tosa_tools.ir.provenance import Stream
from tosa_tools.rewrites.streaming.steps import make_step
from tosa_tools.runtime.windows import unrolled
from tosa_tools.serial.reader import read_graph
from tosa_tools.support.errors import ConversionError, UsageError

WEIGHTS = {
    "w1": noise(8, 4, 5, spread=0.3),
    "w2": noise(8, 8, 3, spread=0.3),
    "w3": noise(8, 8, 3, spread=0.3, seed=1),
    "head": noise(8, 3, spread=0.4),
    "last": np.array([-1]),
    "end": np.array([99]),
    "two": np.array([2]),
}
NETWORKS = {
    "pooled": """[one] a = Conv (x, w1)  b = Relu (a)  [two] c = Conv <strides = [2]> (b, w2)
        d = Tanh (c)  [three] e = Conv <dilations = [2]> (d, w3)  f = GlobalMaxPool (e)
        g = Flatten (f)  y = MatMul (g, head)""",
    "residual": """a = Conv (x, w1)  b = Conv (a, w2)  c = Slice (a, two, end, two)
        d = Add (b, c)  y = MaxPool <kernel_shape = [3], strides = [2]> (d)""",
    "causal": """a = Conv <pads = [4, 0]> (x, w1)  b = Relu (a)
        c = Conv <pads = [8, 0], dilations = [4]> (b, w2)  y = Slice (c, last, end, two)""",
    "long_stride": "a = Conv <strides = [4]> (x, w1)  y = Conv (a, w2)",
    "over_time": "a = Conv (x, w1)  b = Softmax (a)  y = Conv <pads = [1, 1]> (b, w2)",
    "over_channels": "a = Conv (x, w1)  b = Softmax <axis = 1> (a)  y = Conv (b, w2)",
}
LENGTH, HOP = 38, 4
STREAM = {"x": (2, HOP)}


def network(body):
    used = {name: x for name, x in WEIGHTS.items() if f" {name}" in body}
    return parse(
        f"g (float[1, 4, {LENGTH}] x) => (float y) {{ {body} }}".replace("float y", "y"), **used
    )


def windows(count, seed=0):
    frames = random((1, 4, LENGTH + HOP * count), seed=seed)
    return np.array([frames[..., at * HOP : at * HOP + LENGTH] for at in range(count)])


def hops(samples):
    """Return the steps that fill the first window, and then one for each further window."""
    first = np.pad(samples[0], [(0, 0), (0, 0), (-LENGTH % HOP, 0)], constant_values=9)
    return [*np.split(first, first.shape[2] // HOP, 2), *samples[1:, ..., -HOP:]]


def streamed(model, steps):
    """Feed stored values back as firmware would, from states that hold rubbish."""
    ports = {port.name: port for port in model.inputs}
    states = {name: random(ports[name].shape, ports[name].stored_dtype) for name in model.states}
    for frames in steps:
        outputs = model.run(states | {"x": frames})
        states = {name: outputs[output] for name, output in model.states.items()}
        yield outputs["y"]


@pytest.mark.parametrize("name", NETWORKS)
def test_a_float_step_gives_what_onnx_gives_for_the_window(name):
    source, samples = network(NETWORKS[name]), windows(5)
    model = tosa_tools.convert(source, stream=STREAM, verify=True)
    assert model.inputs[0].shape == (1, 4, HOP)
    got = [*streamed(model, hops(samples))][-5:]
    wanted = [run_onnxruntime(source, {"x": x})["y"] for x in samples]
    np.testing.assert_allclose(got, wanted, rtol=1e-4, atol=1e-5)


@pytest.mark.parametrize(
    ("name", "target"),
    [
        ("pooled", "ethos-u55"),
        ("residual", "ethos-u85"),
        ("causal", "ethos-u55"),
        ("long_stride", "ethos-u85"),
    ],
)
def test_an_integer_step_keeps_8_bit_states_and_the_bits_of_the_window(name, target):
    source, samples = network(NETWORKS[name]), windows(24)
    options = {"target": target, "quantize": "int8", "calibration": {"x": samples}, "min_snr": 0}
    model = tosa_tools.convert(source, stream=STREAM, verify=True, **options)
    assert {port.dtype for port in model.inputs} == {"INT8"}
    assert None not in [port.scale for port in model.inputs]
    window = Model(unrolled(model.graph))
    samples = np.array([stored(window, {"x": x})["x"] for x in samples[:4]])
    got = [*streamed(model, hops(samples))][-4:]
    np.testing.assert_array_equal(got, [window.run({"x": x})["y"] for x in samples])
    assert_integer_only(model, {port.name: random(port.shape, np.int8) for port in model.inputs})


def test_steps_are_exact_on_random_networks():
    outcomes, steps = Counter(), [x for x in layered_graphs.STEPS if x is not layered_graphs.mean]
    for seed in range(100):
        graph, sample = layered_graph(seed, steps, [(30, 4), (3, 41)], pads=seed % 4 == 0)
        (wanted,), labeled = traced(finalize(graph), sample)
        tensors, shape = {label.tensor: x for label, x in labeled}, sample["x0"].shape
        axis = int(np.argmax(shape[:3]))
        graph.record.streams["x0"] = Stream(axis, (1, 2, 6, 12, shape[axis])[seed % 5], shape[axis])
        try:
            make_step(graph)
        except ConversionError as error:
            outcomes[error.errors[0].message.split()[1]] += 1
            continue
        outcomes["states" if graph.record.states else "none"] += 1
        window = unrolled(read_graph(Model(finalize(graph)).to_bytes(), "step"))
        (got,), labeled = traced(window, sample)
        np.testing.assert_array_equal(got, wanted, err_msg=f"seed {seed}")
        for label, x in labeled:
            np.testing.assert_array_equal(x, picked(tensors[label.tensor], label.parts), f"{seed}")
    assert outcomes.keys() == {"states", "none", "pads", "stride"} and outcomes["states"] > 40


def test_padding_in_time_is_refused_with_its_node():
    source = network("a = Conv (x, w1)  [same] b = Conv <pads = [1, 1]> (a, w2)  y = Relu (b)")
    assert "'same'" in (text := str(refusal(source, stream=STREAM))) and "pads along time" in text


def test_a_hop_that_a_stride_does_not_divide_is_refused_with_its_node():
    text = str(refusal(network(NETWORKS["pooled"]), stream={"x": (2, 3)}))
    assert "'two'" in text and "multiply the hop by 2" in text


@pytest.mark.parametrize(
    ("stream", "cause"),
    [
        ({"z": (2, 4)}, "no input is named 'z'"),
        ({"x": (3, 4)}, "no axis 3"),
        ({"x": (2, 0)}, "no hop of 0"),
        ({"x": (-1, 39)}, "no hop of 39"),
    ],
)
def test_a_stream_must_fit_its_input(stream, cause):
    with pytest.raises(UsageError, match=cause):
        tosa_tools.convert(network(NETWORKS["pooled"]), stream=stream)


def test_the_axis_is_onnxs_whatever_the_layout():
    text = "g (float[1, 2, 12, 5] x) => (float[1, 3, 10, 3] y) { y = Conv (x, w) }"
    source = parse(text, w=noise(3, 2, 3, 3))
    model = tosa_tools.convert(source, stream={"x": (2, 2)}, io_layout="nhwc", verify=True)
    assert model.inputs[0].shape == (1, 2, 5, 2)


@pytest.mark.parametrize("accelerator", [None, "ethos-u55-128"])
def test_a_step_that_saves_nothing_says_so(accelerator):
    def warns(body):
        options = {"quantize": "int8", "calibration": {"x": windows(16)}, "min_snr": 0}
        options |= {"target": "ethos-u55", "accelerator": accelerator}
        model = tosa_tools.convert(network(body), stream=STREAM, **options)
        return any("no cheaper" in warning for warning in model.warnings)

    assert warns("a = GlobalMaxPool (x)  y = Relu (a)")
    assert not warns(NETWORKS["causal"])


@pytest.mark.parametrize("options", [{}, {"quantize": "int8", "target": "ethos-u55"}])
def test_the_layers_of_a_step_are_compared(options):
    source, data = network(NETWORKS["pooled"]), {"x": windows(16)}
    options = options | {"stream": STREAM} | ({"calibration": data} if options else {})
    assert hunt(source, None, data, **options).ok
    assert diverging(hunt(source, "w2", data, **options))[0] == "two"


def test_the_commands_take_a_stream_the_whole_way(tmp_path):
    onnx.save(network(NETWORKS["pooled"]), source := tmp_path / "net.onnx")
    np.savez(data := tmp_path / "data.npz", x=windows(40))
    flags = "--accelerator=ethos-u55-128", "--quantize=int8", f"--calibration={data}", "--min-snr=0"
    said = call_json("convert", source, f"--stream=x=2:{HOP}", *flags)
    names = [[port["name"] for port in said[side]] for side in ("inputs", "outputs")]
    assert said["states"] == dict(zip(names[0][1:], names[1][1:], strict=True)) != {}
    np.savez(data, x=windows(4, seed=1))
    file = tmp_path / "net.tosa"
    call("diff", source, file, f"--inputs={data}", "--executor=ethos-u55-128", "--min-snr=0")
    call("compile", file, "--accelerator=ethos-u55-128", "-o", tmp_path)
    assert "net_reset_state" in (tmp_path / "net.h").read_text()
    call("diff", file, tmp_path / "net.tflite")
    assert "expected INPUT=AXIS:HOP" in call("convert", source, "--stream=x=2", status=2).stderr
