"""`tosa-run` and `tosa-diff` take firmware, and run it on the simulated NPU."""

import subprocess
import sys
from functools import cache
from pathlib import Path

import numpy as np
import pytest

import tosa_tools
from tests.support.commands import call, call_json
from tests.support.firmware import small_cnn
from tests.support.models import random
from tests.support.onnx_text import SAMPLES
from tests.support.tflite_models import TfliteModel, compiled_by_vela, reference_outputs
from tosa_tools.devices.ethos_u.simulator.container import read_firmware

U55 = "ethos-u55-128"


@cache
def firmware():
    return tosa_tools.compile(small_cnn(), accelerator=U55).files["model.tflite"]


@pytest.fixture(autouse=True)
def _files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    small_cnn().save("net.tosa")
    Path("net.tflite").write_bytes(firmware())
    np.save("x.npy", np.random.default_rng(0).integers(-128, 128, (3, 1, 32, 32, 3), np.int8))


def outputs(*words):
    call("run", *words, "-o", "y.npy")
    return np.load("y.npy").tolist()


def test_the_firmware_gives_the_bytes_of_the_tosa_file():
    expected = outputs("net.tosa", "--inputs", "x.npy")
    assert outputs("net.tflite", "--inputs", "x.npy") == expected
    assert outputs("net.tosa", "--inputs", "x.npy", "--executor", "ethos-u85-512") == expected
    assert call_json("run", "net.tflite", "--inputs", "x.npy")["device"] == f"a simulated {U55}"


def test_it_needs_no_vela():
    words = ["net.tflite", "--inputs", "x.npy"]
    code = "import sys; sys.modules['ethosu'] = None\nfrom tosa_tools.cli.run import app"
    done = subprocess.run([sys.executable, "-c", f"{code}\napp({words!r})"], capture_output=True)
    assert done.returncode == 0, done.stderr


@pytest.mark.parametrize("dtype", ["uint8", "int8"])
def test_real_values_go_by_the_scales_of_another_tools_file(dtype, tmp_path):
    m = TfliteModel(dtype)
    y = m.conv(x := m.input(1, 4, 4, 3), m.weights(5, 3, 3, 3))
    tflite, sample, point = m.serialized([y]), m.sample(), {"uint8": 120, "int8": -3}[dtype]
    np.save("real.npy", np.float32((sample["t0"].astype(int) - point) * x.scale))
    (expected,) = reference_outputs(tflite, sample).values()
    got = outputs(compiled_by_vela(tflite, tmp_path, U55), "--inputs", "real.npy", "--real")
    np.testing.assert_allclose(got, (expected.astype(int) - point) * y.scale, rtol=1e-6)


def test_a_model_that_is_not_all_on_the_npu_is_refused(tmp_path):
    m = TfliteModel()
    x = m.pool("MAX_POOL_2D", m.input(1, 4, 4, 3), 2, 1, 0)
    tflite = m.serialized([m.moved("REVERSE_V2", x, x.shape, [1])])
    path = compiled_by_vela(tflite, tmp_path, U55)
    assert "1 operator(s) for the CPU" in call("run", path, status=2).stderr
    assert "compile it with Vela first" in call("run", "model.tflite", status=2).stderr


def test_diff_demands_the_same_bytes():
    assert call_json("diff", "net.tosa", "net.tflite")["device"] == f"a simulated {U55}"
    constants = bytes(read_firmware(firmware(), "the file").constants)
    changed = bytearray(firmware())
    changed[firmware().index(constants) + 1] ^= 0x10  # In the first bias.
    Path("net.tflite").write_bytes(changed)
    call("diff", "net.tosa", "net.tflite", status=1)


def test_diff_says_which_files_go_together():
    source = SAMPLES / "keyword_spotter.onnx"
    assert "--executor ethos-u55-128" in call("diff", source, "net.tflite", status=2).stderr
    tosa_tools.convert(SAMPLES / "dilation_u8.onnx", target="ethos-u55").save("other.tosa")
    assert "does not fit" in call("diff", "other.tosa", "net.tflite", status=2).stderr


def test_an_npu_as_the_executor_checks_the_whole_way():
    source, data = SAMPLES / "streaming_lstm.onnx", random((32, 1, 1, 16))
    np.savez("frames.npz", frame=data)
    states = "--state", "h=h_next", "--state", "c=c_next"
    words = "--target=ethos-u55", "--quantize=int16", "--calibration=frames.npz", *states
    call("convert", source, "-o", "lstm.tosa", *words)
    found = call_json(
        "diff", source, "lstm.tosa", "--executor", U55, "--inputs=frames.npz", *states
    )
    assert found["device"] == f"a simulated {U55}"


def test_compile_says_what_it_verified():
    words = "net.tosa", "--accelerator", U55
    assert call_json("compile", *words)["verified"] == {"runs": 4, "narrowed": {}, "repairs": []}
    assert call_json("compile", *words, "--no-verify")["verified"] is None
    assert "Not verified" in call("compile", *words, "--no-verify").stdout
