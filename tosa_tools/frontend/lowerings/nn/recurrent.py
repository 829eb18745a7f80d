"""Lowers LSTM, GRU and RNN."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from tosa_tools.frontend import tensors as t
from tosa_tools.frontend.lowerings.nn.gates import gate_functions
from tosa_tools.frontend.lowerings.nn.recurrent_layer import (
    MakeCell,
    RecurrentLayer,
    biased,
    check_layer,
    expect_shape,
    joins_directions,
    run_joined,
    run_layer,
)
from tosa_tools.frontend.lowerings.nn.time_loop import Cell
from tosa_tools.frontend.node import Node
from tosa_tools.frontend.registry import lowering
from tosa_tools.frontend.tensors import Tensor
from tosa_tools.ir.annotations import Annotation

Floats = Sequence[float]
# Takes "W" or "R" and a direction's index. Returns the function that multiplies by that matrix.
Product = Callable[[str, int], Callable[[Tensor], Tensor]]


def _is_usual(activations: Sequence[str], usual: tuple[str, ...]) -> bool:
    return [name.lower() for name in activations] == [*usual] * (len(activations) // len(usual))


def _run_usual(
    node: Node,
    layer: RecurrentLayer,
    cells: Callable[[RecurrentLayer], MakeCell],
    **initial: Tensor | None,
) -> list[Tensor | None]:
    """Run a layer whose directions have the same activations."""

    def run(each: RecurrentLayer, **states: Tensor | None) -> list[Tensor | None]:
        return run_layer(node, each, cells(each), **states)

    return (
        run_joined(layer, run, **initial)
        if joins_directions(node, layer)
        else run(layer, **initial)
    )


def _lstm_by_tanh(layer: RecurrentLayer) -> MakeCell:
    """Return an LSTM whose four gates share one tanh, since sigmoid(x) = (1 + tanh(x / 2)) / 2.

    In integers that is one table for the whole layer. An NPU holds only one at a time, and takes
    longer to load it than to compute a small step.
    """
    hidden = layer.hidden
    halves = np.repeat([0.5, 1.0], [3 * hidden, hidden])
    layer = replace(layer, w=layer.w * halves[:, None], r=layer.r * halves[:, None])

    def make(direction_index: int) -> tuple[list[Tensor], Cell]:
        project, project_state = (layer.product(name, direction_index) for name in "WR")

        def cell(projected: Tensor, h: Tensor, c: Tensor) -> tuple[Tensor, Tensor]:
            squashed = t.apply("TANH", projected + project_state(h))
            gates, candidate = t.split(squashed, 2, [3 * hidden, hidden])
            i, o, f = t.split((gates + 1) * 0.5, 2, [hidden] * 3)
            c = f * c + i * candidate
            return o * t.apply("TANH", c), c

        return [biased(project(layer.x), t.add(*layer.biases(direction_index)) * halves)], cell

    return make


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
    layer = check_layer(4, (x, w, r, b, sequence_lens), hidden_size, direction, layout)
    num_directions, hidden = len(layer.backwards), layer.hidden
    named = activations or ("Sigmoid", "Tanh", "Tanh") * num_directions
    functions = gate_functions(named, activation_alpha, activation_beta, clip, num_directions, 3)
    if peepholes is not None:
        expect_shape("P", peepholes, num_directions, 3 * hidden)

    is_usual = _is_usual(named, ("sigmoid", "tanh", "tanh")) and clip is None
    if (
        node.options.for_integers
        and is_usual
        and not (product or input_forget or peepholes is not None)
    ):
        return _run_usual(node, layer, _lstm_by_tanh, initial_h=initial_h, initial_c=initial_c)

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

        return [biased(project(layer.x), t.add(*layer.biases(direction_index)))], cell

    return run_layer(node, layer, make, initial_h=initial_h, initial_c=initial_c)


def _gru(
    layer: RecurrentLayer,
    functions: Sequence[Sequence[Callable[[Tensor], Tensor]]] | None,
    linear_before_reset: int,
) -> MakeCell:
    """Return a GRU. Without `functions`, one tanh serves all gates, as in `_lstm_by_tanh`."""
    hidden, tanh = layer.hidden, partial(t.apply, "TANH")
    parts = [2 * hidden, hidden]

    def make(direction_index: int) -> tuple[list[Tensor], Cell]:
        gate, activate = functions[direction_index] if functions else (None, tanh)
        recurrence = layer.recurrence(direction_index)
        input_bias, recurrent_bias = layer.biases(direction_index)
        to_gates, to_candidate = t.split(recurrence, 1, parts)

        def both_gates(x: Tensor) -> list[Tensor]:
            if gate:
                return t.split(gate(x), 2, [hidden] * 2)
            # The split comes first, or else the sum would become part of another table.
            return [(y + 1) * 0.5 for y in t.split(tanh(x * 0.5), 2, [hidden] * 2)]

        def cell(gates: Tensor, candidate: Tensor, h: Tensor) -> list[Tensor]:
            if linear_before_reset:
                from_state, recurrent = t.split(h @ recurrence + recurrent_bias, 2, parts)
                keep, reset = both_gates(gates + from_state)
                recurrent = reset * recurrent
            else:  # The candidate's product must wait for the reset gate.
                keep, reset = both_gates(gates + h @ to_gates)
                recurrent = (reset * h) @ to_candidate
            new = activate(candidate + recurrent)
            if gate or h.data is not None:  # A constant minus the tanh would be another table.
                return [(1 - keep) * new + keep * h]
            return [new + keep * (h - new)]

        bias = input_bias if linear_before_reset else input_bias + recurrent_bias
        return t.split(biased(layer.product("W", direction_index)(layer.x), bias), 2, parts), cell

    return make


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
    layer = check_layer(3, (x, w, r, b, sequence_lens), hidden_size, direction, layout)
    num_directions = len(layer.backwards)
    named = activations or ("Sigmoid", "Tanh") * num_directions
    functions = gate_functions(named, activation_alpha, activation_beta, clip, num_directions, 2)
    if node.options.for_integers and _is_usual(named, ("sigmoid", "tanh")) and clip is None:
        cells = partial(_gru, functions=None, linear_before_reset=linear_before_reset)
        return _run_usual(node, layer, cells, initial_h=initial_h)
    return run_layer(node, layer, _gru(layer, functions, linear_before_reset), initial_h=initial_h)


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
    layer = check_layer(1, (x, w, r, b, sequence_lens), hidden_size, direction, layout)
    num_directions = len(layer.backwards)
    # ONNX's default lists two activations, whatever the direction.
    named = activations[:num_directions] if len(activations) == 2 else activations
    functions = gate_functions(named, activation_alpha, activation_beta, clip, num_directions, 1)

    def make(direction_index: int) -> tuple[list[Tensor], Cell]:
        (activate,), recurrence = functions[direction_index], layer.recurrence(direction_index)
        inputs = biased(
            layer.product("W", direction_index)(layer.x), t.add(*layer.biases(direction_index))
        )
        return [inputs], lambda projected, h: [activate(projected + h @ recurrence)]

    return run_layer(node, layer, make, initial_h=initial_h)
