import numpy as np
import pytest

import tosa_tools
from tests.support.commands import call
from tests.support.models import random, run_onnxruntime
from tests.support.onnx_text import parse

SOURCE = parse(
    """g (float[1,2,3,4] x, float gain) => (float[1,5,3,4] y, int64[1,1,3,4] best) {
        c = Conv (x, w)  y = Mul (c, gain)  best = ArgMax <axis = 1> (x)
    }""",
    w=random((5, 2, 1, 1)),
)
IMAGES = random((6, 1, 2, 3, 4))


@pytest.fixture(autouse=True)
def _files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    options = {
        "quantize": "int16",
        "calibration": {"x": IMAGES},
        "min_snr": 0,
        "constants": {"gain": 2},
    }
    tosa_tools.convert(SOURCE, io_layout="nhwc", **options).save("m.tosa")
    np.save("x.npy", IMAGES)


def assert_like_onnx(outputs, image):
    expected = run_onnxruntime(SOURCE, {"x": image, "gain": np.array(2, np.float32)})
    for name, wanted in expected.items():
        assert outputs[name].dtype == wanted.dtype
        np.testing.assert_allclose(outputs[name], wanted, atol=0.1)


def test_the_command_takes_and_gives_what_onnx_does():
    call("run", "m.tosa", "--inputs", "x.npy", "--real", "-o", "y.npz")
    with np.load("y.npz") as saved:
        for index, image in enumerate(IMAGES):
            assert_like_onnx({name: saved[name][index] for name in saved}, image)


@pytest.mark.parametrize("executor", ["builtin", "reference"])
def test_so_does_the_function(executor):
    outputs = tosa_tools.run("m.tosa", {"x": IMAGES[0]}, real=True, executor=executor)
    assert_like_onnx(outputs, IMAGES[0])
    with pytest.raises(tosa_tools.UsageError, match="one sample, not 6"):
        tosa_tools.run("m.tosa", {"x": IMAGES}, real=True)


def test_real_values_without_the_flag_get_a_hint():
    assert "add --real" in call("run", "m.tosa", "--inputs", "x.npy", status=2).stderr


def test_a_file_without_a_record_has_no_real_values():
    model = tosa_tools.load("m.tosa")
    model.graph.record = None
    with pytest.raises(tosa_tools.UsageError, match="no conversion record"):
        tosa_tools.run(model, {"x": IMAGES[0]}, real=True)
