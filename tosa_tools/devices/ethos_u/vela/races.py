"""Mends the races in a command stream.

Vela sets BLOCKDEP and places the waits by boxes in its tensors, and gets some of them wrong. The
addresses in the commands leave no doubt.
"""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field

import numpy as np

from tosa_tools.devices.ethos_u.simulator.commands import Command, Operation, Transfer, Wait
from tosa_tools.devices.ethos_u.simulator.races import InFlight
from tosa_tools.devices.ethos_u.simulator.registers import Action, split_commands
from tosa_tools.spec.types import Array


@dataclass(frozen=True)
class Edits:
    """Holds changes to a command stream, by the position of a word."""

    parameters: Mapping[int, int] = field(default_factory=dict)
    inserted: Mapping[int, int] = field(default_factory=dict)  # Each goes before the word there.

    def applied(self, words: Array) -> Array:
        result, inserted = words.copy(), self.inserted
        for position, parameter in self.parameters.items():
            result[position] = int(words[position]) & 0xFFFF | parameter << 16
        for position, opcode, value in split_commands(words) if inserted else ():
            if opcode == Action.BRANCH:
                result[position + 1] += 4 * sum(4 * place < value >> 16 for place in inserted)
        return np.insert(result, list(inserted), list(inserted.values()))

    def position_before(self, position: int) -> int:
        """Return where a word of the edited stream was."""
        places = enumerate(sorted(self.inserted))
        return position - sum(place + count < position for count, place in places)


def race_edits(commands: Iterable[Command], npu: str) -> Edits:
    """Return what makes each BLOCKDEP low enough, and adds any missing waits."""
    running, blockdeps, waits = InFlight(npu), dict[int, int](), dict[int, int]()
    for command in commands:
        if isinstance(command, Operation | Transfer) and running.rival(command):
            action = Action.KERNEL_WAIT if isinstance(command, Transfer) else Action.DMA_WAIT
            waits[command.position] = action.value
            running.add(Wait(command.position, action, 0))
        if isinstance(command, Operation):
            value = blockdeps.get(command.blockdep_position, command.blockdep)
            if (safe := running.safe_blockdep(command, value)) < value:
                blockdeps[command.blockdep_position] = safe
        running.add(command)
    return Edits(blockdeps, waits)
