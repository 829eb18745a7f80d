"""A user's program, written against release 0.1. It must keep running unchanged.

`model.onnx` is `y = Tanh(MatMul(x, w) + h) * gain`, with an open batch and a state `h`. Beside it
lie two files that release 0.1 wrote from it, with version 1 of the conversion record. Never write
them again: add files for a later format instead.
"""

import json
import subprocess
import sys
import tempfile
from importlib.metadata import distributions
from pathlib import Path

import numpy as np
import onnx
from onnx import numpy_helper

import tosa_tools

HERE = Path(__file__).parent
SOURCE = HERE / "model.onnx"
INPUTS = {"x": np.full((2, 4), 0.5, np.float32), "h": np.zeros((2, 3), np.float32)}
EXPECTED = np.tanh(INPUTS["x"] @ (np.arange(12).reshape(4, 3) / 10 - 0.5)) * 2
SAMPLES = {"x": np.random.default_rng(0).standard_normal((32, 2, 4), np.float32)}
FLOAT_BETWEEN_SCALES = """
<ir_version: 10, opset_import: ["": 21]>
graph (int8[2, 3] x) => (int8[1, 1] y) <float s = {0.05}, int8 z = {0}> {
    real = DequantizeLinear(x, s, z)
    product = ReduceProd(real)
    y = QuantizeLinear(product, s, z)
}
"""


def command(name, *words, status=0):
    program = Path(sys.executable).with_name(name)
    done = subprocess.run([program, *map(str, words), "--json"], capture_output=True, text=True)
    assert done.returncode == status, done.stderr
    answer = json.loads(done.stdout)
    assert answer["ok"] == (status == 0)
    return answer


def use_the_functions(work):
    pins = {"shapes": {"x": [2, 4]}, "dims": {"batch": 2}, "constants": {"gain": 2}}
    forms = {"outputs": ["y"], "target": "generic", "rnn": "auto", "io_layout": "onnx"}
    tosa_tools.convert(SOURCE, **pins, **forms).save(work / "a.tosa")
    model = tosa_tools.load(work / "a.tosa")
    assert [(port.name, port.dtype, port.scale) for port in model.outputs] == [("y", "FP32", None)]
    report = tosa_tools.validate(model, profiles=["PRO-FP"], extensions=[], level="8k")
    assert report.ok and report.errors == []
    assert tosa_tools.validate(work / "a.tosa", target="integer").errors[0].code
    outputs = tosa_tools.run(model, INPUTS, loop_limit=10, memory_limit=1 << 20)
    np.testing.assert_allclose(outputs["y"], EXPECTED, atol=1e-6)
    result = tosa_tools.diff(
        SOURCE, model, inputs=INPUTS, seed=1, rtol=1e-3, atol=1e-5, layers=True
    )
    assert result.ok and result.first_divergence is None
    quantizing = {"quantize": "int16", "calibration": SAMPLES, "states": {"h": "y"}}
    assert tosa_tools.convert(SOURCE, **pins, **quantizing, target="integer").snr_db["y"] > 25
    try:
        tosa_tools.convert(SOURCE)
    except tosa_tools.TosaToolsError as error:
        assert isinstance(error, tosa_tools.ConversionError) and error.errors
    else:
        raise AssertionError("an open batch must be refused")


def use_a_model(work):
    pins = {"dims": {"batch": 2}, "constants": {"gain": 2}}
    model = tosa_tools.convert(SOURCE, **pins)
    model.save(work / "c.tosa")
    assert model.to_bytes() == (work / "c.tosa").read_bytes()
    assert model.validate(target="vulkan").ok and model.warnings == model.float_nodes == []
    before = model.run(INPUTS)["y"]
    model.reset()
    np.testing.assert_array_equal(model.run(INPUTS)["y"], before)
    product = onnx.parser.parse_model(FLOAT_BETWEEN_SCALES)
    (stays_float,) = tosa_tools.convert(product).float_nodes
    assert (stays_float.node, stays_float.op_type) == ("product", "ReduceProd")
    try:
        tosa_tools.convert(product, target="integer")
    except tosa_tools.ConversionError as error:
        (reason,) = error.errors
        assert (reason.node, reason.op_type, reason.hint) == ("product", "ReduceProd", None)
        assert reason.to_json().keys() >= {"code", "message", "node", "op_type", "opset", "hint"}
    else:
        raise AssertionError("ReduceProd has no integer form")
    fields = {"code", "message", "operator", "block", "index", "tensor", "source"}
    diagnostic = model.validate(target="integer").errors[0]
    assert diagnostic.to_json().keys() >= fields


