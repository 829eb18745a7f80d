"""Arm's Vela compiler, as the judge of what an Ethos-U takes."""

import re
import tempfile
from pathlib import Path

from tosa_tools import TosaToolsError
from tosa_tools.devices.ethos_u.executor import FirmwareExecutor
from tosa_tools.devices.ethos_u.simulator.commands import Operation
from tosa_tools.devices.ethos_u.simulator.container import read_firmware
from tosa_tools.devices.ethos_u.simulator.decoding.stream import read_commands
from tosa_tools.devices.ethos_u.simulator.payload import MAC_COUNTS
from tosa_tools.devices.ethos_u.vela.running import VelaInput, run_vela
from tosa_tools.devices.ethos_u.vela.settings import vela_options
from tosa_tools.devices.ethos_u.vela.workers import run_in_worker
from tosa_tools.devices.ethos_u.verification.probes import draw_probes
from tosa_tools.firmware.self_test import make_test_vector
from tosa_tools.runtime.ports import Signature

ACCELERATORS = {
    "ethos-u55": "ethos-u55-128",
    "ethos-u65": "ethos-u65-256",
    "ethos-u85": "ethos-u85-256",
}


def _run(path, accelerator, timeout):
    """Return whether every operator is on the NPU, and what Vela printed."""
    arguments = [str(path), "--accelerator-config", ACCELERATORS.get(accelerator, accelerator)]
    with tempfile.TemporaryDirectory() as folder:
        done = run_in_worker(Path(folder), arguments, timeout)
    if done.status is None:
        raise TimeoutError(f"Vela took more than {timeout} s")
    return done.status == 0 and "CPU operators = 0 " in done.output, done.output


def vela_takes(path, accelerator, timeout=60):
    return _run(path, accelerator, timeout)[0]


def compile_for_npu(path, accelerator, timeout=60):
    """Assert that all of the file runs on the NPU, and return the number of NPU operators.

    `accelerator` is one of our targets, or one of Vela's configurations.
    """
    compiled, printed = _run(path, accelerator, timeout)
    assert compiled, printed[-2000:]
    return int(re.search(r"NPU operators = (\d+)", printed)[1])


def _firmware(graph, target, flags=()):
    """Return what Vela writes for the target's smallest NPU, or None if it fails."""
    accelerator = f"{target}-{MAC_COUNTS[target][0]}"
    tflite = run_vela(VelaInput(graph), vela_options(accelerator, flags)).tflite
    return read_firmware(tflite, "Vela's file") if tflite else None


def count_steps(graph, target):
    commands = read_commands(_firmware(graph, target).payload)
    return sum(len(each.steps) for each in commands if isinstance(each, Operation))


def vela_is_right(graph, target, flags=()):
    """Return whether Vela's own file gives our executor's bytes on the simulated NPU."""
    if (firmware := _firmware(graph, target, flags)) is None:
        return False
    probes, _ = draw_probes(graph, make_test_vector(Signature.of(graph), None).inputs)
    try:
        executor = FirmwareExecutor(firmware, graph)
        pairs = [(executor.run(probe.inputs), probe.outputs) for probe in probes]
    except TosaToolsError:
        return False
    return all(
        y.tobytes() == got[name].tobytes() for got, right in pairs for name, y in right.items()
    )
