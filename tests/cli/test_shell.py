"""The commands behave in a shell as other programs do, and lose none of the user's files."""

import os
import re
import shutil
import subprocess
import sys
import tomllib
from pathlib import Path

import numpy as np
import pytest

import tosa_tools
from tests.support.commands import call
from tests.support.onnx_text import SAMPLES
from tosa_tools.cli.wildcards import expanded
from tosa_tools.devices.ethos_u.vela.settings import NPU_TARGETS
from tosa_tools.devices.registry import TARGETS
from tosa_tools.support import programs

SCRIPTS = tomllib.loads((SAMPLES.parent / "pyproject.toml").read_text())["project"]["scripts"]
FEATURES = np.linspace(-1, 1, 490, dtype=np.float32).reshape(1, 1, 49, 10)


@pytest.fixture(autouse=True)
def _files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    shutil.copy(SAMPLES / "keyword_spotter.onnx", "m.onnx")
    tosa_tools.convert("m.onnx").save("m.tosa")
    np.save("x.npy", FEATURES)


def launch(name, *words, before="", redirection=""):
    """Run a command as its installed script does, after some code of the test's."""
    module, function = SCRIPTS[f"tosa-{name}"].split(":")
    code = f"import os, signal, sys\n{before}\nfrom {module} import {function}\n{function}()"
    shell = ["sh", "-c", f'exec "$@" {redirection}', "sh"]
    return subprocess.run(
        [*shell, sys.executable, "-c", code, *words], capture_output=True, text=True
    )


@pytest.mark.parametrize("redirection", [">&-", "<&- >&- 2>&-"])
def test_closed_streams(redirection):
    done = launch("convert", "m.onnx", "-o", "new.tosa", redirection=redirection)
    assert (done.returncode, done.stderr) == (0, "")
    assert Path("new.tosa").read_bytes() == Path("m.tosa").read_bytes()


@pytest.mark.parametrize("module", ["click", "tosa_tools.support.errors", "numpy"])
def test_ctrl_c_during_an_import(module):
    before = f"""
signal.signal(signal.SIGINT, signal.default_int_handler)
def interrupt(event, arguments):
    if event == "import" and arguments[0] == {module!r}:
        try:
            signal.raise_signal(signal.SIGINT)
        except KeyboardInterrupt:
            raise ImportError("as a compiled module reports it")
sys.addaudithook(interrupt)"""
    done = launch("validate", "m.tosa", before=before)
    assert (done.returncode, done.stdout, done.stderr) == (130, "", "error: interrupted\n")


@pytest.mark.parametrize(("handler", "status"), [("SIG_DFL", 130), ("SIG_IGN", 0)])
def test_a_hangup_while_writing_leaves_nothing_unless_it_is_ignored(handler, status):
    before = f"""
signal.signal(signal.SIGHUP, signal.{handler})
def hang_up(event, arguments):
    if event in ("os.rename", "os.remove") and str(arguments[0]).endswith(".tmp"):
        signal.raise_signal(signal.SIGHUP)
sys.addaudithook(hang_up)"""
    done = launch("run", "m.tosa", "--inputs", "x.npy", "-o", "y.npz", before=before)
    assert done.returncode == status, done.stderr
    assert set(os.listdir()) == {"m.onnx", "m.tosa", "x.npy", *["y.npz"] * (not status)}


@pytest.fixture
def piped():
    """Give a file's content through a pipe, as the shell's <(cat FILE) does."""
    writers = []

    def pipe_from(name):
        writers.append(subprocess.Popen(["cat", name], stdout=subprocess.PIPE))
        return f"/dev/fd/{writers[-1].stdout.fileno()}"

    yield pipe_from
    for writer in writers:
        writer.stdout.close()
        writer.wait()


def test_models_come_through_pipes(piped):
    call("convert", piped("m.onnx"), "-o", "new.tosa", "--verify")
    assert Path("new.tosa").read_bytes() == Path("m.tosa").read_bytes()
    call("validate", piped("m.tosa"))
    assert tosa_tools.diff(piped("m.onnx"), piped("m.tosa")).ok
    assert "give a name with -o" in call("convert", piped("m.onnx"), status=2).stderr


