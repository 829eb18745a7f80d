"""Defines what runs a TOSA graph on its stored values, and has the built-in executor."""

from collections.abc import Callable, Mapping
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import ArrayLike

from tosa_tools.data.samples import Progress
from tosa_tools.ir.graph import Graph, Value
from tosa_tools.runtime.stored import coerce_inputs
from tosa_tools.spec.types import Array
from tosa_tools.support.errors import ExecutionError

if TYPE_CHECKING:
    from tosa_tools.executor.program import Program


class Executor:
    """Runs one valid graph. It may compile the graph first, when it is made."""

    device: str | None = None  # The name of the device, once it has run on one.
    progress: Progress | None = None  # An executor whose runs are long tells it of their parts.

    def run(self, inputs: Mapping[str, ArrayLike]) -> dict[str, Array]:
        raise NotImplementedError

    def reset(self) -> None:
        """Put the variables back to their initial values."""


ExecutorFactory = Callable[[Graph], Executor]


class BuiltinExecutor(Executor):
    """Runs the graph with numpy. The limits are `loop_limit` and `memory_limit`."""

    def __init__(self, graph: Graph, **limits: Any) -> None:
        self._graph, self._limits = graph, limits

    @cached_property
    def _program(self) -> "Program":
        from tosa_tools.executor.program import Program  # Validating a file needs no kernels.

        return Program(self._graph)

    def run(self, inputs: Mapping[str, ArrayLike], **limits: Any) -> dict[str, Array]:
        return self._program.run(coerce_inputs(self._graph, inputs), **self._limits | limits)

    def reset(self) -> None:
        self._program.reset()


def load_output(path: Path, value: Value, program: str) -> Array:
    """Read an output that one of Arm's programs has written."""
    if not path.is_file():
        raise ExecutionError(f"Arm's {program} wrote nothing for output '{value.name}'")
    return np.asarray(np.load(path).view(value.dtype.numpy).reshape(value.shape))
