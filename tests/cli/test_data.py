"""Recordings, pictures and tables reach each command, which says how it read them."""

from pathlib import Path

import numpy as np
import onnx
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from PIL import Image

import tosa_tools
from tests.support.commands import call, call_json
from tests.support.data import write_wav
from tests.support.onnx_text import SAMPLES

PIXELS = np.random.default_rng(0).integers(0, 256, (5, 6, 3), np.uint8)


@pytest.fixture(autouse=True)
def _in_own_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def save_negation(shape):
    text = f'<ir_version: 8, opset_import: ["" : 17]> g (float{shape} x) => (float{shape} y)'
    onnx.save(onnx.parser.parse_model(f"{text} {{ y = Neg (x) }}"), "m.onnx")


def test_recordings_calibrate_and_verify_a_streaming_model():
    Path("clips").mkdir()
    Path("clips/notes.txt").touch()
    write_wav("clips/a.wav", np.random.default_rng(0).integers(-30000, 30000, 16 + 8 * 19))
    words = [SAMPLES / "streaming_lstm.onnx", "-o", "m.tosa", "--quantize", "int16", "--verify"]
    words += ["--state", "h=h_next", "--state", "c=c_next", "--calibration", "clips", "--hop", "8"]
    assert "give --audio-max 1" in call("convert", *words, status=2).stderr
    words.append("--audio-max=1")
    found = call_json("convert", *words, "--sample-rate", "16000")
    assert found["verification"]["samples"] == 20
    assert "frames of 16 with a hop of 8" in found["preprocessing"][0]
    assert "notes.txt" in found["warnings"][0]
    again = call_json("diff", words[0], "m.tosa", "--inputs", "clips")
    assert (again["samples"], again["preprocessing"][0][:40]) == (
        20,
        found["preprocessing"][0][:40],
    )
    refusal = call("convert", *words, "--sample-rate", "8000", status=2).stderr
    assert "16000 Hz, but --sample-rate is 8000" in refusal


def test_pictures_reach_a_quantized_file_as_real_values():
    save_negation([1, 3, 5, 6])
    Image.fromarray(PIXELS).save("a.PNG")
    flags = ["a.PNG", "--mean", "0.1,0.2,0.3", "--std", "0.5", "--channel-order", "BGR"]
    words = ["m.onnx", "--target", "ethos-u55", "--io-layout", "nhwc", "--quantize", "int8"]
    assert "--pixel-max" in call("convert", *words, "--calibration", "a.PNG", status=2).stderr
    words.append("--min-snr=0")
    shown = call("convert", *words, "--verify", "--calibration", *flags).stderr
    assert shown.count("BGR, channels first, pixels from 0 to 1, mean 0.1 0.2 0.3, std 0.5") == 1
    call(
        "run", "m.tosa", "--real", "-o", "y.npy", "--inputs", "a.PNG"
    )  # The file records the rest.
    wanted = (PIXELS[..., ::-1] / 255 - [0.1, 0.2, 0.3]) / 0.5
    assert_allclose(np.load("y.npy")[0], -wanted.transpose(2, 0, 1), atol=0.02)
    assert call_json("diff", "m.tosa", "m.tosa", "--inputs", *flags)["preprocessing"]
    compiling = ["m.tosa", "--accelerator", "ethos-u55-128", "--inputs", *flags]
    assert call_json("compile", *compiling)["preprocessing"]
    assert "add --real" in call("run", "m.tosa", "--inputs", *flags, status=2).stderr


def test_tables_as_inputs_and_as_saved_outputs():
    save_negation([1, 2])
    call("convert", "m.onnx")
    Path("log.csv").write_text("t;b;a\n1;2,5;3\n2;4;5\n")
    assert "choose with --columns" in call("run", "m.tosa", "--inputs", "log.csv", status=2).stderr
    data = ["--inputs", "log.csv", "--columns", "a, b"]
    call("run", "m.tosa", *data, "-o", "y.npz")
    assert_array_equal(np.load("y.npz")["y"], [[[-3, -2.5]], [[-5, -4]]])
    Path("y.tsv").write_text("-3\t-2.5\n-5\t-4\n")
    assert call_json("diff", "m.tosa", "y.tsv", *data)["samples"] == 2
    Path("counting.csv").write_text("0,1\n2,3\n")
    assert "--no-header" in call("run", "m.tosa", "--inputs", "counting.csv", status=2).stderr
    assert call_json("run", "m.tosa", "--inputs", "counting.csv", "--no-header")["samples"] == 2


def test_whole_numbers_in_a_table_are_real_inputs_and_stored_outputs():
    save_negation([1, 2])
    Path("x.csv").write_text("-8,3\n8,5\n")
    model = tosa_tools.convert(
        "m.onnx", target="integer", quantize="int8", calibration="x.csv", min_snr=0
    )
    (port,) = model.inputs
    stored = np.rint(np.array([[[-8, 3]], [[8, 5]]]) / port.scale + port.zero_point).clip(-128, 127)
    np.savetxt("y.csv", [model.run({"x": x})["y"][0] for x in stored], "%d", ",")
    assert tosa_tools.diff(model, "y.csv", inputs="x.csv").ok


def test_flags_go_to_the_data_that_can_use_them():
    save_negation([1, 5, 6, 3])
    Path("photos").mkdir()
    for index in range(40):
        Image.fromarray(np.roll(PIXELS, index)).save(f"photos/{index}.png")
    np.save("x.npy", PIXELS / 255)
    words = ["m.onnx", "--quantize", "int16", "--verify", "--inputs", "x.npy", "--pixel-max", "1"]
    assert call_json("convert", *words, "--calibration", "photos")["verification"]["samples"] == 1
    refusal = call("convert", *words, "--calibration", "x.npy", status=2).stderr
    assert "--pixel-max is not applied" in refusal


def test_flags_for_data_need_data():
    save_negation([1, 2])
    assert "--hop: it says how" in call("convert", "m.onnx", "--hop", "3", status=2).stderr
