"""Applies state feedback to the reference and the candidate of a comparison."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

import numpy as np

from tosa_tools.comparison.bindings import Binding
from tosa_tools.comparison.runners.base import Runner
from tosa_tools.data.coercion import Expected
from tosa_tools.data.samples import Sample, Samples
from tosa_tools.data.states import StateFeedback, check_states
from tosa_tools.spec.types import Array, is_float


def check_comparable_states(
    states: Mapping[str, str], expected: Sequence[Expected], outputs: Sequence[Binding]
) -> None:
    """Check that each state's output fits its input.

    States are fed back as real values here, so the widths of their types may differ.
    """

    def described(tensor: Expected | Binding) -> str:
        return f"{'float' if is_float(tensor.dtype) else 'integer'} {list(tensor.shape)}"

    inputs = {port.name: described(port) for port in expected if port.fixed is None}
    check_states(states, inputs, {binding.name: described(binding) for binding in outputs})


def with_feedback(
    runner: Runner, states: Mapping[str, str], expected: Sequence[Expected]
) -> StateFeedback:
    zeros = {
        port.name: np.zeros(port.shape, port.dtype) for port in expected if port.name in states
    }
    return StateFeedback(runner.run, states, zeros)


def continued_states(
    inputs: Mapping[str, Array], previous: Mapping[str, Array], states: Mapping[str, str]
) -> Mapping[str, str]:
    """Return the states if the inputs hold what the reference has just computed for them.

    Otherwise the sample starts a new sequence, and the result is empty.
    """
    if not all(name in inputs and output in previous for name, output in states.items()):
        return {}
    pairs = ((inputs[name], previous[output]) for name, output in states.items())
    is_next = all(a.shape == b.shape and np.allclose(a, b, 1e-2, 1e-3) for a, b in pairs)
    return states if is_next else {}


def with_states(
    samples: Samples, runner: Runner, states: Mapping[str, str], expected: Sequence[Expected]
) -> Samples:
    """Add to each sample the states that the runner had at that step, so that it can run alone."""
    fixed = {port.name: port.fixed for port in expected if port.fixed is not None}

    def read() -> Iterator[Sample]:
        feedback = with_feedback(runner, states, expected)
        for sample in samples:
            feedback.run(sample.arrays | fixed)
            given = feedback.latest_inputs
            yield Sample(sample.name, {name: given[name] for name in given if name not in fixed})

    return replace(samples, inputs=samples.inputs | set(states), read=read) if states else samples
