"""Checks the operands of a recurrent layer, and runs its cell in each direction."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from tosa_tools.frontend import tensors as t
from tosa_tools.frontend.errors import require
from tosa_tools.frontend.lowerings.nn.time_loop import Cell, TimeLoop
from tosa_tools.frontend.node import Node
from tosa_tools.frontend.tensors import Tensor

# Takes a direction's index. Returns its projected inputs for all time steps, and its cell.
MakeCell = Callable[[int], tuple[list[Tensor], Cell]]
_SMALL_HIDDEN = 32  # Up to here, a step costs an NPU more in operations than in weights.
_BACKWARDS = {"forward": (False,), "reverse": (True,), "bidirectional": (False, True)}


@dataclass(frozen=True)
class RecurrentLayer:
    """Holds the checked operands that LSTM, GRU and RNN share, with the axes as in `layout=0`."""

    x: Tensor
    w: Tensor
    r: Tensor
    b: Tensor
    lengths: Tensor | None
    backwards: tuple[bool, ...]
    batch_first: bool

    @property
    def hidden(self) -> int:
        return self.r.shape[2]

    def recurrence(self, direction_index: int) -> Tensor:
        """Return one direction's R, transposed so that the hidden state can be multiplied by it."""
        return t.transpose(t.pick(self.r, 0, direction_index), (1, 0))

    def product(self, name: str, direction_index: int) -> Callable[[Tensor], Tensor]:
        """Return the function that multiplies by one direction's "W" or "R"."""
        matrix = t.transpose(t.pick(self.w if name == "W" else self.r, 0, direction_index), (1, 0))
        return lambda x: x @ matrix

    def biases(self, direction_index: int) -> list[Tensor]:
        """Return one direction's input bias and recurrent bias."""
        return t.split(t.pick(self.b, 0, direction_index), 0, [self.r.shape[1]] * 2)


def expect_shape(name: str, x: Tensor, *shape: int) -> None:
    require(x.shape == shape, f"{name} has shape {list(x.shape)}, but needs {list(shape)}")


def check_layer(
    gates: int,
    operands: tuple[Tensor, Tensor, Tensor, Tensor | None, Tensor | None],
    hidden_size: int | None,
    direction: str,
    layout: int,
) -> RecurrentLayer:
    x, w, r, b, lengths = operands
    require(direction in _BACKWARDS, f"direction cannot be '{direction}'")
    require(layout in (0, 1), "layout must be 0 or 1")
    require(x.rank == r.rank == 3 and x.size and r.size, "X and R need three axes, none empty")
    x = t.transpose(x, (1, 0, 2)) if layout else x
    steps, batch, features = x.shape
    num_directions = len(_BACKWARDS[direction])
    hidden = r.shape[2] if hidden_size is None else hidden_size
    expect_shape("R", r, num_directions, gates * hidden, hidden)
    expect_shape("W", w, num_directions, gates * hidden, features)
    b = t.full((num_directions, 2 * gates * hidden), 0, x.dtype) if b is None else b
    expect_shape("B", b, num_directions, 2 * gates * hidden)
    if lengths is not None:
        expect_shape("sequence_lens", lengths, batch)
        if lengths.data is not None:
            known = lengths.integers("sequence_lens")
            require(min(known) >= 0 and max(known) <= steps, f"sequence_lens must be 0 to {steps}")
        lengths = t.cast(lengths, np.int32).reshape(1, batch, 1)
    return RecurrentLayer(x, w, r, b, lengths, _BACKWARDS[direction], bool(layout))


def _initial(layer: RecurrentLayer, name: str, state: Tensor | None) -> Tensor:
    num_directions, batch = len(layer.backwards), layer.x.shape[1]
    if state is None:
        return t.full((num_directions, batch, layer.hidden), 0, layer.x.dtype)
    leading = (batch, num_directions) if layer.batch_first else (num_directions, batch)
    expect_shape(name, state, *leading, layer.hidden)
    state = t.transpose(state, (1, 0, 2)) if layer.batch_first else state
    # A row of length 0 ends with a state of zeros, as in onnxruntime.
    return state if layer.lengths is None else t.where(layer.lengths > 0, state, 0)


