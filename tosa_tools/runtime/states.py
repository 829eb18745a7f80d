"""Feeds a model's state outputs back to its state inputs, from one sample to the next."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace

import numpy as np

from tosa_tools.data.coercion import Expected
from tosa_tools.data.samples import Sample, Samples
from tosa_tools.spec.types import Array
from tosa_tools.support.errors import nearest_hint, wrong_option

Run = Callable[[Mapping[str, Array]], dict[str, Array]]

_GROWING = (
    "; a cache keeps its length only if it is named as a state at conversion, "
    "and grows by a Concat at one end"
)


def check_states(
    states: Mapping[str, str], inputs: Mapping[str, str], outputs: Mapping[str, str]
) -> None:
    """Require each state to pair an input with an output of the same type and shape.

    `inputs` and `outputs` give each tensor's type and shape as text.
    """
    for state, output in states.items():
        for name, role, known in ((state, "input", inputs), (output, "output", outputs)):
            if name not in known:
                hint = nearest_hint(name, known)
                raise wrong_option("states", f"no {role} is named '{name}'; {hint}")
        if inputs[state] != outputs[output]:
            is_same_type = inputs[state].partition("[")[0] == outputs[output].partition("[")[0]
            raise wrong_option(
                "states",
                f"output '{output}' ({outputs[output]}) "
                f"does not fit input '{state}' ({inputs[state]}){_GROWING * is_same_type}",
            )


def with_initial_states(samples: Samples, states: Iterable[str]) -> Samples:
    """Take a state that is the same in every sample as the initial one: only the first keeps it."""
    same = samples.inputs.intersection(states)
    if not same or len(samples) < 2:
        return samples
    every = iter(samples)
    first = next(every).arrays
    for sample in every:
        same = frozenset(name for name in same if np.array_equal(sample.arrays[name], first[name]))
        if not same:
            return samples

    def read() -> Iterator[Sample]:
        for index, sample in enumerate(samples):
            kept = {name: x for name, x in sample.arrays.items() if not index or name not in same}
            yield replace(sample, arrays=kept)

    return replace(samples, inputs=samples.inputs - same, read=read)


class StateFeedback:
    """Runs a model sample by sample, and gives it the states that it computed last.

    The first sample may bring states of its own. Otherwise they start from `initial`.
    """

    def __init__(self, run: Run, states: Mapping[str, str], initial: Mapping[str, Array]) -> None:
        self._run, self._states, self._initial = run, states, initial
        self._carried: dict[str, Array] = {}
        self.latest_inputs: dict[str, Array] = {}

    @staticmethod
    def from_zeros(
        run: Run, states: Mapping[str, str], expected: Iterable[Expected]
    ) -> "StateFeedback":
        zeros = {x.name: np.zeros(x.shape, x.dtype) for x in expected if x.name in states}
        return StateFeedback(run, states, zeros)

    def restart(self, names: Iterable[str]) -> None:
        """Take these states from the next sample, as if it were the first."""
        for name in names:
            self._carried.pop(name, None)

    def run(self, inputs: Mapping[str, Array]) -> dict[str, Array]:
        self.latest_inputs = {**self._initial, **inputs, **self._carried}
        outputs = self._run(self.latest_inputs)
        # Saved outputs need no state, and may lack it.
        self._carried = {name: outputs[x] for name, x in self._states.items() if x in outputs}
        return outputs


def continues(
    inputs: Mapping[str, Array], previous: Mapping[str, Array], states: Mapping[str, str]
) -> bool:
    """Return whether the states among the inputs are the `previous` outputs, as in a recording."""
    given = ((inputs[name], previous[states[name]]) for name in states if name in inputs)
    return all(a.shape == b.shape and np.allclose(a, b, 1e-2, 1e-3) for a, b in given)


def with_states(
    samples: Samples, run: Run, states: Mapping[str, str], expected: Sequence[Expected]
) -> Samples:
    """Add to each sample the states that a model had at that step, so that it can run alone."""
    fixed = {port.name: port.fixed for port in expected if port.fixed is not None}

    def read() -> Iterator[Sample]:
        feedback = StateFeedback.from_zeros(run, states, expected)
        for sample in samples:
            feedback.run(sample.arrays | fixed)
            given = feedback.latest_inputs
            yield Sample(sample.name, {name: given[name] for name in given if name not in fixed})

    return replace(samples, inputs=samples.inputs | set(states), read=read) if states else samples
