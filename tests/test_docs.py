"""Runs the `sh` and `python` blocks of the README and the docs, page by page, as a reader would."""

import os
import re
import shutil
import subprocess
import sys
import wave
from pathlib import Path

import numpy as np
import pytest

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", ROOT / "CONTRIBUTING.md", *sorted((ROOT / "docs").rglob("*.md"))]
BLOCK = re.compile(r"^```(sh|python)\n(.*?)^```", re.M | re.S)
FIRMWARE_BLOCK = re.compile(r"^```cpp\n(.*?)^```", re.M | re.S)
# CI installs the project and runs the tests itself, and benchmarks are no tests.
NOT_RUN = re.compile(r"pip install [^&\n]*(&&)?|pytest .*|python -m benchmarks.*")


def write_speech(path):
    """Bursts of a voice-like buzz, between pauses."""
    time = np.arange(2 * 16000) / 16000
    phase = 2 * np.pi * np.cumsum(130 + 30 * np.sin(5 * time)) / 16000
    formant = 600 + 250 * np.sin(19 * time)
    voice = sum(np.sin(k * phase) / (1 + ((130 * k - formant) / 150) ** 2) for k in range(1, 25))
    audio = 0.1 * voice * np.sin(4 * time).clip(0) + np.random.default_rng(0).normal(
        0, 3e-3, time.size
    )
    with wave.open(str(path), "wb") as file:
        file.setparams((1, 2, 16000, 0, "NONE", ""))
        file.writeframes((audio * 32767).astype("<i2").tobytes())


@pytest.mark.parametrize(
    "page", [p for p in PAGES if BLOCK.search(p.read_text())], ids=lambda p: p.name
)
def test_the_examples_run(page, tmp_path):
    shutil.copytree(ROOT / "samples", tmp_path / "samples")
    write_speech(tmp_path / "speech.wav")
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    for language, code in BLOCK.findall(page.read_text()):
        script = NOT_RUN.sub("", code)
        command = ["bash", "-ec", script] if language == "sh" else [sys.executable, "-c", code]
        done = subprocess.run(
            command, cwd=tmp_path, env=os.environ | {"PATH": path}, capture_output=True, text=True
        )
        if "No matching distribution" in done.stderr and "CI" not in os.environ:
            pytest.skip("this page downloads a model from PyPI")
        if "no Vulkan driver" in done.stderr and "CI" not in os.environ:
            pytest.skip("this page needs a Vulkan driver")
        assert done.returncode == 0, code + done.stdout + done.stderr
    for code in FIRMWARE_BLOCK.findall(page.read_text()):
        (stem,) = re.findall(r'#include "(\w+)\.h"', code)
        declared = re.findall(r"\w+", next(tmp_path.rglob(f"{stem}.h")).read_text())
        assert set(re.findall(rf"\b{stem}_\w+", code, re.I)) <= set(declared)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for target in re.findall(r"\]\((?!https?:|#)([^)#]+)", page.read_text()):
        assert (page.parent / target).exists(), target
    assert page.name == "README.md" or f"({page.relative_to(ROOT)})" in PAGES[0].read_text()