def use_the_keywords_of_diff(work):
    model = tosa_tools.convert(SOURCE, dims={"batch": 2}, constants={"gain": 2})
    told = []
    result = tosa_tools.diff(
        SOURCE, model, states={"h": "y"}, steps=3, progress=lambda *pair: told.append(pair)
    )
    assert result.ok and len(result.to_json()["drift"]) == 3 and told[-1] == (3, 3)
    assert tosa_tools.diff(SOURCE, model, inputs=INPUTS, executor="builtin").ok
    if any(each.name == "tosa-tools" for each in distributions()):
        assert tosa_tools.diff(SOURCE, model, inputs=INPUTS, executor="reference").ok
    other = onnx.load(SOURCE)
    weights = other.graph.initializer[0]
    weights.CopyFrom(numpy_helper.from_array(numpy_helper.to_array(weights) * 2, weights.name))
    result = tosa_tools.diff(other, model, inputs=INPUTS, save_repro=work / "repro")
    assert not result.ok and result.first_divergence.node == "product"
    written = {path.name for path in (work / "repro").iterdir()}
    assert written == {"model.onnx", "inputs.npz", "expected.npz"}


def use_the_commands(work):
    np.savez(data := work / "inputs.npz", **INPUTS)
    np.savez(samples := work / "samples.npz", **SAMPLES)
    path, pins = work / "b.tosa", ["--shape", "x=2,4", "--dim", "batch=2", "--const", "gain=2"]
    assert command("tosa-convert", SOURCE, "-o", path, "--dry-run", status=1)["errors"]
    forms = ["--output", "y", "--rnn", "unroll", "--io-layout", "onnx", "--target", "vulkan"]
    answer = command("tosa-convert", SOURCE, "-o", path, *pins, *forms, "--verify")
    port = {"name": "y", "dtype": "FP32", "shape": [2, 3], "scale": None, "zero_point": None}
    assert port.items() <= answer["outputs"][0].items() and len(answer["inputs"]) == 2
    (file,) = command("tosa-validate", path, "--profile", "PRO-FP", "--level", "8k")["files"]
    assert {"path", "ok", "errors", "requires"} <= file.keys()
    (file,) = command("tosa-validate", path, "--target", "ethos-u55", status=1)["files"]
    assert {"code", "message", "operator", "tensor"} <= file["errors"][0].keys()
    command("tosa-validate", work / "missing.tosa", status=2)
    command("tosa-run", path, "--inputs", data, "-o", work / "out.npz")
    np.testing.assert_allclose(np.load(work / "out.npz")["y"], EXPECTED, atol=1e-6)
    limits = ["--rtol", "1e-3", "--atol", "1e-5", "--seed", "1", "--html", work / "report.html"]
    answer = command("tosa-diff", SOURCE, path, "--inputs", data, "--layers", *limits)
    assert answer["outputs"] and answer["layers"] and answer["first_divergence"] is None
    stateful = ["--state", "h=y", "--steps", "2", "--executor", "builtin"]
    answer = command("tosa-diff", SOURCE, path, *stateful, "--save-repro", work / "bug")
    assert answer["samples"] == 2 and answer["repro"] == []
    quantizing = ["--quantize", "int8", "--calibration", samples, "--state", "h=y"]
    answer = command("tosa-convert", SOURCE, "-o", path, *pins, *quantizing, "--target", "integer")
    assert answer["inputs"][1]["scale"] == answer["outputs"][0]["scale"]


def open_the_old_files():
    for name in ("float_v1.tosa", "int16_v1.tosa"):
        model = tosa_tools.load(HERE / name)
        assert tosa_tools.validate(model).ok
        # The record supplies the fixed input, the scales and the layers.
        result = tosa_tools.diff(SOURCE, model, inputs=INPUTS, layers=True)
        assert result.ok and "product" in {layer.to_json()["node"] for layer in result.layers}
    outputs = tosa_tools.run(HERE / "float_v1.tosa", INPUTS | {"gain": 2})
    np.testing.assert_allclose(outputs["y"], EXPECTED, atol=1e-6)
    (x, h), (y,) = model.inputs, model.outputs
    assert (h.dtype, h.scale, h.zero_point) == ("INT16", y.scale, 0) and model.snr_db["y"] > 25
    stored = tosa_tools.run(model, {"x": np.rint(INPUTS["x"] / x.scale), "h": INPUTS["h"]})
    np.testing.assert_allclose(stored["y"] * y.scale, EXPECTED, atol=0.02)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        use_the_functions(Path(folder))
        use_a_model(Path(folder))
        use_the_keywords_of_diff(Path(folder))
        use_the_commands(Path(folder))
    open_the_old_files()
