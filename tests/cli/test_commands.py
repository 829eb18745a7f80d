import os
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx
import pytest

import tosa_tools
from tests.support.commands import call, call_json
from tests.support.onnx_text import SAMPLES, parse
from tests.support.spoiling import cnn, images, spoiled
from tosa_tools.api import convert as converting

SCALED = "g (float[N,3] x, float gain) => (float[N,3] y) { y = Mul (x, gain) }"
PINS = ["--shape", "x=2x3", "--const", "gain=0.5"]
X = np.arange(6, dtype=np.float32).reshape(2, 3)


@pytest.fixture(autouse=True)
def _files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    onnx.save(parse(SCALED), "m.onnx")
    np.save("x.npy", X)


def python(code, **options):
    return subprocess.run([sys.executable, "-c", code], check=False, text=True, **options)


@pytest.mark.parametrize("name", ["compile", "convert", "diff", "run", "validate"])
def test_help_version_and_usage(name):
    shown = call(name, "--help").stdout
    assert 0 < shown.index("Usual options:") < shown.index(f"Examples:\n  tosa-{name} ")
    assert tosa_tools.__version__ in call(name, "--version").stdout
    assert "--bogus" in call(name, "--bogus", status=2).stderr
    assert call_json(name, status=2)["errors"][0]["code"] == "usage"
    missing = ["gone.onnx", "gone.tosa"][: 1 + (name == "diff")]
    missing += ["--accelerator", "ethos-u55-128"] * (name == "compile")
    found = call_json(name, *missing, status=2)
    assert found.get("files", [found])[0]["errors"][0]["code"] == "unreadable"


def test_starting_a_command_and_running_a_file_need_no_onnx():
    call("convert", "m.onnx", *PINS)
    code = """import sys
from tosa_tools.cli import convert, diff, run
try:
    run.app(["m.tosa", "--inputs", "x.npy"])
finally:
    assert not {"onnx", "onnxruntime"} & set(sys.modules)"""
    assert python(code, capture_output=True).returncode == 0


def test_a_float_conversion_imports_no_quantiser_and_no_rare_lowering():
    code = f"""import sys
from tosa_tools.cli import convert
assert not {{"numpy", "msgspec", "rich"}} & set(sys.modules)
try:
    convert.app(["m.onnx", *{PINS!r}])
finally:
    unwanted = "quantizer.driver", "pipeline.evaluate", "frontend.lowerings.microsoft", "comparison"
    assert not {{"onnxruntime", *(f"tosa_tools.{{x}}" for x in unwanted)}} & set(sys.modules)"""
    assert python(code, capture_output=True).returncode == 0


def test_convert_diff_and_run():
    summary = call_json("convert", "m.onnx", *PINS, "--verify", "--inputs", "x.npy")
    port = {"name": "x", "dtype": "FP32", "shape": [2, 3], "scale": None, "zero_point": None}
    assert (summary["inputs"], summary["outputs"]) == ([port], [port | {"name": "y"}])
    assert (summary["path"], summary["verification"]["ok"]) == ("m.tosa", True)
    assert (summary["operators"], summary["requires"]["profiles"]) == (1, ["PRO-FP"])
    assert "Outputs match (seed 3)" in call("diff", "m.onnx", "m.tosa", "--seed", 3).stdout
    call("run", "m.tosa", "--inputs", "x=x.npy", "-o", "y.npz")
    np.testing.assert_array_equal(np.load("y.npz")["y"], X / 2, strict=True)


def test_run_stacks_samples_and_keeps_unsigned_values():
    call("convert", SAMPLES / "dilation_u8.onnx", "-o", "d.tosa")
    images = np.full((2, 1, 1, 48, 64), 200, np.uint8)
    np.savez("in.npz", image=images)
    assert call_json("run", "d.tosa", "--inputs", "in.npz", "-o", "out.npz")["samples"] == 2
    np.testing.assert_array_equal(np.load("out.npz")["dilated"], images, strict=True)


