"""Runs a model's states on until they settle, since a stream is longer than its samples."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from itertools import islice

import numpy as np

from tosa_tools.data.samples import Samples
from tosa_tools.ir.graph import Graph
from tosa_tools.metrics.snr import SignalToNoise
from tosa_tools.quantizer.calibration.running import FloatRunner, run_samples
from tosa_tools.quantizer.calibration.streams import Stream, repeated, without_states
from tosa_tools.quantizer.planning.rules import downstream, float_states
from tosa_tools.runtime.states import Run, StateFeedback
from tosa_tools.spec.types import Array
from tosa_tools.support.errors import ExecutionError, UsageError

_MOVED = 0.25  # Of an element's span, while the steps double. Headroom covers what is left then.
_NEGLIGIBLE = 1e-4  # Of the state's largest span.
_MOST_STEPS, _MOST_OPERATIONS, _FEWEST_ROUNDS = 1 << 16, 1 << 21, 8
# An element shows its range in so many times its memory. Less is tried if it would take longer.
_MEMORIES, _SPARE_STEPS, _SPARE_OPERATIONS = 32, 1 << 12, 1 << 16
_SWING = 0.05  # Of an element's peak. A smaller deviation does not bear on its range.
# Growth is harmless if so much more of it leaves the outputs this close, over so many steps.
_GROWTHS, _UNCHANGED_DB, _TRIAL_STEPS = (16, 1 << 16), 60.0, 256
_LEAK = 1e-4  # A state that loses so much of a disturbance in a trial is bounded.
_KEPT_STEPS = 2048  # From each end of a long stream.


class _Course:
    """Follows each element of a state: where it has been, and how it has moved of late."""

    def __init__(self, first: Array) -> None:
        self.low = self.high = self.last = first
        self._start, self._sums = (first, first, first), np.zeros((4, *first.shape))
        self.has_moved = self.drifts = self.is_slow = np.ones(first.shape, bool)

    def add(self, value: Array) -> None:
        self._sums += np.ones_like(value), value, np.square(value), np.square(value - self.last)
        self.low, self.high = np.minimum(self.low, value), np.maximum(self.high, value)
        self.last = value

    def end_stretch(self, is_first: bool) -> None:
        """Mark the elements that went beyond where they had been, and those with a long memory."""
        (low, high, last), (steps, total, squares, changes) = self._start, self._sums
        self._start, self._sums = (self.low, self.high, self.last), np.zeros_like(self._sums)
        floor = _NEGLIGIBLE * (high - low).max(initial=0)
        beyond = np.minimum(np.maximum(self.last - high, low - self.last), np.abs(self.last - last))
        variance = squares / steps - np.square(total / steps)
        swings = np.sqrt(variance) > np.maximum(_SWING * np.maximum(self.high, -self.low), floor)
        memory = 2 * variance / (changes / steps)  # In steps, as for a decaying average.
        self.is_slow = swings & (memory * _MEMORIES > steps)
        has_moved = is_first | ~(beyond <= np.maximum(_MOVED * (high - low), floor))
        # One move may be chance, but a drift goes on.
        self.drifts, self.has_moved = has_moved & self.has_moved, has_moved


def settle(graph: Graph, samples: Samples, may_cut: bool) -> Stream:
    """Go through the samples again and again, twice as often each time, with the states fed back.

    The cell of an LSTM may grow for ever, but its tanh has long saturated. Such growth is let be.
    """
    size = len(samples)
    if not (names := [value.name for value in float_states(graph)]):
        return Stream(samples, range(size))
    assert graph.record
    states, run, cost = graph.record.states, FloatRunner(graph), len(graph.main.operators) + 1
    most_rounds = max(min(_MOST_STEPS, _MOST_OPERATIONS // cost) // size, _FEWEST_ROUNDS)
    spare_rounds = min(_SPARE_STEPS, _SPARE_OPERATIONS // cost) // size
    stream = run_samples(run, graph, repeated(samples, states, 2 * most_rounds, {}).samples)
    inner = {name for name in names if _reaches_result(graph, name, states)}
    courses, held = dict[str, _Course](), list[Array]()
    done, rounds, growing = 0, 1, list[str]()
    with np.errstate(all="ignore"):
        while done < most_rounds:
            try:
                for outputs in islice(stream, (rounds - done) * size):
                    for name in names:
                        value = outputs[states[name]].astype(np.float64)
                        courses[name] = courses.get(name) or _Course(value)
                        courses[name].add(value)
                for course in courses.values():
                    course.end_stretch(is_first=not done)
                carried = {name: outputs[output] for name, output in states.items()}
                trial = _GrowthTrial(run, states, samples, carried)
                growing = [n for n, x in courses.items() if done and trial.grows(n, x, n in inner)]
                if done == 1:  # A state that holds its peak keeps every outlier too.
                    held = [trial.holds(name, x.high - x.low) for name, x in courses.items()]
            except (ExecutionError, UsageError):  # An integer state, such as a position, has ended.
                return repeated(samples, states, done or 1, {})
            is_restless = any((x.is_slow | x.has_moved).any() for x in courses.values())
            if done and not (growing or (is_restless and 2 * rounds <= spare_rounds)):
                break
            done, rounds = rounds, 2 * rounds
            if not all(np.isfinite(course.last).all() for course in courses.values()) and growing:
                break
    if growing:
        return Stream(samples, range(size), tuple(growing), done * size)
    if may_cut and rounds > 4 * (kept := -(-_KEPT_STEPS // size)):
        return repeated(samples, states, 2 * kept, {kept * size: carried})
    marks = [x.is_slow for x in courses.values() if done > 1]
    is_long = any(x.mean() >= 0.5 for x in (*marks, *held))
    return replace(
        repeated(samples, states, rounds if done > 1 else 1, {}), has_long_memory=is_long
    )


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

    def grows(self, name: str, course: _Course, is_inner: bool) -> bool:
        """Return whether it grows without end, and the outputs would show that."""
        drifts, is_slow, span = course.drifts, course.is_slow, course.high - course.low
        if is_slow.any():  # With no leak, it is a sum that wanders ever further.
            drifts = drifts | self.holds(name, np.where(is_slow, span, 0))
        if not (drifts.any() and is_inner):
            return bool(drifts.any())
        wanted, push = self._run_from(name, 0), np.where(drifts, span, 0)
        judged = [output for output in wanted if output not in self.states.values()]
        results = (self._run_from(name, push * growth) for growth in _GROWTHS)
        pairs = ((wanted[output], got[output]) for got in results for output in judged)
        return not np.isfinite(push).all() or not all(
            SignalToNoise.of(a - a.mean(0), b - a).db >= _UNCHANGED_DB for a, b in pairs
        )

    def holds(self, name: str, span: Array) -> Array:
        """Mark the elements that keep a push of many times their span, since nothing leaks."""
        push = span * _GROWTHS[0]
        plain, pushed = (self._run_from(name, x)[self.states[name]][-1] for x in (0, push))
        return np.asarray(np.abs(np.abs(pushed - plain) / push - 1) < _LEAK)

    def _run_from(self, name: str, push: Array | float) -> dict[str, Array]:
        """Return the course of each output, once a state is pushed further from zero."""
        state = self.start[name]
        pushed = np.asarray(state + np.copysign(push, state), state.dtype)
        feedback = StateFeedback(self.run, self.states, {**self.start, name: pushed})
        steps = islice(without_states(self.samples, self.states), _TRIAL_STEPS)
        results = [feedback.run(sample.arrays) for sample in steps]
        return {output: np.array([x[output] for x in results], float) for output in results[0]}
