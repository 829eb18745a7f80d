"""Python has what the commands have: verification during conversion, and the reports."""

import os
import subprocess
import sys

import numpy as np
import onnx
import pytest

import tosa_tools
from tests.support.onnx_text import SAMPLES
from tosa_tools.executor.program import Program

SPOTTER = SAMPLES / "keyword_spotter.onnx"


def features(count):
    generator = np.random.default_rng(0)
    return ({"features": generator.normal(size=(1, 1, 49, 10))} for _ in range(count))


def test_a_verified_model_carries_its_comparison():
    assert tosa_tools.convert(SPOTTER).verification is None
    assert tosa_tools.convert(SPOTTER, verify=True).verification.seed == 0
    model = tosa_tools.convert(onnx.load(SPOTTER), verify=True, inputs=features(3))
    assert (model.verification.ok, model.verification.samples) == (True, 3)


def test_a_generator_serves_both_calibration_and_verification():
    source = onnx.parser.parse_model(
        '<ir_version: 8, opset_import: ["" : 17]> '
        "g (float[1, 1, 49, 10] features) => (float[1, 1, 49, 10] y) { y = Tanh (features) }"
    )
    data = tosa_tools.Dataset(features(16))
    model = tosa_tools.convert(source, quantize="int8", calibration=data, verify=True)
    assert (model.verification.samples, list(model.snr_db)) == (16, ["y"])


def test_a_model_that_differs_is_not_returned(monkeypatch):
    run = Program.run
    monkeypatch.setattr(Program, "run", lambda *given: {"scores": run(*given)["scores"] + 1})
    with pytest.raises(tosa_tools.ConversionError, match="differs from the ONNX model") as caught:
        tosa_tools.convert(SPOTTER, verify=True)
    assert [(error.code, error.tensor) for error in caught.value.errors] == [("mismatch", "scores")]
    assert caught.value.verification.outputs[0].ok is False


def test_inputs_are_for_verification_only():
    with pytest.raises(tosa_tools.UsageError, match="verify=True"):
        tosa_tools.convert(SPOTTER, inputs=features(1))


def test_the_reports(tmp_path):
    source, page = SAMPLES / "dilation_u8.onnx", tmp_path / "page.html"
    model = tosa_tools.convert(source, target="ethos-u55")
    tosa_tools.diff(source, model, html=page)
    assert all(text in page.read_text() for text in ("Outputs match", "dilation_u8.onnx"))
    compiled = tosa_tools.compile(model, accelerator="ethos-u55-128", html=page)
    assert f"{compiled.cycles:,}" in page.read_text()
    model.save(path := tmp_path / "saved")
    with pytest.raises(tosa_tools.UsageError, match="also an input"):
        tosa_tools.diff(source, path, html=path)


@pytest.mark.parametrize(("users", "wanted"), [({}, "1"), ({"ORT_DISABLE_TELEMETRY": "0"}, "0")])
def test_onnxruntime_is_imported_without_telemetry_unless_the_user_chose(users, wanted):
    script = (
        "import os, sys, tosa_tools\n"
        "assert 'onnxruntime' not in sys.modules\n"
        "print(os.environ['ORT_DISABLE_TELEMETRY'])"
    )
    env = {k: v for k, v in os.environ.items() if k != "ORT_DISABLE_TELEMETRY"} | users
    done = subprocess.run([sys.executable, "-c", script], env=env, capture_output=True, text=True)
    assert done.stdout.strip() == wanted
