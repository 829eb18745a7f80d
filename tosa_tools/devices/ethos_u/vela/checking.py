"""Runs Vela, checks the commands that it wrote, and amends its file for firmware."""

import re
from collections.abc import Sequence
from dataclasses import replace

from tosa_tools.devices.ethos_u.vela.cascades import cascade_fault
from tosa_tools.devices.ethos_u.vela.commands import Operation, read_commands
from tosa_tools.devices.ethos_u.vela.races import without_races
from tosa_tools.devices.ethos_u.vela.reports import origin_at, stripe_owners
from tosa_tools.devices.ethos_u.vela.running import VelaInput, VelaRun, run_vela
from tosa_tools.devices.ethos_u.vela.tflite import (
    command_stream,
    scratch_bytes,
    with_command_stream,
    with_interface,
    with_separate_fast_scratch,
)
from tosa_tools.runtime.ports import Signature
from tosa_tools.support.diagnostics import Diagnostic
from tosa_tools.support.errors import CompilationError

# Each rules out more faults of a cascade than the one before, and can take more memory.
_PRECAUTIONS = ((), ("--disable-ifm-reuse",), ("--disable-cascading",))
_BAD_ADDRESS = re.compile(r"^Error: (Address .*)", re.M)  # Vela writes its file all the same.


def run_checked(source: VelaInput, options: Sequence[str]) -> VelaRun:
    """Return a run of Vela whose file is fit for firmware, or one that failed."""
    avoided = None
    for precaution in _PRECAUTIONS:
        run = replace(run_vela(source, [*options, *precaution]), avoided_fault=avoided)
        if not run.tflite:
            return run
        words, npu = command_stream(run.tflite)
        commands = list(read_commands(words, npu == "ethos-u85"))
        operations = [command for command in commands if isinstance(command, Operation)]
        _check_addresses(run, operations, source)
        if (avoided := cascade_fault(operations, stripe_owners(run))) is None:
            tflite = with_command_stream(run.tflite, without_races(words, commands, npu))
            tflite = with_separate_fast_scratch(tflite)
            return replace(run, tflite=with_interface(tflite, Signature.of(source.graph), source))
    raise CompilationError(f"Vela {avoided}, even without cascades")


def _check_addresses(run: VelaRun, operations: Sequence[Operation], source: VelaInput) -> None:
    """Refuse commands that leave their memory. Those that we know of never get this far."""
    if error := _BAD_ADDRESS.search(run.process.output):
        raise CompilationError(f"Vela's commands leave the NPU's memory: {error[1]}")
    sizes = scratch_bytes(run.tflite)
    for operation in operations:
        if (y := operation.output) and y.extent.stop > sizes.get(y.region, 0):
            origin = origin_at(run, source, operation.position)
            message = f"writes up to byte {y.extent.stop:,}, of {sizes.get(y.region, 0):,}"
            place = Diagnostic(
                CompilationError.code, message, node=origin.node, op_type=origin.op_type
            )
            raise CompilationError("Vela has reserved too little memory for a result:", [place])
