"""Arm's Vela compiler, as the judge of what an Ethos-U takes."""

import multiprocessing
import os
import re
import sys
import tempfile
from pathlib import Path

ACCELERATORS = {
    "ethos-u55": "ethos-u55-128",
    "ethos-u65": "ethos-u65-256",
    "ethos-u85": "ethos-u85-256",
}
# Vela can crash, so each run has its own process. Importing it takes longer than most runs.
_PROCESSES = multiprocessing.get_context("forkserver")
_PROCESSES.set_forkserver_preload(["pytest", "ethosu.vela.vela"])


def _main(arguments, log):
    from ethosu.vela import vela

    with log.open("w") as file:
        for stream in (1, 2):
            os.dup2(file.fileno(), stream)
    sys.exit(vela.main(arguments))


def _run(path, accelerator, timeout, *flags):
    """Return whether every operator is on the NPU, and what Vela printed."""
    options = ["--accelerator-config", ACCELERATORS.get(accelerator, accelerator), *flags]
    with tempfile.TemporaryDirectory() as folder:
        log, arguments = Path(folder, "log"), [str(path), *options, "--output-dir", folder]
        process = _PROCESSES.Process(target=_main, args=(arguments, log))
        process.start()
        process.join(timeout)
        if process.is_alive():
            process.kill()
            raise TimeoutError(f"Vela took more than {timeout} s")
        printed = log.read_text(errors="replace")
    return process.exitcode == 0 and "CPU operators = 0 " in printed, printed


def vela_takes(path, accelerator, timeout=60):
    return _run(path, accelerator, timeout)[0]


def compile_for_npu(path, accelerator, timeout=60):
    """Assert that all of the file runs on the NPU, and return the number of NPU operators.

    `accelerator` is one of our targets, or one of Vela's configurations.
    """
    compiled, printed = _run(path, accelerator, timeout)
    assert compiled, printed[-2000:]
    return int(re.search(r"NPU operators = (\d+)", printed)[1])


def command_stream(path, accelerator, timeout=60):
    """Return the registers as each NPU operation finds them, or None if Vela fails.

    A key such as `OFM_SCALE.shift` names a register and a field. `OP` is the operation's mode.
    """
    compiled, printed = _run(path, accelerator, timeout, "--verbose-register-command-stream")
    registers, operations = {}, []
    for verb, name, rest in re.findall(r"- NPU_(SET|OP)_(\w+)(.*)", printed):
        fields = dict(re.findall(r"(\w+) = (\w+)", rest))
        if verb == "SET":
            for field, text in fields.items():
                registers[f"{name}.{field}"] = int(text, 0) if text[0].isdigit() else text
        elif name in ("CONV", "DEPTHWISE", "POOL", "ELEMENTWISE", "RESIZE"):
            mode = fields.get("elementwise_mode") or fields.get("pooling_mode") or name
            operations.append(registers | {"OP": mode.rpartition("MODE_")[2]})
    return operations if compiled else None
