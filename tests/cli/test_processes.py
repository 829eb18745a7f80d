"""Tests what only a real process shows: terminals, signals and failing disks."""

import json
import os
import pty
import shutil
import signal
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import numpy as np
import pytest

from tests.support.onnx_text import SAMPLES
from tosa_tools import convert

SPOTTER = str(SAMPLES / "keyword_spotter.onnx")
WRITERS = {
    "convert": [SPOTTER, "-o", "out/result"],
    "diff": [SPOTTER, "m.tosa", "--html", "out/result"],
    "run": ["m.tosa", "--inputs", "x.npy", "-o", "out/result"],
}


@pytest.fixture(autouse=True)
def _files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    convert(SPOTTER).save("m.tosa")
    np.save("x.npy", np.zeros((1, 1, 49, 10)))
    os.mkdir("out")
    Path("out/result").touch()


def start(name, words, before="", launcher=(), **options):
    code = f"from tosa_tools.cli.{name} import app\n{before}\napp({words!r})"
    streams = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    return subprocess.Popen([*launcher, sys.executable, "-c", code], **(streams | options))


def assert_failed_cleanly(process, status, message):
    stdout, stderr = process.communicate()
    assert (process.returncode, json.loads(stdout)["ok"]) == (status, False), stderr
    assert message in json.loads(stdout)["message"]
    assert "Traceback" not in stderr
    assert (os.listdir("out"), Path("out/result").read_text()) == (["result"], "")


@pytest.mark.parametrize("name", WRITERS)
def test_a_write_that_fails_half_way_leaves_the_old_file(name):
    limit = "import resource; resource.setrlimit(resource.RLIMIT_FSIZE, (100, 100))"
    process = start(name, [*WRITERS[name], "--json"], limit)
    assert_failed_cleanly(process, 2, "cannot write out/result")


@pytest.mark.parametrize("name", WRITERS)
def test_a_read_only_folder(name):
    # Root may write anywhere, unless it gives that up.
    launcher = [] if os.getuid() else ["setpriv", "--bounding-set=-dac_override", "--inh-caps=-all"]
    if launcher and (not shutil.which("setpriv") or subprocess.call([*launcher, "true"])):
        pytest.skip("no folder is read-only for root here")
    os.chmod("out", 0o555)
    process = start(name, [*WRITERS[name], "--json"], launcher=launcher)
    assert_failed_cleanly(process, 2, "its folder is read-only")
    os.chmod("out", 0o755)


@pytest.mark.parametrize(
    ("name", "number"),
    [("convert", signal.SIGINT), ("diff", signal.SIGINT), ("run", signal.SIGTERM)],
)
def test_a_signal_while_writing(name, number):
    before = "import os, signal; signal.signal(signal.SIGINT, signal.default_int_handler)\n"
    before += f"os.replace = lambda *_: signal.raise_signal({int(number)})"
    assert_failed_cleanly(start(name, [*WRITERS[name], "--json"], before), 130, "interrupted")


@pytest.mark.parametrize(("no_color", "is_styled"), [("", True), ("1", False)])
def test_a_terminal_gets_color_unless_it_is_turned_off(no_color, is_styled):
    reader, terminal = pty.openpty()
    environment = os.environ | {"NO_COLOR": no_color, "TERM": "xterm"}
    process = start("diff", WRITERS["diff"], stdout=terminal, stderr=terminal, env=environment)
    os.close(terminal)
    shown = b""
    with (
        open(reader, "rb", buffering=0) as screen,
        suppress(OSError),
    ):  # Linux signals the terminal's end with EIO.
        while chunk := screen.read(4096):
            shown += chunk
    assert (process.wait(), b"Outputs match" in shown) == (0, True)
    assert (b"\x1b" in shown, b"Comparing" in shown) == (is_styled, is_styled)