@pytest.mark.parametrize("name", ["x.npy", "x.npz", "x.csv"])
def test_data_comes_through_a_pipe(piped, name):
    np.savez("x.npz", features=FEATURES)
    np.savetxt("x.csv", FEATURES.reshape(1, -1), delimiter=",")
    call("run", "m.tosa", "--inputs", piped(name), "-o", "y.npy")
    wanted = tosa_tools.run("m.tosa", {"features": FEATURES})["scores"]
    np.testing.assert_array_equal(np.load("y.npy"), wanted, strict=True)


def test_a_file_is_not_mixed_into_the_report():
    done = launch("convert", "m.onnx", "-o", "/dev/stdout")
    assert (done.returncode, done.stdout) == (2, "")


@pytest.mark.parametrize("mode", [0o600, 0o664])
def test_overwriting_keeps_the_mode(mode):
    os.chmod("m.tosa", mode)
    call("convert", "m.onnx")
    assert os.stat("m.tosa").st_mode & 0o777 == mode


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["convert", "m.onnx", "-o", "other.onnx"], "for an ONNX model"),
        (["convert", "m.onnx", "-o", "new.ONNX"], "for an ONNX model"),
        (["convert", "m.onnx", "-o", "backup"], "an ONNX model, which would be lost"),
        (["convert", "m.onnx", "-o", "log.csv"], "another kind, which would be lost"),
        (["convert", "m.onnx", "-o", "new/"], "is a folder"),
        (["diff", "m.onnx", "m.tosa", "--html", "other.onnx"], "ends in .html"),
        (["diff", "m.onnx", "m.tosa", "--html", "new/"], "is a folder"),
        (["run", "m.tosa", "--inputs", "x.npy", "-o", "new.tosa"], "ends in .npz"),
        (["run", "m.tosa", "--inputs", "x.npy", "-o", "new/"], "is a folder"),
        (["run", "three.tosa", "-o", "y.npy"], "has 3 outputs"),
    ],
)
def test_a_name_that_is_for_something_else(words, message):
    for name in ("other.onnx", "backup"):
        shutil.copy("m.onnx", name)
    Path("log.csv").write_text("1,2")
    tosa_tools.convert(SAMPLES / "streaming_lstm.onnx").save("three.tosa")
    before = {path: path.read_bytes() for path in Path().iterdir()}
    assert message in call(*words, status=2).stderr
    assert {path: path.read_bytes() for path in Path().iterdir()} == before


@pytest.mark.parametrize("name", ["m.onnx", "new/"])
def test_saving_from_python_refuses_such_names_too(name):
    with pytest.raises(tosa_tools.UsageError, match="cannot write"):
        tosa_tools.load("m.tosa").save(name)


def test_help_lists_the_targets_and_accelerators():
    def words_of(name):
        return re.sub(r"-\n\s*", "-", call(name, "--help").stdout)

    assert all(target in words_of(name) for name in ("convert", "validate") for target in TARGETS)
    families = re.findall(r"(ethos-u\d+-)\{(.*?)\}", words_of("compile"))
    assert {npu + size for npu, sizes in families for size in sizes.split(",")} == set(NPU_TARGETS)


def test_wildcards_are_expanded_for_windows():
    shutil.copy("m.tosa", "[1] a.tosa")
    words = ["*.tosa", "[1]*", "none*", "--precision", "*", "--", "*"]
    wanted = ["[1] a.tosa", "m.tosa", "[1] a.tosa", "none*", "--precision", "*", "--", "*"]
    assert list(expanded(words, ["--precision"])) == wanted


def test_a_program_is_found_by_its_windows_name(monkeypatch):
    class Installed:
        locate_file = Path

    Path("program.exe").touch()
    monkeypatch.setattr(programs, "distribution", lambda _: Installed)
    assert programs.installed_file("any", "program") == Path("program.exe")
