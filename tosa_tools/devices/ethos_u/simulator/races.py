"""Finds where the NPU could read what is not written yet, or overwrite what is not read yet.

The NPU works in blocks of the output: along the channels first, then the width, then the height.
With a BLOCKDEP of n, an operation's job i may run while the last n - i blocks of the operation
before it are unwritten. Transfers run beside the operations, unless a command says to wait.
"""

from collections import deque
from collections.abc import Iterable, Iterator
from itertools import islice, product
from math import prod

from tosa_tools.devices.ethos_u.simulator.commands import (
    NO_WINDOWS,
    Branch,
    Command,
    Input,
    Operation,
    Transfer,
    Wait,
)
from tosa_tools.devices.ethos_u.simulator.layout import Box, overlap
from tosa_tools.devices.ethos_u.simulator.registers import Action
from tosa_tools.devices.ethos_u.simulator.traps import TrapError

_OPERATIONS_AT_ONCE = 2
_TRANSFERS_AT_ONCE = {"ethos-u55": 1, "ethos-u65": 2, "ethos-u85": 4}


class InFlight:
    """Follows which operations and transfers may still be running."""

    def __init__(self, npu: str) -> None:
        self._operations = deque[Operation](maxlen=_OPERATIONS_AT_ONCE)
        self._transfers = deque[Transfer](maxlen=_TRANSFERS_AT_ONCE[npu])

    @property
    def is_idle(self) -> bool:
        return not (self._operations or self._transfers)

    def add(self, command: Command) -> None:
        if isinstance(command, Wait):
            running = self._transfers if command.action is Action.DMA_WAIT else self._operations
            while len(running) > command.remaining:
                running.popleft()
        elif isinstance(command, Transfer):
            self._transfers.append(command)
        elif isinstance(command, Operation):
            self._operations.append(command)

    def rival(self, command: Operation | Transfer) -> Operation | Transfer | None:
        """Return a running command of the other kind that shares a byte which either writes."""
        others = self._operations if isinstance(command, Transfer) else self._transfers
        for other in others:
            pairs = (
                *product(command.writes, other.reads + other.writes),
                *product(command.reads, other.writes),
            )
            if any(a.overlaps(b) for a, b in pairs):
                return other
        return None

    def safe_blockdep(self, operation: Operation, most: int) -> int:
        """Return the largest BLOCKDEP, up to `most`, with which it reads only written blocks."""
        if not (most and self._operations and (output := self._operations[-1].output)):
            return most
        before, inputs = self._operations[-1], operation.inputs
        if not (inputs := [x for x in inputs if x.feature_map.is_near(output)]):
            return most
        last = [output.whole] if before.is_reordered else islice(_blocks(before, True), most)
        unwritten = [output.spans(box) for box in last]
        for x in inputs:
            for job, box in enumerate(islice(_jobs(operation, x), most)):
                read = x.feature_map.spans(box)
                for age, written in enumerate(unwritten):
                    if job + age < most and overlap(read, written):
                        most = job + age
        return most


def check_races(commands: Iterable[Command], npu: str, end: int) -> None:
    """Trap at the first race. `end` is the position after the last word."""
    running = InFlight(npu)
    for command in commands:
        if not isinstance(command, Wait) and (reason := _race(running, command, end)):
            raise TrapError(reason, command.name, command.position)
        running.add(command)


def _race(running: InFlight, command: Operation | Transfer | Branch, end: int) -> str | None:
    if isinstance(command, Branch):
        is_safe = running.is_idle or command.target == end
        return None if is_safe else "does not wait for the commands before it"
    if other := running.rival(command):
        return f"races with the {other.name} at byte {4 * other.position:#x}, since neither waits"
    if isinstance(command, Transfer):
        is_safe = command.source.coincides(command.destination)
        if is_safe or not command.source.overlaps(command.destination):
            return None
        return "overwrites its own source"
    if (safe := running.safe_blockdep(command, command.blockdep)) < command.blockdep:
        return (
            f"races with the operation before it: its BLOCKDEP is {command.blockdep}, "
            f"and only {safe} is safe"
        )
    return "overwrites its own input before it is read" if _overwrites_input(command) else None


def _overwrites_input(operation: Operation) -> bool:
    """An output may share bytes with an input only element for element, and without a window."""
    if (output := operation.output) is None:
        return False
    for x, windows, slab in operation.inputs:
        sums_channels = slab and x.size[2] > 1
        is_pointwise = windows == NO_WINDOWS and not (sums_channels or operation.is_reordered)
        if x.is_near(output) and not (is_pointwise and x.coincides(output)) and x.overlaps(output):
            return True
    return False


def _blocks(operation: Operation, backwards: bool = False) -> Iterator[Box]:
    size, block = operation.size, operation.block
    counts = [-(-length // side) for length, side in zip(size, block, strict=True)]
    for number in range(prod(counts))[:: -1 if backwards else 1]:
        pixel, c = divmod(number, counts[2])
        places = zip((*divmod(pixel, counts[1]), c), block, size, strict=True)
        rows, columns, channels = (
            range(at * side, min((at + 1) * side, length)) for at, side, length in places
        )
        yield rows, columns, channels


def _jobs(operation: Operation, x: Input) -> Iterator[Box]:
    """Yield the part of an input that each job of an operation reads."""
    whole = x.feature_map.whole
    if x.windows is None:
        yield whole
        return
    for block in _blocks(operation):
        reached = x.windows[0].reach(block[0]), x.windows[1].reach(block[1]), block[2]
        rows, columns, channels = (  # An axis of size 1 may be broadcast.
            side if len(side) == 1 else part for part, side in zip(reached, whole, strict=True)
        )
        if x.slab is None:
            yield rows, columns, channels
        else:
            for start in whole[2][:: x.slab]:
                yield rows, columns, range(start, start + x.slab)
