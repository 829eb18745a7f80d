import json
import subprocess
import sys

import numpy as np
import pytest
from click.testing import CliRunner

from tests.serial.tables import ABS, block, file_of, op, tensor, varied_file
from tests.serial.upgrade.cases import CASES
from tosa_tools.cli.validate import app


@pytest.fixture(autouse=True)
def files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "good").write_bytes(file_of(block(ABS)))
    (tmp_path / "bad").write_bytes(file_of(block(op("CLZ", "x", "y", "\x1b[31m[bold]"), ABS)))
    (tmp_path / "empty").touch()


def validate(*words):
    return CliRunner().invoke(app, words, catch_exceptions=False)


def test_a_valid_file():
    done = validate("good")
    assert (done.exit_code, done.stdout) == (0, "good: valid; needs PRO-FP, level 8k\n")


def test_every_error_is_listed_and_text_from_the_file_stays_text():
    done = validate("bad")
    heading, first, second = done.stdout.splitlines()
    assert (done.exit_code, heading) == (1, "bad: invalid; 2 errors")
    assert first.startswith("  [dtype] block 'main', operator 0 (CLZ), tensor 'x'")
    assert first.endswith(r"(from \x1b[31m[bold])") and "[written-twice]" in second


def test_an_unreadable_file_does_not_stop_the_others():
    done = validate("empty", "missing", "good")
    assert done.exit_code == 2 and done.stdout.endswith("1 of 3 files are valid\n")
    assert "it is empty" in done.stderr and "cannot read missing" in done.stderr


def test_json():
    done = validate("good", "bad", "empty", "--json", "--dump")
    result = json.loads(done.stdout)
    good, bad, empty = result["files"]
    assert (done.exit_code, result["ok"], good["ok"], good["path"]) == (2, False, True, "good")
    assert good["requires"] == {"profiles": ["PRO-FP"], "extensions": [], "level": "8k"}
    assert "  0: %y: FP32[2] = ABS(%x)" in good["dump"]
    assert bad["errors"][0].items() >= {"code": "dtype", "operator": "CLZ", "tensor": "x"}.items()
    assert (empty["errors"][0]["code"], empty["requires"]) == ("unreadable", None)


@pytest.mark.parametrize(
    ("flags", "status"),
    [
        ("--profile pro_int --profile pro_fp --extension int16 --level none --target generic", 0),
        ("--profile pro_int", 1),
        ("--extension int17", 2),
        ("--level 9k", 2),
    ],
)
def test_device_flags(flags, status):
    done = validate("good", "--json", *flags.split())
    assert (done.exit_code, json.loads(done.stdout)["ok"]) == (status, status == 0)


def test_dump_shows_settings_where_they_are_used(tmp_path):
    (tmp_path / "varied").write_bytes(varied_file())
    text = validate("varied", "--dump").stdout
    assert "PAD(%t, %pads=[1, 2], %fill=[1.0])" in text and "# Pad node 'n'" in text
    assert "variable state as %state: FP32[2] = [0.0, 0.0]" in text and "block a\n" in text


@pytest.mark.parametrize(
    ("dtype", "bound", "shown"),
    [("INT8", np.int8(65), "65"), ("FP32", np.nextafter(np.float32(1), 2), "1.0000001")],
)
def test_dump_prints_bounds_exactly(dtype, bound, shown, tmp_path):
    clamp = op("CLAMP", "x", "y", min_val=bound.tobytes(), max_val=bound.tobytes(), nan_mode=1)
    (tmp_path / "m").write_bytes(file_of(block(clamp, tensors=[tensor(n, dtype) for n in "xy"])))
    assert f"min_val={shown}, " in validate("m", "--dump").stdout


def test_nothing_of_onnx_is_imported():
    program = "from tosa_tools.cli.validate import app; app()"
    words = [sys.executable, "-X", "importtime", "-c", program, "good", "--dump"]
    done = subprocess.run(words, capture_output=True, text=True, check=True)
    imported = {line.split("|")[-1].strip() for line in done.stderr.splitlines()}
    assert "numpy" in imported and not imported & {"onnx", "onnxruntime"}


def test_an_older_file_is_said_to_be_upgraded(tmp_path):
    (tmp_path / "old").write_bytes(CASES["negate"].data)
    assert "is TOSA 0.80.1, and was checked as upgraded" in validate("old").stdout
    assert json.loads(validate("old", "--json").stdout)["files"][0]["upgraded_from"] == "0.80.1"