def biased(projected: Tensor, bias: Tensor) -> Tensor:
    """Add the bias in the shape of MATMUL's result, so that no RESHAPE separates the two."""
    return (projected.reshape(1, -1, bias.size) + bias).reshape(*projected.shape)


def run_layer(
    node: Node,
    layer: RecurrentLayer,
    make: MakeCell,
    **initial: Tensor | None,
) -> list[Tensor | None]:
    """Run the layer in each direction, and return Y and the final states."""
    states = [_initial(layer, name, state) for name, state in initial.items()]
    outputs, finals = [], []
    for direction_index, backwards in enumerate(layer.backwards):
        inputs, cell = make(direction_index)
        time_loop = TimeLoop(cell, inputs, layer.lengths, backwards)
        go = time_loop.looped if node.options.prefers_loop(time_loop.steps) else time_loop.unrolled
        output, last = go(
            [t.slice_axis(x, 0, direction_index, direction_index + 1) for x in states],
            node.wants(0),
        )
        outputs += [] if output is None else [output]
        finals.append(last)
    y = t.stack(outputs, 1) if outputs else None
    return _in_layout(layer, y, [t.concat(parts, 0) for parts in zip(*finals, strict=True)])


def _in_layout(layer: RecurrentLayer, y: Tensor | None, ends: list[Tensor]) -> list[Tensor | None]:
    if layer.batch_first:
        y = None if y is None else t.transpose(y, (2, 0, 1, 3))
        ends = [t.transpose(state, (1, 0, 2)) for state in ends]
    return [y, *ends]


def joins_directions(node: Node, layer: RecurrentLayer) -> bool:
    """Return whether both directions are better run as one layer of twice the width."""
    is_small = layer.hidden <= _SMALL_HIDDEN and layer.x.shape[2] <= 4 * _SMALL_HIDDEN
    is_plain = layer.lengths is None and layer.w.data is not None and layer.r.data is not None
    return node.options.for_integers and len(layer.backwards) == 2 and is_small and is_plain


def run_joined(
    layer: RecurrentLayer, run: Callable[..., list[Tensor | None]], **initial: Tensor | None
) -> list[Tensor | None]:
    """Run both directions as one forward layer, whose second half reads the steps in reverse.

    `run` takes that layer and its initial states.
    """
    (steps, batch, _), hidden = layer.x.shape, layer.hidden

    def side_by_side(x: Tensor) -> Tensor:  # Each gate gets the rows of both directions.
        gates = x.reshape(2, -1, hidden, x.size // (2 * x.shape[1]))
        return t.transpose(gates, (1, 0, 2, 3)).reshape(1, 2 * x.shape[1], *x.shape[2:])

    def diagonal(weights: Tensor) -> Tensor:
        own = t.constant(np.eye(2)[:, None, :, None], weights.dtype)
        return side_by_side((t.unsqueeze(weights, 2) * own).reshape(2, weights.shape[1], -1))

    x = t.concat([layer.x, t.reverse(layer.x, 0)], 2)
    operands = x, diagonal(layer.w), diagonal(layer.r), side_by_side(layer.b)
    states = {
        name: t.transpose(_initial(layer, name, state), (1, 0, 2)).reshape(1, batch, -1)
        for name, state in initial.items()
    }
    y, *ends = run(RecurrentLayer(*operands, None, (False,), False), **states)
    if y is not None:
        forward, backward = t.split(y.reshape(steps, batch, -1), 2, [hidden] * 2)
        y = t.stack([forward, t.reverse(backward, 0)], 1)
    finals = [
        t.transpose(end.reshape(batch, 2, hidden), (1, 0, 2)) for end in ends if end is not None
    ]
    return _in_layout(layer, y, finals)
