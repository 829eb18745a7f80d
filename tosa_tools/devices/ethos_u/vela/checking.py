"""Runs Vela, checks the commands that it wrote, and amends its file for firmware."""

from collections.abc import Sequence
from dataclasses import replace

from tosa_tools.devices.ethos_u.simulator.commands import Command, Operation
from tosa_tools.devices.ethos_u.simulator.container import Firmware, read_firmware
from tosa_tools.devices.ethos_u.simulator.decoding.stream import read_commands
from tosa_tools.devices.ethos_u.simulator.machine import check_accesses
from tosa_tools.devices.ethos_u.simulator.traps import TrapError
from tosa_tools.devices.ethos_u.vela.cascades import check_cascades
from tosa_tools.devices.ethos_u.vela.failures import WrongFirmwareError, trapped
from tosa_tools.devices.ethos_u.vela.races import race_edits
from tosa_tools.devices.ethos_u.vela.reports import stripe_owners
from tosa_tools.devices.ethos_u.vela.running import VelaInput, VelaRun, run_vela
from tosa_tools.devices.ethos_u.vela.tflite import (
    require_for_core_driver,
    with_command_stream,
    with_interface,
    with_separate_fast_scratch,
)
from tosa_tools.runtime.ports import Signature

# Each rules out more faults of a cascade than the one before, and can take more memory.
_PRECAUTIONS = ((), ("--disable-ifm-reuse",), ("--disable-cascading",))


def run_checked(source: VelaInput, options: Sequence[str]) -> VelaRun:
    """Return a run of Vela whose file is fit for firmware, or one that failed."""
    faults: list[WrongFirmwareError] = []
    for precaution in _PRECAUTIONS:
        run = run_vela(source, [*options, *precaution])
        run = replace(run, avoided_fault=faults[0].reason if faults else None)
        if not run.tflite:
            return run
        require_for_core_driver(run.tflite)
        firmware = read_firmware(run.tflite, "Vela's file")
        try:
            commands = read_commands(firmware.payload)
            check_accesses(commands, firmware)
            if precaution != _PRECAUTIONS[-1]:  # An operation that Vela repeats looks like stripes.
                operations = [x for x in commands if isinstance(x, Operation)]
                check_cascades(operations, stripe_owners(run))
        except TrapError as trap:
            faults.append(trapped(trap, run, source))
        else:
            return _amended(run, source, firmware, commands)
    raise faults[-1]


def _amended(
    run: VelaRun, source: VelaInput, firmware: Firmware, commands: Sequence[Command]
) -> VelaRun:
    edits = race_edits(commands, firmware.payload.configuration.npu)
    tflite = with_command_stream(run.tflite, edits.applied(firmware.payload.words))
    tflite = with_interface(with_separate_fast_scratch(tflite), Signature.of(source.graph), source)
    return replace(run, tflite=tflite, edits=edits)
