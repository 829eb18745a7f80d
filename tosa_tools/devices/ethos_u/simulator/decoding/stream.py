"""Turns the words of a command stream into commands. No value of a tensor takes part."""

from collections.abc import Iterator

from tosa_tools.devices.ethos_u.simulator.commands import (
    Branch,
    Chain,
    Command,
    Operation,
    Step,
    Wait,
)
from tosa_tools.devices.ethos_u.simulator.decoding.transfers import read_transfer
from tosa_tools.devices.ethos_u.simulator.decoding.u55 import U55Reader
from tosa_tools.devices.ethos_u.simulator.decoding.u85 import U85Reader
from tosa_tools.devices.ethos_u.simulator.payload import Payload
from tosa_tools.devices.ethos_u.simulator.registers import Action, Registers, split_commands
from tosa_tools.devices.ethos_u.simulator.traps import TrapError, naming, unknown

_ACTIONS = {action.value: action for action in Action}
_LONGEST_CHAIN = 4


def read_commands(payload: Payload) -> list[Command]:
    return list(_Decoder(payload).commands())


class _Decoder:
    def __init__(self, payload: Payload) -> None:
        self._words, self._registers = payload.words, Registers(payload.configuration)
        self._reader = (U85Reader if self._registers.is_u85 else U55Reader)(self._registers)
        self._chain: list[Step] = []
        self._blockdep_position = 0

    def commands(self) -> Iterator[Command]:
        registers, names, last = self._registers, self._registers.names, None
        stream = list(split_commands(self._words))
        targets = {value >> 16 for _, opcode, value in stream if opcode == Action.BRANCH}
        if targets - {4 * position for position, _, _ in stream}:
            raise TrapError("has a branch to where no command starts")
        for position, opcode, value in stream:
            if 4 * position in targets:  # Their values would depend on the way here.
                registers.clear()
            if name := names.get(opcode):
                registers[name] = value
                if name == "BLOCKDEP":
                    self._blockdep_position = position
                continue
            last = _ACTIONS.get(opcode)
            with naming(last.name if last is not None else "the command", position):
                if last is None or (last is Action.BRANCH and not registers.is_u85):
                    raise unknown(f"has the opcode {opcode:#x}")
                yield from self._act(position, last, value)
        if last is not Action.STOP:
            raise TrapError("has a command stream that does not end in a STOP")

    def _act(self, position: int, action: Action, value: int) -> Iterator[Command]:
        if action in (Action.DMA_WAIT, Action.KERNEL_WAIT):
            yield Wait(position, action, value & 3)
        elif action is Action.DMA_START:
            yield read_transfer(self._registers, position)
        elif action in (Action.STOP, Action.BRANCH):
            if self._chain:
                raise unknown("comes in the middle of a chain")
            target = len(self._words) if action is Action.STOP else (value >> 16) // 4
            yield Branch(position, target, action is Action.BRANCH and bool(value & 1))
        elif action not in (Action.IRQ, Action.PMU_MASK):
            self._chain.append(step := self._reader.read(position, action, value))
            if len(self._chain) > _LONGEST_CHAIN:
                raise unknown(f"makes a chain of more than {_LONGEST_CHAIN}")
            if not (step.output and isinstance(step.output.destination, Chain)):
                steps, self._chain = tuple(self._chain), []
                blockdep = self._registers.bits("BLOCKDEP", 0, 3)
                yield Operation(
                    steps, self._reader.sizes("BLOCK"), blockdep, self._blockdep_position
                )
