"""Steps a recurrent cell through a sequence, unrolled or as a WHILE_LOOP."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from tosa_tools.frontend import tensors as t
from tosa_tools.frontend.tensors import Tensor
from tosa_tools.ir.budget import turns

# Takes one step's projected inputs and the states, and returns the next states. The first state is
# also the output. All are [1, batch, width], which is the shape that MATMUL takes.
Cell = Callable[..., Sequence[Tensor]]


@dataclass(frozen=True)
class TimeLoop:
    """Runs one direction of a recurrent layer over all time steps.

    A batch row keeps its state at steps past its sequence length. So going backwards, it starts
    from its initial state at its own last step, and the sequence never needs reversing.
    """

    cell: Cell
    inputs: Sequence[Tensor]  # Each [steps, batch, width]
    lengths: Tensor | None  # [1, batch, 1]
    backwards: bool

    @property
    def steps(self) -> int:
        return self.inputs[0].shape[0]

    def _apply_cell(self, step: Tensor, states: Sequence[Tensor]) -> list[Tensor]:
        """Apply the cell at one step, ignoring the sequence lengths."""
        return list(self.cell(*(t.take(x, step.reshape(1), 0) for x in self.inputs), *states))

    def _advance(self, step: Tensor, states: Sequence[Tensor]) -> tuple[Tensor, list[Tensor]]:
        """Return one step's output and next states. Rows past their length output zeros."""
        if self.lengths is None:
            following = self._apply_cell(step, states)
            return following[0], following
        active, zeros = self.lengths > step, t.full(states[0].shape, 0, states[0].dtype)
        if active.data is not None and not active.data.any():
            return zeros, list(states)
        moved = self._apply_cell(step, states)
        following = [t.where(active, new, old) for new, old in zip(moved, states, strict=True)]
        return t.where(active, moved[0], 0), following

    def unrolled(
        self, states: Sequence[Tensor], collect: bool
    ) -> tuple[Tensor | None, list[Tensor]]:
        """Unroll the steps, and return the outputs and the final states.

        The outputs are [steps, batch, hidden], or None unless `collect` is set.
        """
        order, outputs = -1 if self.backwards else 1, list[Tensor]()
        for step in turns(range(self.steps)[::order]):
            output, states = self._advance(t.constant(step, np.int32), states)
            outputs.append(output)
        if not collect:
            return None, list(states)
        return t.concat(outputs[::order], 0), list(states)

    def looped(self, states: Sequence[Tensor], collect: bool) -> tuple[Tensor | None, list[Tensor]]:
        """Emit a WHILE_LOOP that gives the same results as `unrolled`."""
        steps, count, like = self.steps, len(states), states[0]

        def body(done: Tensor, *carried: Tensor) -> list[Tensor]:
            step = steps - 1 - done if self.backwards else done
            output, following = self._advance(step, carried[:count])
            row = step.reshape(1, 1), output.reshape(1, 1, -1)
            return [done + 1, *following, *(t.scatter_rows(rows, *row) for rows in carried[count:])]

        start = [t.constant(0, np.int32), *states]
        if collect:
            # Tiled at run time, so that the file does not hold the zeros.
            row = t.full((1, 1, like.size), 0, like.dtype)
            start.append(t.tile_at_run_time(row, (1, steps, 1)))
        _, *last = t.while_loop(lambda done, *_: done < steps, body, start, t.constant(steps))
        return last[count].reshape(steps, *like.shape[1:]) if collect else None, last[:count]
