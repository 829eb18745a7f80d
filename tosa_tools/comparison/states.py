"""Feeds outputs back to inputs over a sequence of samples."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

import numpy as np

from tosa_tools.comparison.bindings import Link
from tosa_tools.comparison.runners.base import Runner
from tosa_tools.data.coercion import Expected
from tosa_tools.data.samples import Sample, Samples
from tosa_tools.errors import UsageError, nearest_hint
from tosa_tools.spec.types import Array, is_float


def check_states(
    states: Mapping[str, str], expected: Sequence[Expected], outputs: Sequence[Link]
) -> None:
    ports = {port.name: port for port in expected if port.fixed is None}
    links = {link.name: link for link in outputs}
    for pair in states.items():
        for name, side, known in ((pair[0], "input", [*ports]), (pair[1], "output", [*links])):
            if name not in known:
                hint = nearest_hint(name, known)
                raise UsageError(f"--state: no {side} is named '{name}'; {hint}")
        port, link = ports[pair[0]], links[pair[1]]
        if port.shape != link.shape or is_float(port.dtype) != is_float(link.dtype):
            raise UsageError(
                f"--state: output '{link.name}' ({link.dtype.name} {list(link.shape)}) "
                f"does not fit {port}"
            )


class Feedback:
    """Gives a runner its own state. Only the first sample's is used, and else zeros."""

    def __init__(
        self, runner: Runner, states: Mapping[str, str], expected: Sequence[Expected]
    ) -> None:
        self._runner, self._states = runner, states
        self._ports = {port.name: port for port in expected if port.name in states}
        self._carried: dict[str, Array] = {}
        self.fed: dict[str, Array] = {}  # All inputs of the latest run.

    def run(self, inputs: Mapping[str, Array]) -> dict[str, Array]:
        zeros = {name: np.zeros(port.shape, port.dtype) for name, port in self._ports.items()}
        self.fed = zeros | dict(inputs) | self._carried
        outputs = self._runner.run(self.fed)
        # Saved outputs need no state, and may lack it.
        self._carried = {name: outputs[x] for name, x in self._states.items() if x in outputs}
        return outputs


def with_states(
    samples: Samples, runner: Runner, states: Mapping[str, str], expected: Sequence[Expected]
) -> Samples:
    """Samples that each stand alone, with the state that this runner had at that step."""
    fixed = {port.name: port.fixed for port in expected if port.fixed is not None}

    def read() -> Iterator[Sample]:
        side = Feedback(runner, states, expected)
        for sample in samples:
            side.run(sample.arrays | fixed)
            yield Sample(sample.name, {n: x for n, x in side.fed.items() if n not in fixed})

    return replace(samples, inputs=samples.inputs | set(states), read=read) if states else samples
