"""Runs the reference and the candidate on every sample, and accumulates each output's metrics."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from tosa_tools.comparison.metrics import OutputMetrics
from tosa_tools.comparison.outputs.parts import parts_of_outputs
from tosa_tools.comparison.pairing import Pair
from tosa_tools.comparison.result import Result, StepResult
from tosa_tools.comparison.runners.base import Runner, TosaRunner
from tosa_tools.comparison.states import continued_states, with_feedback
from tosa_tools.data.samples import Progress, Samples
from tosa_tools.spec.types import Array


def compare_outputs(
    pair: Pair, samples: Samples, states: Mapping[str, str], progress: Progress | None = None
) -> Result:
    """Compare the outputs. Only each output's worst arrays are kept."""
    runners = [
        with_feedback(_keeping_variables(runner), states, pair.expected) if states else runner
        for runner in (pair.reference, pair.candidate)
    ]
    outputs = [OutputMetrics(name) for name in pair.policies]
    result = Result(outputs, len(samples), None, [], dict(states))
    # The SNR of a calibrated file is defined with its states fed back, even if the data has them.
    is_followed = pair.is_calibrated and pair.saved is None
    followed = {n: x for n, x in pair.recorded_states.items() if is_followed and n not in states}
    wanted, got, fed_back = dict[str, Array](), dict[str, Array](), set(states.values())
    for done, sample in enumerate(samples, 1):
        inputs = sample.arrays | pair.fixed
        carried = continued_states(inputs, wanted, followed)
        fed_back.update(carried.values())
        wanted = runners[0].run(inputs)
        got = runners[1].run(inputs | {name: got[output] for name, output in carried.items()})
        if done == 1:
            parts = parts_of_outputs(pair, _with_zero_states(pair, inputs))
            for output in outputs:
                output.set_parts(parts.get(output.name))
        scores = {}
        for output in outputs:
            name, before = output.name, output.severity
            scores[name] = output.add(sample.name, wanted[name], got[name], pair.policies[name])
            if output.severity != before:
                result.output_arrays[name] = wanted[name], got[name]
        if states:
            result.drift.append(StepResult(sample.name, scores))
        if progress:
            progress(done, len(samples))
    for output in outputs if fed_back < pair.policies.keys() and len(samples) > 1 else ():
        output.is_state = output.name in fed_back
    return result


def _with_zero_states(pair: Pair, inputs: Mapping[str, Array]) -> dict[str, Array]:
    lacking = (port for port in pair.expected if port.name not in inputs)
    return {port.name: np.zeros(port.shape, port.dtype) for port in lacking} | dict(inputs)


def _keeping_variables(runner: Runner) -> Runner:
    """Reset a TOSA runner and make it keep its variables, which are state too, between steps."""
    if not isinstance(runner, TosaRunner):
        return runner
    runner.model.reset()
    return replace(runner, keeps_variables=True)
