"""Arm's Vela compiler, as the judge of what an Ethos-U takes."""

import re
import subprocess
import sys
import tempfile

ACCELERATORS = {
    "ethos-u55": "ethos-u55-128",
    "ethos-u65": "ethos-u65-256",
    "ethos-u85": "ethos-u85-256",
}


def _run(path, accelerator, timeout):
    """Whether every operator is on the NPU, and what Vela printed."""
    options = ["--accelerator-config", ACCELERATORS.get(accelerator, accelerator)]
    with tempfile.TemporaryDirectory() as folder:
        command = [sys.executable, "-m", "ethosu.vela", str(path), *options, "--output-dir", folder]
        run = subprocess.run(command, capture_output=True, text=True, timeout=timeout)
    return run.returncode == 0 and "CPU operators = 0 " in run.stdout, run.stdout + run.stderr


def vela_takes(path, accelerator, timeout=60):
    return _run(path, accelerator, timeout)[0]


def compile_for_npu(path, accelerator, timeout=60):
    """Asserts that all of the file runs on the NPU, and returns the number of NPU operators.

    `accelerator` is one of our targets, or one of Vela's configurations.
    """
    compiled, printed = _run(path, accelerator, timeout)
    assert compiled, printed[-2000:]
    return int(re.search(r"NPU operators = (\d+)", printed)[1])