def test_what_run_wrote_can_be_compared_in_either_order():
    call("convert", "m.onnx", *PINS)
    call("run", "m.tosa", "--inputs", "x.npy", "-o", "é y.npz")
    call("diff", "m.tosa", "é y.npz", "--inputs", "x.npy", "--executor", "reference")
    (X / 3).tofile("device.bin")
    words = ["y=device.bin", "m.tosa", "--inputs", "x.npy", "--html", "r.html"]
    assert call_json("diff", *words, status=1)["outputs"][0]["outside"] == 5
    assert "Mismatch in 1 of 1 output" in Path("r.html").read_text("utf-8")


def test_a_quantized_model_is_verified_on_its_calibration_data():
    source, states = SAMPLES / "streaming_lstm.onnx", ["--state", "h=h_next", "--state", "c=c_next"]
    np.save("frames.npy", np.random.default_rng(0).normal(0, 0.01, (30, 1, 1, 16)))
    options = ["--quantize", "int16", "--calibration", "frames.npy", "--verify", "-o", "q.tosa"]
    found = call_json("convert", source, *options, *states)["verification"]
    assert (found["samples"], found["seed"], len(found["drift"])) == (30, None, 30)
    shown = call("diff", source, "q.tosa", *states, "--steps", 5).stdout
    assert "Outputs match (5 steps of seed 0, which is no real data)" in shown
    assert "step 4" in shown


def test_the_conversion_and_its_accuracy_are_answered_apart():
    np.save("data.npy", images(16)["x"])
    onnx.save(cnn(), "cnn.onnx")
    onnx.save(spoiled(cnn(), "w3"), "other.onnx")
    options = ["--quantize", "int8", "--calibration", "data.npy"]
    shown = call("convert", "cnn.onnx", *options, "--verify").stdout
    assert "conversion: right" in shown and "accuracy: " in shown
    shown = call("diff", "other.onnx", "cnn.tosa", "--inputs", "data.npy", status=1).stdout
    assert "conversion: wrong; Conv node 'conv3'" in shown and "Outputs match" not in shown
    assert "First divergence: Conv node 'conv3'" in shown


def test_verify_writes_nothing_that_it_could_not_verify():
    onnx.save(parse("g (float[9] x) => (float[9] y) { y = Sub (x, x) }"), "zero.onnx")
    found = call_json("convert", "zero.onnx", "--verify", status=1)
    assert [error["code"] for error in found["errors"]] == ["unverified"]
    result = call("convert", "zero.onnx", "--verify", status=1)
    assert "Nothing was verified" in result.stdout and "--inputs" in result.stderr
    assert not Path("zero.tosa").exists()


def test_verify_writes_the_same_bytes():
    call("convert", "m.onnx", *PINS, "-o", "plain.tosa")
    call("convert", "m.onnx", *PINS, "-o", "verified.tosa", "--verify")
    assert Path("plain.tosa").read_bytes() == Path("verified.tosa").read_bytes()


def test_run_limits():
    call("convert", SAMPLES / "keyword_spotter.onnx", "-o", "k.tosa", "--rnn", "loop")
    np.save("in.npy", np.zeros((1, 1, 49, 10)))
    for limit in (["--loop-limit", 3], ["--memory-limit", "1K"]):
        found = call_json("run", "k.tosa", "--inputs", "in.npy", "-o", "o.npz", *limit, status=1)
        assert found["errors"][0]["code"] == "execution"
    assert not Path("o.npz").exists()


def test_a_mismatch_is_shown_with_a_tolerance_that_passes():
    call("convert", "m.onnx", *PINS)
    onnx.save(parse(SCALED.replace("Mul", "Add")), "other.onnx")
    words = ["other.onnx", "m.tosa", "--inputs", "x.npy"]
    text = call("diff", *words, status=1).stdout
    assert "largest absolute error at [1, 2]: 2.5, expected 5.5" in text
    assert "--atol 3 would pass" in text
    assert call_json("diff", *words, status=1)["outputs"][0]["outside"] == 6
    call("diff", *words, "--atol", 3)
    assert "ONNX model first" in call("diff", "m.tosa", "m.onnx", status=2).stderr


def test_a_dry_run_knows_the_size_limit(monkeypatch):
    monkeypatch.setattr("tosa_tools.serial.writer.MAX_FILE_BYTES", 100)
    assert "2 GiB" in call("convert", "m.onnx", *PINS, "--dry-run", status=1).stderr


