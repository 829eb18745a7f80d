"""Keeps the NPU from reading what is not written yet, or overwriting what is not read yet.

The NPU works in blocks of the output: along the channels first, then the width, then the height.
With a BLOCKDEP of n, an operation's step i may run while the last n - i blocks of the operation
before it are unwritten. Transfers run beside the operations, unless a command says to wait.

Vela sets BLOCKDEP and places the waits by boxes in its tensors, and gets some of them wrong. The
addresses in the commands leave no doubt.
"""

from collections import deque
from collections.abc import Iterator, Sequence
from itertools import islice, product
from math import prod

import numpy as np

from tosa_tools.devices.ethos_u.vela.commands import (
    DMA_WAIT,
    KERNEL_WAIT,
    Box,
    Command,
    Input,
    Operation,
    Transfer,
    Wait,
    edited,
)
from tosa_tools.spec.types import Array

Spans = tuple[Array, Array]
_OPERATIONS_AT_ONCE = 2
_TRANSFERS_AT_ONCE = {"ethos-u55": 1, "ethos-u65": 2, "ethos-u85": 4}


def without_races(words: Array, commands: Sequence[Command], npu: str) -> Array:
    """Return the command stream with each BLOCKDEP low enough, and with any missing waits."""
    blockdeps: dict[int, int] = {}
    waits: dict[int, int] = {}
    operations = deque[Operation](maxlen=_OPERATIONS_AT_ONCE)  # Those that may still be running.
    transfers = deque[Transfer](maxlen=_TRANSFERS_AT_ONCE[npu])
    for command in commands:
        if isinstance(command, Wait):
            running = transfers if command.opcode == DMA_WAIT else operations
            while len(running) > command.remaining:
                running.popleft()
        elif isinstance(command, Transfer):
            if any(_collide(command, operation) for operation in operations):
                waits[command.position] = KERNEL_WAIT
                operations.clear()
            transfers.append(command)
        else:
            if any(_collide(transfer, command) for transfer in transfers):
                waits[command.position] = DMA_WAIT
                transfers.clear()
            value = blockdeps.get(command.blockdep_position, command.blockdep)
            safe = (
                _largest_blockdep(operations[-1], command, value) if value and operations else value
            )
            if safe < value:
                blockdeps[command.blockdep_position] = safe
            operations.append(command)
    return edited(words, blockdeps, waits)


def _collide(transfer: Transfer, operation: Operation) -> bool:
    """Return whether one of the two writes a byte that the other reads or writes."""
    pairs = [*product((x.feature_map for x in operation.inputs), transfer.writes)]
    if operation.output:
        pairs += product([operation.output], transfer.reads + transfer.writes)
    return any(
        region == x.region
        and max(span.start, x.extent.start) < min(span.stop, x.extent.stop)
        and _overlap(x.spans(x.whole), (np.array([span.start]), np.array([span.stop])))
        for x, (region, span) in pairs
    )


def _largest_blockdep(before: Operation, operation: Operation, most: int) -> int:
    if (output := before.output) is None:
        return most
    inputs = [x for x in operation.inputs if x.feature_map.region == output.region]
    if not inputs:
        return most
    last = [output.whole] if before.is_reordered else islice(_blocks(before, backwards=True), most)
    unwritten = [output.spans(box) for box in last]
    for x in inputs:
        for step, box in enumerate(islice(_steps(operation, x), most)):
            read = x.feature_map.spans(box)
            for age, written in enumerate(unwritten):
                if step + age < most and _overlap(read, written):
                    most = step + age
    return most


def _blocks(operation: Operation, backwards: bool = False) -> Iterator[Box]:
    counts = [-(-size // side) for size, side in zip(operation.size, operation.block, strict=True)]
    for number in range(prod(counts))[:: -1 if backwards else 1]:
        index = map(int, np.unravel_index(number, counts))
        places = zip(index, operation.block, operation.size, strict=True)
        rows, columns, channels = (
            range(at * side, min((at + 1) * side, size)) for at, side, size in places
        )
        yield rows, columns, channels


def _steps(operation: Operation, x: Input) -> Iterator[Box]:
    """Yield the part of an input that each step of an operation reads."""
    whole = x.feature_map.whole
    if x.windows is None:
        yield whole
        return
    for block in _blocks(operation):
        reached = x.windows[0].reach(block[0]), x.windows[1].reach(block[1]), block[2]
        rows, columns, channels = (  # An axis of size 1 may be broadcast.
            side if len(side) == 1 else part for part, side in zip(reached, whole, strict=True)
        )
        if x.depth_step is None:
            yield rows, columns, channels
        else:
            for start in whole[2][:: x.depth_step]:
                yield rows, columns, range(start, start + x.depth_step)


def _overlap(a: Spans, b: Spans) -> bool:
    """Return whether two sets of runs share a byte."""
    starts, ends = np.sort(b[0]), np.sort(b[1])
    begun, ended = np.searchsorted(starts, a[1], "left"), np.searchsorted(ends, a[0], "right")
    return bool((begun > ended).any())
