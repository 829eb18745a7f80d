import json
import os
import select
import signal
import subprocess
import sys
import time
from contextlib import suppress

import pytest

from tests.support.commands import call, call_json
from tests.support.firmware import small_cnn

WORDS = ["net.tosa", "--accelerator", "ethos-u55-128"]


@pytest.fixture(autouse=True)
def _files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    small_cnn().save("net.tosa")


def test_it_writes_the_files_and_the_page_into_a_new_folder():
    found = call_json("compile", *WORDS, "-o", "a/b", "--html", "a/b/costs.html")
    names = ["net.tflite", "net.h", "net.c", "net_run.c", "net_without_npu.c"]
    names += ["CMakeLists.txt", "costs.html"]
    assert found["files"] == [f"a/b/{name}" for name in names]
    assert sorted(os.listdir("a/b")) == sorted(names)
    assert found["nodes"][0].keys() == {"node", "op_type", "cycles"}
    assert found["flash_bytes"] == os.path.getsize("a/b/net.tflite")


def test_without_a_folder_it_only_reports():
    result = call("compile", *WORDS, "--", "--memory-mode", "Sram_Only", "--verbose-config")
    lines = result.stdout.splitlines()
    assert lines[1].startswith("  Verified on a simulated ethos-u55-128: the test vector and ")
    assert "Sram_Only" in lines[2] and lines[7].split()[2:] == ["Conv", "wide"]
    assert lines[5] == "  The test vector adds 3.0 KiB of flash"
    assert "System Configuration" in result.stderr
    assert os.listdir() == ["net.tosa"]


def test_failures_write_nothing():
    message = call("compile", *WORDS, "-o", "out", "--sram", "1K", status=1).stderr
    assert "--sram allows 1,024" in message and "node 'wide' (Conv)" in message
    assert "not a folder" in call("compile", *WORDS, "-o", "net.tosa/out", status=2).stderr
    assert "also an input" in call("compile", *WORDS, "--html", "net.tosa", status=2).stderr
    assert (
        "is for C source" in call("compile", *WORDS, "--out=a", "--html=a/net.c", status=2).stderr
    )
    assert os.listdir() == ["net.tosa"]


def start(before="", flags=(), **options):
    words = [*WORDS, "-o", "new/out", "--json", *flags]
    code = f"from tosa_tools.cli.compile import app\n{before}\napp({words!r})"
    return subprocess.Popen([sys.executable, "-c", code], stdout=subprocess.PIPE, **options)


def test_a_full_disk_leaves_no_folder():
    # The limit lets the TFLite file and the header through, and stops the source.
    process = start("import resource; resource.setrlimit(resource.RLIMIT_FSIZE, (30000, 30000))")
    assert "cannot write new/out/net.c" in json.loads(process.communicate()[0])["message"]
    assert (process.returncode, os.listdir()) == (2, ["net.tosa"])


def open_once_read(path, process):
    """Open a named pipe for writing, as soon as it has a reader."""
    while process.poll() is None:
        with suppress(OSError):
            return os.fdopen(os.open(path, os.O_WRONLY | os.O_NONBLOCK), "wb", buffering=0)
        time.sleep(0.02)
    pytest.fail(process.stdout.read().decode())


def test_an_interrupt_stops_vela_and_leaves_nothing(tmp_path):
    (temporary := tmp_path / "tmp").mkdir()
    os.mkfifo("wait.ini")  # Vela blocks on it, so the signal always finds Vela running.
    flags = ["--", "--config=wait.ini", "--system-config=A", "--memory-mode=B"]
    process = start(flags=flags, env=os.environ | {"TMPDIR": str(temporary)})
    with open_once_read("wait.ini", process) as pipe:
        process.send_signal(signal.SIGTERM)
        assert json.loads(process.communicate()[0])["message"] == "interrupted"
        with pytest.raises(BrokenPipeError):
            pipe.write(b"Nothing reads this any more.")
    assert (process.returncode, [*temporary.glob("tosa-*")], os.path.exists("new")) == (
        130,
        [],
        False,
    )


def test_vela_does_not_outlive_a_command_that_is_killed(tmp_path):
    os.mkfifo("wait.ini")
    flags = ["--", "--config=wait.ini", "--system-config=A", "--memory-mode=B"]
    process = start(flags=flags, env=os.environ | {"TMPDIR": str(tmp_path)})
    with open_once_read("wait.ini", process) as pipe:
        process.kill()
        process.communicate()
        waiting = select.poll()
        waiting.register(pipe, 0)  # It wakes when the pipe has no reader.
        assert waiting.poll(60_000)
