"""Lowers LSTM, GRU and RNN."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from tosa_tools.frontend import tensors as t
from tosa_tools.frontend.errors import require
from tosa_tools.frontend.lowerings.nn.gates import gate_functions
from tosa_tools.frontend.lowerings.nn.time_loop import Cell, TimeLoop
from tosa_tools.frontend.node import Node
from tosa_tools.frontend.registry import lowering
from tosa_tools.frontend.tensors import Tensor
from tosa_tools.ir.annotations import Annotation

Floats = Sequence[float]
# Takes "W" or "R" and a direction's index. Returns the function that multiplies by that matrix.
Product = Callable[[str, int], Callable[[Tensor], Tensor]]
_BACKWARDS = {"forward": (False,), "reverse": (True,), "bidirectional": (False, True)}


@dataclass(frozen=True)
class Layer:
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


def _expect(name: str, x: Tensor, *shape: int) -> None:
    require(x.shape == shape, f"{name} has shape {list(x.shape)}, but needs {list(shape)}")


def _layer(
    gates: int,
    operands: tuple[Tensor, Tensor, Tensor, Tensor | None, Tensor | None],
    hidden_size: int | None,
    direction: str,
    layout: int,
) -> Layer:
    x, w, r, b, lengths = operands
    require(direction in _BACKWARDS, f"direction cannot be '{direction}'")
    require(layout in (0, 1), "layout must be 0 or 1")
    require(x.rank == r.rank == 3 and x.size and r.size, "X and R need three axes, none empty")
    x = t.transpose(x, (1, 0, 2)) if layout else x
    steps, batch, features = x.shape
    num_directions = len(_BACKWARDS[direction])
    hidden = r.shape[2] if hidden_size is None else hidden_size
    _expect("R", r, num_directions, gates * hidden, hidden)
    _expect("W", w, num_directions, gates * hidden, features)
    b = t.full((num_directions, 2 * gates * hidden), 0, x.dtype) if b is None else b
    _expect("B", b, num_directions, 2 * gates * hidden)
    if lengths is not None:
        _expect("sequence_lens", lengths, batch)
        if lengths.data is not None:
            known = lengths.integers("sequence_lens")
            require(min(known) >= 0 and max(known) <= steps, f"sequence_lens must be 0 to {steps}")
        lengths = t.cast(lengths, np.int32).reshape(1, batch, 1)
    return Layer(x, w, r, b, lengths, _BACKWARDS[direction], bool(layout))


def _initial(layer: Layer, name: str, state: Tensor | None) -> Tensor:
    num_directions, batch = len(layer.backwards), layer.x.shape[1]
    if state is None:
        return t.full((num_directions, batch, layer.hidden), 0, layer.x.dtype)
    leading = (batch, num_directions) if layer.batch_first else (num_directions, batch)
    _expect(name, state, *leading, layer.hidden)
    state = t.transpose(state, (1, 0, 2)) if layer.batch_first else state
    # A row of length 0 ends with a state of zeros, as in onnxruntime.
    return state if layer.lengths is None else t.where(layer.lengths > 0, state, 0)


def _biased(projected: Tensor, bias: Tensor) -> Tensor:
    """Add the bias in the shape of MATMUL's result, so that no RESHAPE separates the two."""
    return (projected.reshape(1, -1, bias.size) + bias).reshape(*projected.shape)


def _run(
    node: Node,
    layer: Layer,
    make: Callable[[int], tuple[list[Tensor], Cell]],
    **initial: Tensor | None,
) -> list[Tensor | None]:
    """Run the layer in each direction, and return Y and the final states.

    `make` takes a direction's index, and returns its projected inputs for all time steps and its
    cell.
    """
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
    ends = [t.concat(parts, 0) for parts in zip(*finals, strict=True)]
    if layer.batch_first:
        y = None if y is None else t.transpose(y, (2, 0, 1, 3))
        ends = [t.transpose(state, (1, 0, 2)) for state in ends]
    return [y, *ends]


