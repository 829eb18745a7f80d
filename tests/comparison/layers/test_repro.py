"""Tests `tosa-diff --layers`, and the reproducer that it writes."""

import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx
import pytest

import tosa_tools
from tests.support.spoiling import cnn, hunt, images, quantized_cnn, recurrent, spoiled
from tosa_tools.support.errors import UsageError

CASES = {
    "float": (cnn, "w2", {}, ["Conv", "BatchNormalization"]),
    "qdq": (
        lambda: quantized_cnn("qdq"),
        "scale2",
        {},
        ["DequantizeLinear", "DequantizeLinear", "Conv", "Relu", "QuantizeLinear"],
    ),
    "qoperator": (lambda: quantized_cnn("qoperator"), "scale2", {}, ["QLinearConv"]),
    "branch": (lambda: recurrent("LSTM", True), "R2", {"constants": {"rate": [1]}}, ["LSTM"]),
}


@pytest.mark.parametrize("case", CASES)
def test_the_repro_is_the_layer_alone(case, tmp_path):
    make, weights, options, op_types = CASES[case]
    result = hunt(make(), weights, save_repro=tmp_path / "new" / "bug", **options)
    path, inputs, expected = result.by_layer.repro
    assert sorted(path.parent.iterdir()) == sorted(result.by_layer.repro)
    onnx.checker.check_model(model := onnx.load(path), full_check=True)
    assert [node.op_type for node in model.graph.node] == op_types
    converted = tosa_tools.convert(path)
    assert tosa_tools.diff(path, converted, inputs=inputs, layers=True).ok
    with np.load(inputs) as given, np.load(expected) as wanted:
        for name, got in converted.run(dict(given)).items():
            assert np.mean(np.isclose(got.view(wanted[name].dtype), wanted[name], atol=1e-4)) > 0.99
    again = tosa_tools.diff(
        path, tosa_tools.convert(spoiled(model, weights)), inputs=inputs, layers=True
    )
    assert again.first_divergence.place() == result.first_divergence.place()


def test_nothing_is_written_without_a_divergence(tmp_path):
    result = hunt(cnn(), save_repro=tmp_path / "bug")
    assert result.ok and "nothing is saved" in result.warnings[-1]
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("name", ["model.onnx", "inputs.npz"])
def test_an_input_is_never_overwritten(name, tmp_path):
    model = tmp_path / (name if name.endswith("onnx") else "other.onnx")
    data = tmp_path / (name if name.endswith("npz") else "other.npz")
    onnx.save(cnn(), model)
    np.savez(data, **images(1))
    before = {path: path.read_bytes() for path in tmp_path.iterdir()}
    converted = tosa_tools.convert(spoiled(cnn(), "w2"))
    with pytest.raises(UsageError, match="also an input"):
        tosa_tools.diff(model, converted, inputs=[f"x={data}"], save_repro=tmp_path)
    assert {path: path.read_bytes() for path in tmp_path.iterdir()} == before


def test_a_failed_write_leaves_nothing(tmp_path, monkeypatch):
    def full(*_, **__):
        raise OSError(28, "No space left on device")

    monkeypatch.setattr(np, "save", full)
    with pytest.raises(UsageError, match="No space left"):
        hunt(cnn(), "w2", save_repro=tmp_path)
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("model", "weights", "node"), [(cnn(), "w2", "conv2"), (recurrent("LSTM"), "R2", "rnn2")]
)
def test_the_command_exits_1_and_names_the_node(model, weights, node, tmp_path):
    onnx.save(model, tmp_path / "original.onnx")
    tosa_tools.convert(spoiled(model, weights)).save(tmp_path / "spoiled.tosa")
    command = Path(sys.executable).with_name("tosa-diff")
    arguments = [command, "original.onnx", "spoiled.tosa", "--layers", "--json"]
    done = subprocess.run(arguments, cwd=tmp_path, capture_output=True, text=True)
    report = json.loads(done.stdout)
    assert (done.returncode, report["ok"], report["first_divergence"]["node"]) == (1, False, node)
    keys = {"node", "op_type", "tensor", "ok", "snr_db", "max_abs_error", "own_snr_db", "fused"}
    assert all(keys <= layer.keys() for layer in report["layers"])
