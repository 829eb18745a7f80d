"""LSTM, GRU and RNN."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from tosa_tools.frontend import tensors as t
from tosa_tools.frontend.errors import require
from tosa_tools.frontend.lowerings.nn.gates import gate_functions
from tosa_tools.frontend.lowerings.nn.sweep import Cell, Sweep
from tosa_tools.frontend.node import Node
from tosa_tools.frontend.registry import lowering
from tosa_tools.frontend.tensors import Tensor
from tosa_tools.ir.annotations import Annotation

Floats = Sequence[float]
# From "W" or "R" and a direction, to the function that multiplies by that matrix.
Product = Callable[[str, int], Callable[[Tensor], Tensor]]
_BACKWARDS = {"forward": (False,), "reverse": (True,), "bidirectional": (False, True)}


@dataclass(frozen=True)
class Layer:
    """The operands that all three share, checked, and in the order of layout 0."""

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

    def recurrence(self, side: int) -> Tensor:
        return t.transpose(t.pick(self.r, 0, side), (1, 0))

    def product(self, name: str, side: int) -> Callable[[Tensor], Tensor]:
        matrix = t.transpose(t.pick(self.w if name == "W" else self.r, 0, side), (1, 0))
        return lambda x: x @ matrix

    def biases(self, side: int) -> list[Tensor]:
        """That of the input, and that of the recurrence."""
        return t.split(t.pick(self.b, 0, side), 0, [self.r.shape[1]] * 2)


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
    sides, hidden = len(_BACKWARDS[direction]), r.shape[2] if hidden_size is None else hidden_size
    _expect("R", r, sides, gates * hidden, hidden)
    _expect("W", w, sides, gates * hidden, features)
    b = t.full((sides, 2 * gates * hidden), 0, x.dtype) if b is None else b
    _expect("B", b, sides, 2 * gates * hidden)
    if lengths is not None:
        _expect("sequence_lens", lengths, batch)
        if lengths.data is not None:
            known = lengths.integers("sequence_lens")
            require(min(known) >= 0 and max(known) <= steps, f"sequence_lens must be 0 to {steps}")
        lengths = t.cast(lengths, np.int32).reshape(1, batch, 1)
    return Layer(x, w, r, b, lengths, _BACKWARDS[direction], bool(layout))


def _initial(layer: Layer, name: str, state: Tensor | None) -> Tensor:
    sides, batch = len(layer.backwards), layer.x.shape[1]
    if state is None:
        return t.full((sides, batch, layer.hidden), 0, layer.x.dtype)
    _expect(name, state, *((batch, sides) if layer.batch_first else (sides, batch)), layer.hidden)
    state = t.transpose(state, (1, 0, 2)) if layer.batch_first else state
    # A row of length 0 ends with a state of zeros, as in onnxruntime.
    return state if layer.lengths is None else t.where(layer.lengths > 0, state, 0)


def _biased(projected: Tensor, bias: Tensor) -> Tensor:
    """Added in the shape that MATMUL gives, so that the two stay side by side."""
    return (projected.reshape(1, -1, bias.size) + bias).reshape(*projected.shape)


def _run(
    node: Node,
    layer: Layer,
    make: Callable[[int], tuple[list[Tensor], Cell]],
    **initial: Tensor | None,
) -> list[Tensor | None]:
    """`make` gives one direction's projected inputs, for all steps, and its cell."""
    states = [_initial(layer, name, state) for name, state in initial.items()]
    outputs, finals = [], []
    for side, backwards in enumerate(layer.backwards):
        inputs, cell = make(side)
        sweep = Sweep(cell, inputs, layer.lengths, backwards)
        go = sweep.looped if node.options.prefers_loop(sweep.steps) else sweep.unrolled
        output, last = go([t.slice_axis(x, 0, side, side + 1) for x in states], node.wants(0))
        outputs += [] if output is None else [output]
        finals.append(last)
    y = t.stack(outputs, 1) if outputs else None
    ends = [t.concat(sides, 0) for sides in zip(*finals, strict=True)]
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
    product: Product | None = None,  # No input: DynamicQuantizeLSTM sets it.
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
    sides, hidden = len(layer.backwards), layer.hidden
    named = activations or ("Sigmoid", "Tanh", "Tanh") * sides
    functions = gate_functions(named, activation_alpha, activation_beta, clip, sides, 3)
    if peepholes is not None:
        _expect("P", peepholes, sides, 3 * hidden)

    def make(side: int) -> tuple[list[Tensor], Cell]:
        gate, squash, finish = functions[side]
        project, recall = ((product or layer.product)(name, side) for name in "WR")
        peeps = [] if peepholes is None else t.split(t.pick(peepholes, 0, side), 0, [hidden] * 3)

        def cell(projected: Tensor, h: Tensor, c: Tensor) -> tuple[Tensor, Tensor]:
            gates, candidate = t.split(projected + recall(h), 2, [3 * hidden, hidden])
            i, o, f = t.split(gates if peeps else gate(gates), 2, [hidden] * 3)
            if peeps:
                i, f = gate(i + peeps[0] * c), gate(f + peeps[2] * c)
            c = (1 - i if input_forget else f) * c + i * squash(candidate)
            o = gate(o + peeps[1] * c) if peeps else o
            return o * finish.unclipped(c), c  # As in onnxruntime, `clip` spares the cell state.

        return [_biased(project(layer.x), t.add(*layer.biases(side)))], cell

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
    sides, hidden = len(layer.backwards), layer.hidden
    named = activations or ("Sigmoid", "Tanh") * sides
    functions = gate_functions(named, activation_alpha, activation_beta, clip, sides, 2)
    parts = [2 * hidden, hidden]

    def make(side: int) -> tuple[list[Tensor], Cell]:
        (gate, squash), recurrence = functions[side], layer.recurrence(side)
        input_bias, recurrent_bias = layer.biases(side)
        to_gates, to_candidate = t.split(recurrence, 1, parts)

        def cell(gates: Tensor, candidate: Tensor, h: Tensor) -> list[Tensor]:
            if linear_before_reset:
                from_state, recalled = t.split(h @ recurrence + recurrent_bias, 2, parts)
                keep, reset = t.split(gate(gates + from_state), 2, [hidden] * 2)
                recalled = reset * recalled
            else:  # The candidate's product must wait for the reset gate.
                keep, reset = t.split(gate(gates + h @ to_gates), 2, [hidden] * 2)
                recalled = (reset * h) @ to_candidate
            return [(1 - keep) * squash(candidate + recalled) + keep * h]

        bias = input_bias if linear_before_reset else input_bias + recurrent_bias
        return t.split(_biased(layer.product("W", side)(layer.x), bias), 2, parts), cell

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
    sides = len(layer.backwards)
    # ONNX's default lists two activations, whatever the direction.
    named = activations[:sides] if len(activations) == 2 else activations
    functions = gate_functions(named, activation_alpha, activation_beta, clip, sides, 1)

    def make(side: int) -> tuple[list[Tensor], Cell]:
        (squash,), recurrence = functions[side], layer.recurrence(side)
        inputs = _biased(layer.product("W", side)(layer.x), t.add(*layer.biases(side)))
        return [inputs], lambda projected, h: [squash(projected + h @ recurrence)]

    return _run(node, layer, make, initial_h=initial_h)
