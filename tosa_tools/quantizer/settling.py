"""Runs a model's states on until they settle, since a stream is longer than its samples."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from itertools import chain, islice, repeat

import numpy as np

from tosa_tools.data.samples import Sample, Samples
from tosa_tools.ir.graph import Graph
from tosa_tools.metrics.snr import SignalToNoise
from tosa_tools.quantizer.calibration.running import FloatRunner, run_samples
from tosa_tools.quantizer.planning.rules import downstream, float_states
from tosa_tools.runtime.states import Run, StateFeedback
from tosa_tools.spec.types import Array
from tosa_tools.support.errors import ExecutionError, UsageError

_MOVED = 0.25  # Of an element's span, while the steps double. Headroom covers what is left then.
_NEGLIGIBLE = 1e-4  # Of the state's largest span.
_MOST_STEPS, _MOST_OPERATIONS, _FEWEST_ROUNDS = 1 << 16, 1 << 21, 8
# Growth is harmless if so much more of it leaves the outputs this close, over so many steps.
_GROWTH, _UNCHANGED_DB, _TRIAL_STEPS = 16, 60.0, 256


@dataclass(frozen=True)
class Settling:
    samples: Samples  # Repeated for as long as the states take to settle.
    growing: tuple[str, ...] = ()  # The states that did not settle, in `steps` steps.
    steps: int = 0


@dataclass(frozen=True)
class _Course:
    """Holds where each element of a state has been, and where it is."""

    low: Array
    high: Array
    last: Array

    def then(self, value: Array) -> "_Course":
        return _Course(np.minimum(self.low, value), np.maximum(self.high, value), value)

    def moved_since(self, earlier: "_Course") -> Array:
        """Mark the elements that have gone on beyond where they had been."""
        span = earlier.high - earlier.low
        least = np.maximum(_MOVED * span, _NEGLIGIBLE * span.max(initial=0))
        beyond = np.maximum(self.last - earlier.high, earlier.low - self.last)
        return np.asarray(~(np.minimum(beyond, np.abs(self.last - earlier.last)) <= least))


def settle(graph: Graph, samples: Samples) -> Settling:
    """Go through the samples again and again, twice as often each time, with the states fed back.

    The cell of an LSTM may grow for ever, but its tanh has long saturated. Such growth is let be.
    """
    if not (names := [value.name for value in float_states(graph)]):
        return Settling(samples)
    assert graph.record
    states, run = graph.record.states, FloatRunner(graph)
    most_steps = min(_MOST_STEPS, _MOST_OPERATIONS // (len(graph.main.operators) + 1))
    most_rounds = max(most_steps // len(samples), _FEWEST_ROUNDS)
    stream = run_samples(run, graph, _repeated(samples, states, 2 * most_rounds))
    inner = {name for name in names if _reaches_result(graph, name, states)}
    courses: dict[str, _Course] = {}
    done, rounds, growing = 0, 1, list[str]()
    with np.errstate(all="ignore"):
        while done < most_rounds:
            earlier = dict(courses)
            try:
                for outputs in islice(stream, (rounds - done) * len(samples)):
                    for name in names:
                        value = outputs[states[name]].astype(np.float64)
                        courses[name] = courses.get(name, _Course(value, value, value)).then(value)
                carried = {name: outputs[output] for name, output in states.items()}
                moved = {name: courses[name].moved_since(x) for name, x in earlier.items()}
                trial = _GrowthTrial(run, states, samples, carried)
                growing = [
                    name
                    for name, x in moved.items()
                    if x.any() and (name not in inner or trial.matters(name, x))
                ]
            except (ExecutionError, UsageError):  # An integer state, such as a position, has ended.
                return Settling(_repeated(samples, states, done or 1))
            if done and not growing:
                return Settling(_repeated(samples, states, rounds if done > 1 else 1))
            done, rounds = rounds, 2 * rounds
            if not all(np.isfinite(course.last).all() for course in courses.values()) and growing:
                break
    return Settling(samples, tuple(growing), done * len(samples))


def _reaches_result(graph: Graph, name: str, states: Mapping[str, str]) -> bool:
    """Return whether an output that is no state depends on it. If none does, it is a result."""
    reached, outputs = {name}, set[str]()
    for _ in states:
        values = downstream(
            graph.main.operators, (v for v in graph.main.inputs if v.name in reached)
        )
        outputs = {output for output, value in graph.named_outputs() if value in values}
        reached |= {state for state, output in states.items() if output in outputs}
    return not outputs.issubset(states.values())


@dataclass(frozen=True)
class _GrowthTrial:
    run: Run
    states: Mapping[str, str]
    samples: Samples
    start: Mapping[str, Array]

    def matters(self, name: str, is_growing: Array) -> bool:
        """Return whether the other outputs would change, if these elements grew much further."""
        state = self.start[name]
        if not np.isfinite(grown := np.where(is_growing, state * _GROWTH, state)).all():
            return True
        plain, changed = (
            StateFeedback(self.run, self.states, start)
            for start in (self.start, {**self.start, name: grown})
        )
        wanted, got = dict[str, list[Array]](), dict[str, list[Array]]()
        for sample in islice(_without(self.samples, self.states), _TRIAL_STEPS):
            for feedback, results in ((plain, wanted), (changed, got)):
                for output, value in feedback.run(sample.arrays).items():
                    results.setdefault(output, []).append(value)
        judged = [output for output in wanted if output not in self.states.values()]
        pairs = ((np.array(wanted[x], float), np.array(got[x], float)) for x in judged)
        return not all(SignalToNoise.of(a - a.mean(0), b - a).db >= _UNCHANGED_DB for a, b in pairs)


def _without(samples: Samples, states: Mapping[str, str]) -> Iterator[Sample]:
    for sample in samples:
        yield replace(sample, arrays={n: x for n, x in sample.arrays.items() if n not in states})


def _repeated(samples: Samples, states: Mapping[str, str], rounds: int) -> Samples:
    """Repeat the samples. After the first round they hold no states, which are then fed back."""

    def read() -> Iterator[Sample]:
        later = (_without(each, states) for each in repeat(samples, rounds - 1))
        return chain(samples, chain.from_iterable(later))

    return replace(samples, count=rounds * len(samples), read=read)
