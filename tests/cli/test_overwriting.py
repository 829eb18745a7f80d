"""Only what is of the kind that we write is replaced, and no page tells where the data lies."""

import zipfile
from pathlib import Path

import numpy as np
import onnx
import pytest

import tosa_tools
from tests.support.commands import call
from tests.support.onnx_text import SAMPLES, parse

SOURCE = SAMPLES / "dilation_u8.onnx"
COMPILE = "compile", "net.tosa", "--accelerator=ethos-u55-128"
IMAGES = np.random.default_rng(0).integers(0, 255, (2, 1, 1, 48, 64), np.uint8)
WORK = {
    "net.tflite": b"\x1c\0\0\0TFL3",
    "mine.mlir": b"module {\n  func.func @main() {\n    return\n  }\n}\n",
    "index.html": b"<!doctype html>\n<html><head><title>My site</title></head></html>",
}


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    tosa_tools.convert(SOURCE, target="ethos-u55").save("net.tosa")
    np.save("x.npy", IMAGES)


@pytest.mark.parametrize(
    ("name", "words"),
    [
        ("train.py", ["convert", SOURCE, "-o", "train.py"]),
        ("notes.md", ["diff", SOURCE, "net.tosa", "--html", "notes.md"]),
        ("notes.md", [*COMPILE, "--html", "notes.md"]),
        ("results", ["run", "net.tosa", "--inputs", "x.npy", "-o", "results"]),
        ("notes.tosa", ["convert", SOURCE, "-o", "notes.tosa"]),
        ("mine.mlir", ["convert", SOURCE, "--target=ethos-u55", "-o", "mine.mlir"]),
        ("index.html", ["diff", SOURCE, "net.tosa", "--html", "index.html"]),
        ("template.html", [*COMPILE, "--html", "template.html"]),
        ("net.c", [*COMPILE, "-o", "."]),
        ("net.h", [*COMPILE, "-o", "."]),
        ("net.tflite", [*COMPILE, "-o", "."]),
    ],
)
def test_other_work_is_replaced_only_by_force_and_our_own_always(name, words):
    Path(name).write_bytes(work := WORK.get(name, b"/* mine */\n"))
    before = set(Path().iterdir())
    assert "would be lost" in call(*words, status=2).stderr
    assert Path(name).read_bytes() == work and set(Path().iterdir()) == before
    call(*words, "--force")
    assert Path(name).read_bytes() != work
    call(*words)


def test_an_archive_of_other_files_is_no_npz():
    with zipfile.ZipFile("backup", "w") as archive:
        archive.writestr("thesis.tex", "")
    call("run", "net.tosa", "--inputs", "x.npy", "-o", "backup", status=2)


def test_python_has_the_same_guard():
    Path("train.py").write_text("mine")
    Path("net.c").write_text("mine")
    model = tosa_tools.load("net.tosa")
    compiled = tosa_tools.compile("net.tosa", accelerator="ethos-u55-128")
    for save, place in ((model.save, "train.py"), (compiled.save, ".")):
        with pytest.raises(tosa_tools.UsageError, match="force=True"):
            save(place)
        save(place, force=True)


@pytest.mark.parametrize("name", ["model.onnx", "inputs.npz"])
def test_a_reproducer_replaces_only_a_reproducer(name):
    right, wrong = (parse(f"g (float[4] x) => (y) {{ y = {op} (x) }}") for op in ("Abs", "Neg"))
    Path("bug").mkdir()
    onnx.save(right, "bug/model.onnx") if "onnx" in name else np.savez("bug/inputs.npz", x=1)
    with pytest.raises(tosa_tools.UsageError, match="would be lost"):
        tosa_tools.diff(right, tosa_tools.convert(wrong), save_repro="bug")
    for force in (True, False):
        assert not tosa_tools.diff(
            right, tosa_tools.convert(wrong), save_repro="bug", force=force
        ).ok


@pytest.mark.parametrize("given", ["set/x.npz", "set", "set/*.npz"])
def test_no_page_holds_the_folders_of_the_data(given, tmp_path):
    (private := tmp_path / "customer" / "set").mkdir(parents=True)
    np.savez(private / "x.npz", image=IMAGES, spare=[0, 1])
    (private / "notes.txt").write_text("")
    for words in (["diff", SOURCE, tmp_path / "net.tosa"], COMPILE):
        call(*words, "--inputs", private.parent / given, "--html", "page.html")
        page = Path("page.html").read_text()
        assert "x.npz" in page and "customer" not in page and tmp_path.name not in page
