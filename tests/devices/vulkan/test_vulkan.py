"""Runs files through Vulkan, and tests what the `vulkan` target keeps out of them."""

import json
import subprocess

import numpy as np
import onnx
import pytest

import tosa_tools
from tests.support.commands import call, call_json
from tests.support.models import (
    assert_close,
    check,
    make_model,
    node,
    random,
    run_onnxruntime,
    single,
)
from tests.support.onnx_text import parse
from tests.support.vulkan import use_a_driver
from tosa_tools import ExecutionError, InvalidModelError, UsageError
from tosa_tools.devices.vulkan import sdk

SCALED = (
    "g (float[2,3] x) => (float[2,3] y) {{ k = Constant <value_float = {}> () y = Mul (x, k) }}"
)
X = {"x": random((2, 3))}


@pytest.fixture(autouse=True)
def _setting(monkeypatch, tmp_path):
    use_a_driver(monkeypatch)
    monkeypatch.chdir(tmp_path)
    tosa_tools.convert(parse(SCALED.format(2.0)), target="vulkan").save("m.tosa")
    np.savez("x.npz", **X)


def test_every_kind_of_input_and_output_keeps_its_place():
    source = parse("""g (float16[4] h, int32[2] unused, int32 n, uint8[4] u, bool[4] b)
        => (float16[4] y, float16[4] twin, int32 m, uint8[4] same, bool[4] c, int8[2] fixed,
            int32 m) {
        y = Abs (h)  twin = Abs (h)  m = Add (n, n)  same = Identity (u)  c = Not (b)
        fixed = Constant <value = int8[2] {1, -2}> ()
    }""")
    inputs = {"h": random((4,), np.float16), "unused": random((2,), np.int32)}
    inputs |= {"n": np.array(21, np.int32), "u": random((4,), np.uint8), "b": random((4,), bool)}
    model = tosa_tools.convert(source, target="vulkan")
    outputs = tosa_tools.run(model, inputs, executor="vulkan")
    for name, wanted in run_onnxruntime(source, inputs).items():
        assert_close(outputs[name], wanted, 0, 0)


def test_the_commands_run_on_the_device_and_name_it():
    assert call_json("run", "m.tosa", "--inputs=x.npz", "--out=y.npz", "--executor=vulkan")[
        "device"
    ]
    for factor, status in ((2.0, 0), (2.1, 1)):
        onnx.save(parse(SCALED.format(factor)), "m.onnx")
        printed = call("diff", "m.onnx", "m.tosa", "--executor=vulkan", status=status).stdout
        assert "  device: " in printed


def test_the_vgf_is_written():
    assert call_json("compile", "m.tosa", "--accelerator=vulkan", "-o", "out")["files"] == [
        "out/m.vgf"
    ]
    dumped = subprocess.check_output([sdk.locate(*sdk.VGF_DUMP), "-i", "out/m.vgf"])
    assert json.loads(dumped)["model_sequence"]["inputs"]
    for flag in ("--sram=1K", "--html=page.html"):
        assert "Vulkan" in call("compile", "m.tosa", "--accelerator=vulkan", flag, status=2).stderr


@pytest.mark.parametrize("inputs", [("a,b", 'q" é'), ()])
def test_the_vgf_has_the_names_of_the_ports(inputs):
    arrays = {name: random((2,)) for name in inputs}
    nodes = (
        [node("Add", inputs, ["sum, at last"])]
        if inputs
        else [node("Constant", [], ["sum, at last"], value_float=1.0)]
    )
    model = tosa_tools.convert(make_model(nodes, arrays, ["sum, at last"]), target="vulkan")
    (path,) = tosa_tools.compile(model, accelerator="vulkan").save(".")
    ports = json.loads(subprocess.check_output([sdk.locate(*sdk.VGF_DUMP), "-i", path]))[
        "model_sequence"
    ]
    assert [port["name"] for port in ports["inputs"] + ports["outputs"]] == [
        *inputs,
        "sum, at last",
    ]


def test_the_time_limit_stops_it():
    with pytest.raises(ExecutionError, match=r"no result after 1e-06 s; raise `time_limit`"):
        tosa_tools.run("m.tosa", X, executor="vulkan", time_limit=1e-6)


def test_the_environment_names_the_driver(monkeypatch):
    monkeypatch.setenv("VK_DRIVER_FILES", "missing.json")
    with pytest.raises(UsageError, match="no Vulkan driver could be loaded"):
        tosa_tools.run("m.tosa", X, executor="vulkan")


def test_without_the_sdk_the_error_gives_the_install_command(monkeypatch):
    monkeypatch.setattr(sdk, "installed_file", lambda *_: None)
    with pytest.raises(UsageError, match=r'pip install "\.\[vulkan\]"'):
        tosa_tools.run("m.tosa", X, executor="vulkan")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"time_limit": 5}, "needs executor='vulkan'"),
        ({"executor": "vulkan", "time_limit": float("nan")}, "float > 0"),
        ({"executor": "vulkan", "loop_limit": 5}, "needs executor='builtin'"),
    ],
)
def test_options_that_do_not_fit(options, message):
    with pytest.raises(UsageError, match=message):
        tosa_tools.run("m.tosa", X, **options)


def upsampling(is_constant, kernel=(4, 2), **attributes):
    inputs, weights = {"x": random((2, 2, 3, 4))}, {"w": random((2, 3, *kernel)), "b": random((3,))}
    if is_constant:
        return single("ConvTranspose", inputs, weights, **attributes), inputs
    return single("ConvTranspose", inputs | weights, **attributes), inputs | weights


def transposed_strides(model):
    operators = (op for op in model.graph.operators() if op.kind == "TRANSPOSE_CONV2D")
    return {stride for operator in operators for stride in operator.attributes["stride"]}


@pytest.mark.parametrize("is_constant", [True, False])
@pytest.mark.parametrize(
    "attributes",
    [
        {"strides": [3, 3]},
        {"strides": [2, 5], "pads": [3, 1, 2, 0]},
        {"strides": [6, 1], "output_padding": [4, 0], "dilations": [1, 2]},
    ],
)
def test_no_transposed_convolution_has_a_faulty_stride(is_constant, attributes):
    model = check(*upsampling(is_constant, **attributes), target="vulkan")
    assert transposed_strides(model) <= {1, 2}


@pytest.mark.parametrize("quantize", ["int8", "int16"])
def test_nor_has_a_quantised_one(quantize):
    source, inputs = upsampling(True, strides=[3, 3])
    options = {"quantize": quantize, "calibration": inputs, "min_snr": 0}
    model = tosa_tools.convert(source, target="vulkan", **options)
    assert not transposed_strides(model) and tosa_tools.diff(source, model, inputs=inputs).ok


def test_powers_of_two_stay_and_other_files_are_refused():
    kept = tosa_tools.convert(upsampling(True, strides=[4, 2])[0], target="vulkan")
    assert transposed_strides(kept) == {2, 4}
    source, inputs = upsampling(True, strides=[3, 2])
    with pytest.raises(InvalidModelError, match="wrong on NVIDIA's driver with stride 3"):
        tosa_tools.run(tosa_tools.convert(source), inputs, executor="vulkan")


def test_a_file_that_repeats_an_output_is_refused():
    source = parse("g (float[2] x) => (float[2] y, float[2] z) { y = Abs (x) z = Identity (y) }")
    (error,) = tosa_tools.convert(source).validate(target="vulkan").errors
    assert error.tensor == "z" and "repeats another output" in error.message