def test_nothing_is_written_without_success(monkeypatch):
    Path("m.tosa").write_text("old TOSA")
    before = sorted(os.listdir())
    assert "--dim N=" in call("convert", "m.onnx", status=1).stderr
    assert call_json("convert", "m.onnx", "--dry-run", status=1)["errors"]
    assert call_json("convert", "m.onnx", *PINS, "--dry-run")["written"] is False
    wrong = tosa_tools.convert(parse(SCALED.replace("Mul", "Add")), dims={"N": 2})
    monkeypatch.setattr(converting, "_converted", lambda *_, **__: wrong)
    assert call_json("convert", "m.onnx", "--verify", status=1)["errors"][0]["code"] == "mismatch"

    def interrupt(*_):
        raise KeyboardInterrupt

    monkeypatch.setattr(os, "replace", interrupt)
    assert call_json("convert", "m.onnx", status=130)["errors"][0]["code"] == "interrupted"
    assert (Path("m.tosa").read_text(), sorted(os.listdir())) == ("old TOSA", before)


def test_no_command_overwrites_its_input():
    call("convert", "m.onnx", *PINS)
    os.mkdir("data")
    shutil.copy("x.npy", "data")
    external = {"save_as_external_data": True, "size_threshold": 0, "location": "w.data"}
    onnx.save(parse("g () => (float[2,3] y) { y = Neg (w) }", w=X), "e.onnx", **external)
    for words in (
        ["convert", "m.onnx", *PINS, "-o", "./m.onnx"],
        ["convert", "m.onnx", *PINS, "--verify", "--inputs", "x.npy", "-o", "x.npy"],
        ["convert", "e.onnx", "-o", "w.data"],
        ["convert", "m.tosa"],
        ["run", "m.tosa", "--inputs", "x.npy", "-o", "m.tosa"],
        ["run", "m.tosa", "--inputs", "x=x.npy", "-o", "x.npy"],
        ["run", "m.tosa", "--inputs", "data", "-o", "data/x.npy"],
        ["convert", "m.onnx", "--quantize", "int8", "--calibration", "x.npy", "-o", "x.npy"],
        ["diff", "m.onnx", "m.tosa", "--html", "m.onnx"],
        ["diff", "m.onnx", "m.tosa", "--html", "m.tosa"],
        ["diff", "e.onnx", "m.tosa", "--html", "w.data"],
        ["diff", "m.onnx", "m.tosa", "--inputs", "x=x.npy", "--html", "x.npy"],
        ["diff", "m.tosa", "data", "--inputs", "x.npy", "--html", "data/x.npy"],
    ):
        assert "is also an input" in call(*words, "--force", status=2).stderr


def test_a_tosa_file_is_saved_again():
    call("convert", "m.onnx", *PINS)
    call("convert", "m.tosa", "-o", "n.tosa")
    assert Path("n.tosa").read_bytes() == Path("m.tosa").read_bytes()
    assert "need an ONNX model" in call("convert", "m.tosa", "-o", "n.tosa", *PINS, status=2).stderr


def test_names_stay_text_and_warnings_go_to_stderr():
    model = parse("g (float[1] x) => (float[1] y, z) { y = Neg (x)  z = Sub (x, x) }")
    model.graph.output[0].name = model.graph.node[0].output[0] = "[red]\x1b[2J\n[/x]"
    onnx.save(model, "odd.onnx")
    result = call("convert", "odd.onnx", "--verify")
    assert result.stdout.count(r"[red]\x1b[2J\n[/x]") == 2
    assert "\x1b" not in result.output
    assert result.stderr.startswith("warning: ")
    assert "warning" not in result.stdout


def test_a_closed_pipe_ends_quietly():
    call("convert", "m.onnx", *PINS)
    reader, writer = os.pipe()
    os.close(reader)
    code = "from tosa_tools.cli.run import app; app(['m.tosa', '--inputs', 'x.npy'])"
    done = python(code, stdout=writer, stderr=subprocess.PIPE)
    os.close(writer)
    assert (done.returncode, done.stderr) == (141, "")
