"""Makes a long stream of the samples, for a model with states."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from tosa_tools.data.samples import Sample, Samples
from tosa_tools.quantizer.calibration.folds import RUNS
from tosa_tools.spec.types import Array


@dataclass(frozen=True)
class Stream:
    samples: Samples  # As many as the states take to settle.
    order: Sequence[int]  # For each of its steps, the index of the user's sample.
    growing: tuple[str, ...] = ()  # The states that did not settle, in `steps` steps.
    steps: int = 0
    is_cut: bool = False  # Its middle is left out, so rounding has less time to build up.
    has_long_memory: bool = False  # Half of a state remembers for too long to be measured.


def without_states(samples: Samples, states: Mapping[str, str]) -> Iterator[Sample]:
    for sample in samples:
        yield replace(sample, arrays={n: x for n, x in sample.arrays.items() if n not in states})


def repeated(
    samples: Samples,
    states: Mapping[str, str],
    rounds: int,
    jumps: Mapping[int, Mapping[str, Array]],
) -> Stream:
    """Go through the samples twice, and then draw runs of neighbours from them at random.

    In one fixed order, a sum of centred data would return to zero in every round. After the first
    round the samples hold no states, which are then fed back. `jumps` sets them anew at some steps.
    """
    size, run = len(samples), -(-len(samples) // RUNS)
    starts = np.random.default_rng(0).integers(size, size=(max(rounds - 2, 0), RUNS, 1))
    drawn = (starts + np.arange(run)).reshape(-1, RUNS * run)[:, :size] % size
    order = [*range(size)] * min(rounds, 2) + drawn.ravel().tolist()

    def read() -> Iterator[Sample]:
        yield from samples
        yield from without_states(samples, states) if rounds > 1 else ()
        held = list(without_states(samples, states)) if rounds > 2 else []
        yield from (held[index] for index in order[2 * size :])

    def with_jump() -> Iterator[Sample]:
        for step, sample in enumerate(read()):
            yield replace(sample, arrays={**sample.arrays, **jumps.get(step, {})})

    stream, is_cut = replace(samples, count=len(order), read=with_jump), bool(jumps)
    return Stream(stream, order, is_cut=is_cut, has_long_memory=is_cut)
