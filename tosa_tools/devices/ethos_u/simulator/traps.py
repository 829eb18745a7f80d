"""Defines how a simulation stops at a command that is wrong, or whose meaning is unknown."""

from collections.abc import Iterator
from contextlib import contextmanager

from tosa_tools.support.errors import ExecutionError


class TrapError(ExecutionError):
    """A command stream does something that has no defined result."""

    code = "trap"

    def __init__(self, reason: str, command: str = "the firmware", position: int | None = None):
        place = "" if position is None else f" at byte {4 * position:#x} of the command stream"
        super().__init__(f"{command}{place} {reason}")
        self.reason, self.command = reason, command
        self.position = position  # In words.


def unknown(what: str) -> TrapError:
    return TrapError(f"{what}, and what the NPU then does is unknown")


@contextmanager
def naming(command: str, position: int) -> Iterator[None]:
    """Say of any trap which command it is in."""
    try:
        yield
    except TrapError as trap:
        if trap.position is not None:
            raise
        raise TrapError(trap.reason, command, position) from None
