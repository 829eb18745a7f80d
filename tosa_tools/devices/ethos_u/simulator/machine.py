"""Runs firmware: it checks the commands once, and then executes them in order for each input."""

from bisect import bisect_left
from collections.abc import Callable, Mapping, Sequence
from math import prod

import numpy as np

from tosa_tools.devices.ethos_u.simulator.commands import (
    Branch,
    Command,
    Operation,
    Step,
    Transfer,
    Window,
)
from tosa_tools.devices.ethos_u.simulator.container import Firmware, Tensor
from tosa_tools.devices.ethos_u.simulator.core import Core
from tosa_tools.devices.ethos_u.simulator.decoding.stream import read_commands
from tosa_tools.devices.ethos_u.simulator.layout import (
    CONSTANTS,
    TABLE_BYTES,
    TABLES,
    FeatureMap,
)
from tosa_tools.devices.ethos_u.simulator.memory import Memory, check_access
from tosa_tools.devices.ethos_u.simulator.races import check_races
from tosa_tools.devices.ethos_u.simulator.registers import Action
from tosa_tools.devices.ethos_u.simulator.traps import TrapError, naming, unknown
from tosa_tools.spec.types import Array
from tosa_tools.support.errors import ExecutionError
from tosa_tools.support.garbage import rare_collections
from tosa_tools.support.limits import LOOP_LIMIT, MEMORY_LIMIT

_BYTES_PER_ELEMENT = 32  # A step holds about four arrays of int64.


def check_accesses(commands: Sequence[Command], firmware: Firmware) -> None:
    """Trap at the first command that leaves its region."""
    sizes = _region_bytes(firmware)
    for command in commands:
        if isinstance(command, Operation | Transfer):
            with naming(command.name, command.position):
                for x in command.writes:
                    check_access(x, sizes, is_write=True)
                for x in command.reads:
                    check_access(x, sizes, is_write=False)


class Simulator:
    """Keeps the firmware's variables from one run to the next."""

    @rare_collections()
    def __init__(
        self, firmware: Firmware, *, loop_limit: int = LOOP_LIMIT, memory_limit: int = MEMORY_LIMIT
    ) -> None:
        self.firmware, self._loop_limit, payload = firmware, loop_limit, firmware.payload
        self.commands = read_commands(payload)
        check_accesses(self.commands, firmware)
        _check_memory(self.commands, _region_bytes(firmware), memory_limit)
        check_races(self.commands, payload.configuration.npu, len(payload.words))
        self._positions = [command.position for command in self.commands]
        self._memory = Memory(_region_bytes(firmware), firmware.constants)
        self._core = Core(self._memory, memory_limit)
        tensors = *firmware.inputs, *firmware.outputs, *firmware.variables
        self._places = {x: FeatureMap.of_bytes(x.region, x.address, x.nbytes) for x in tensors}
        self.reset()

    def reset(self) -> None:
        """Give the variables their first values, which are zeros."""
        self._variables = {x: bytes(x.nbytes) for x in self.firmware.variables}

    def run(
        self, inputs: Sequence[Array], progress: Callable[[int, int], None] | None = None
    ) -> list[Array]:
        """Run on arrays with the bytes of the inputs. `progress` is told of each command."""
        firmware = self.firmware
        self._memory.forget()
        self._core.reset()
        contents = {x: x.data for x in firmware.outputs if x.data} | self._variables
        contents |= {x: array.tobytes() for x, array in zip(firmware.inputs, inputs, strict=True)}
        for tensor, data in contents.items():
            self._memory.write(self._places[tensor], np.frombuffer(data, np.uint8)[None, None])
        self._execute(progress)
        outputs = [np.frombuffer(self._content(x, "output"), x.dtype) for x in firmware.outputs]
        self._variables = {x: self._content(x, "variable") for x in firmware.variables}
        return [y.reshape(x.shape).copy() for x, y in zip(firmware.outputs, outputs, strict=True)]

    def _content(self, tensor: Tensor, role: str) -> bytes:
        if not self._memory.is_written(self._places[tensor]):
            raise TrapError(f"leaves bytes of {role} '{tensor.name}' unwritten")
        return self._memory.read_bytes(self._places[tensor])

    def _execute(self, progress: Callable[[int, int], None] | None) -> None:
        index, calls, count = 0, 0, len(self.commands)
        while index < count:
            command, index = self.commands[index], index + 1
            if isinstance(command, Operation):
                self._core.run(command)
            elif isinstance(command, Transfer):
                with naming(command.name, command.position):
                    self._memory.transfer(command)
            elif isinstance(command, Branch) and self._is_taken(command):
                index = bisect_left(self._positions, command.target)
                if index < count and (calls := calls + 1) > self._loop_limit:
                    raise ExecutionError(
                        f"the firmware has taken {self._loop_limit:,} branches, which is the loop "
                        "limit; raise it if the loop is meant to be so long"
                    )
            if progress:
                progress(index, count)

    def _is_taken(self, branch: Branch) -> bool:
        """A condition is the one element that the operation before the branch gave."""
        if not branch.is_conditional:
            return True
        if (result := self._core.last_result) is None or result.size != 1:
            with naming(branch.name, branch.position):
                raise unknown("follows no operation with a result of one element")
        return bool(result.item())


def _region_bytes(firmware: Firmware) -> dict[int, int]:
    return firmware.region_bytes | {TABLES: TABLE_BYTES}


def _check_memory(commands: Sequence[Command], regions: Mapping[int, int], limit: int) -> None:
    counts = [0]
    for command in commands:
        if isinstance(command, Operation):
            counts += map(_largest_array, command.steps)
        elif isinstance(command, Transfer):
            counts += (prod(x.size[:2]) + prod(x.size) // 8 for x in command.reads + command.writes)
    # Each byte has a flag beside it.
    held = 2 * sum(size for region, size in regions.items() if region != CONSTANTS)
    if (needed := held + _BYTES_PER_ELEMENT * max(counts)) > limit:
        raise ExecutionError(
            f"the simulation needs about {needed:,} bytes, but the memory limit is {limit:,}; "
            "raise it if the machine has that much"
        )


def _largest_array(step: Step) -> int:
    height, width, depth = step.size
    sizes = [prod(step.size), *(prod(x.size) for x in step.operands)]
    if step.operands and step.action is not Action.ELEMENTWISE:
        rows, columns, channels = step.operands[0].size
        sizes.append(prod(map(Window.padded_size, step.windows, step.size)) * channels)
        if step.action is Action.CONV:  # One row of the kernel is taken at a time, in one array.
            sizes.append(height * width * channels * step.windows[1].taps // 4)
        elif step.action is Action.RESIZE:
            sizes.append(max(height, rows) * max(width, columns) * depth)
    return max(sizes)