@lowering("LSTM", since=7, precise=True)
@t.annotated(Annotation.RECURRENT)
def lstm(
    node: Node,
    x: Tensor,
    w: Tensor,
    r: Tensor,
    b: Tensor | None = None,
    sequence_lens: Tensor | None = None,
    initial_h: Tensor | None = None,
    initial_c: Tensor | None = None,
    peepholes: Tensor | None = None,
    product: Product | None = None,  # Not an ONNX input: DynamicQuantizeLSTM sets it.
    *,
    hidden_size: int | None = None,
    direction: str = "forward",
    layout: int = 0,
    activations: Sequence[str] = (),
    activation_alpha: Floats = (),
    activation_beta: Floats = (),
    clip: float | None = None,
    input_forget: int = 0,
) -> list[Tensor | None]:
    layer = _layer(4, (x, w, r, b, sequence_lens), hidden_size, direction, layout)
    num_directions, hidden = len(layer.backwards), layer.hidden
    named = activations or ("Sigmoid", "Tanh", "Tanh") * num_directions
    functions = gate_functions(named, activation_alpha, activation_beta, clip, num_directions, 3)
    if peepholes is not None:
        _expect("P", peepholes, num_directions, 3 * hidden)

    def make(direction_index: int) -> tuple[list[Tensor], Cell]:
        gate, activate, activate_output = functions[direction_index]
        project, project_state = (
            (product or layer.product)(name, direction_index) for name in "WR"
        )
        peeps = (
            []
            if peepholes is None
            else t.split(t.pick(peepholes, 0, direction_index), 0, [hidden] * 3)
        )

        def cell(projected: Tensor, h: Tensor, c: Tensor) -> tuple[Tensor, Tensor]:
            gates, candidate = t.split(projected + project_state(h), 2, [3 * hidden, hidden])
            i, o, f = t.split(gates if peeps else gate(gates), 2, [hidden] * 3)
            if peeps:
                i, f = gate(i + peeps[0] * c), gate(f + peeps[2] * c)
            c = (1 - i if input_forget else f) * c + i * activate(candidate)
            o = gate(o + peeps[1] * c) if peeps else o
            # As in onnxruntime, `clip` does not apply to the cell state.
            return o * activate_output.unclipped(c), c

        return [_biased(project(layer.x), t.add(*layer.biases(direction_index)))], cell

    return _run(node, layer, make, initial_h=initial_h, initial_c=initial_c)


@lowering("GRU", since=7, precise=True)
@t.annotated(Annotation.RECURRENT)
def gru(
    node: Node,
    x: Tensor,
    w: Tensor,
    r: Tensor,
    b: Tensor | None = None,
    sequence_lens: Tensor | None = None,
    initial_h: Tensor | None = None,
    *,
    hidden_size: int | None = None,
    direction: str = "forward",
    layout: int = 0,
    activations: Sequence[str] = (),
    activation_alpha: Floats = (),
    activation_beta: Floats = (),
    clip: float | None = None,
    linear_before_reset: int = 0,
) -> list[Tensor | None]:
    layer = _layer(3, (x, w, r, b, sequence_lens), hidden_size, direction, layout)
    num_directions, hidden = len(layer.backwards), layer.hidden
    named = activations or ("Sigmoid", "Tanh") * num_directions
    functions = gate_functions(named, activation_alpha, activation_beta, clip, num_directions, 2)
    parts = [2 * hidden, hidden]

    def make(direction_index: int) -> tuple[list[Tensor], Cell]:
        (gate, activate), recurrence = functions[direction_index], layer.recurrence(direction_index)
        input_bias, recurrent_bias = layer.biases(direction_index)
        to_gates, to_candidate = t.split(recurrence, 1, parts)

        def cell(gates: Tensor, candidate: Tensor, h: Tensor) -> list[Tensor]:
            if linear_before_reset:
                from_state, recurrent = t.split(h @ recurrence + recurrent_bias, 2, parts)
                keep, reset = t.split(gate(gates + from_state), 2, [hidden] * 2)
                recurrent = reset * recurrent
            else:  # The candidate's product must wait for the reset gate.
                keep, reset = t.split(gate(gates + h @ to_gates), 2, [hidden] * 2)
                recurrent = (reset * h) @ to_candidate
            return [(1 - keep) * activate(candidate + recurrent) + keep * h]

        bias = input_bias if linear_before_reset else input_bias + recurrent_bias
        return t.split(_biased(layer.product("W", direction_index)(layer.x), bias), 2, parts), cell

    return _run(node, layer, make, initial_h=initial_h)


@lowering("RNN", since=7, precise=True)
@t.annotated(Annotation.RECURRENT)
def rnn(
    node: Node,
    x: Tensor,
    w: Tensor,
    r: Tensor,
    b: Tensor | None = None,
    sequence_lens: Tensor | None = None,
    initial_h: Tensor | None = None,
    *,
    hidden_size: int | None = None,
    direction: str = "forward",
    layout: int = 0,
    activations: Sequence[str] = ("Tanh", "Tanh"),
    activation_alpha: Floats = (),
    activation_beta: Floats = (),
    clip: float | None = None,
) -> list[Tensor | None]:
    layer = _layer(1, (x, w, r, b, sequence_lens), hidden_size, direction, layout)
    num_directions = len(layer.backwards)
    # ONNX's default lists two activations, whatever the direction.
    named = activations[:num_directions] if len(activations) == 2 else activations
    functions = gate_functions(named, activation_alpha, activation_beta, clip, num_directions, 1)

    def make(direction_index: int) -> tuple[list[Tensor], Cell]:
        (activate,), recurrence = functions[direction_index], layer.recurrence(direction_index)
        inputs = _biased(
            layer.product("W", direction_index)(layer.x), t.add(*layer.biases(direction_index))
        )
        return [inputs], lambda projected, h: [activate(projected + h @ recurrence)]

    return _run(node, layer, make, initial_h=initial_h)
