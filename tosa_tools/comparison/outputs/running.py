"""Runs the reference and the candidate on every sample, and accumulates each output's metrics."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from tosa_tools.comparison.metrics import CLIPPED_SHARE, OutputMetrics
from tosa_tools.comparison.outputs.answers import start_tally
from tosa_tools.comparison.outputs.roles import roles_of_outputs
from tosa_tools.comparison.pairing import Pair
from tosa_tools.comparison.result import Result, StepResult
from tosa_tools.data.samples import Samples
from tosa_tools.metrics.roles import with_padding
from tosa_tools.options import DiffOptions
from tosa_tools.runtime.clipping import Clipping
from tosa_tools.runtime.runners import Runner, TosaRunner
from tosa_tools.runtime.states import StateFeedback, continues
from tosa_tools.spec.types import Array
from tosa_tools.support.errors import ExecutionError, NoReferenceError


def compare_outputs(
    pair: Pair, samples: Samples, states: Mapping[str, str], options: DiffOptions | None = None
) -> Result:
    """Compare the outputs. Only each output's worst arrays are kept."""
    runners = [
        StateFeedback.from_zeros(_keeping_variables(runner).run, states, pair.expected)
        if states
        else runner
        for runner in (pair.reference, pair.candidate)
    ]
    outputs = [OutputMetrics(name) for name in pair.policies]
    result = Result(outputs, len(samples), None, [], dict(states))
    # The SNR of a calibrated file is defined with its states fed back, even if the data has them.
    is_followed = pair.is_calibrated and pair.saved is None
    followed = {n: x for n, x in pair.recorded_states.items() if is_followed and n not in states}
    wanted, got, fed_back = dict[str, Array](), dict[str, Array](), set(states.values())
    clipping, tally = clipping_of(pair), None
    for done, sample in enumerate(samples, 1):
        inputs = sample.arrays | pair.fixed
        carried = followed if done > 1 and continues(inputs, wanted, followed) else {}
        fed_back.update(carried.values())
        wanted = runners[0].run(inputs)
        got = runners[1].run(inputs | {name: got[output] for name, output in carried.items()})
        if done == 1:
            roles = roles_of_outputs(pair, _with_zero_states(pair, inputs))
            roles = with_padding(roles, pair.signature.graph)
            for output in outputs:
                output.roles = roles.get(output.name, output.roles)
            if options and options.inputs is not None:
                pair, tally = start_tally(pair, samples, roles, options)
        if tally:
            tally.add(sample, wanted, got)
        scores = {}
        for output in outputs:
            name, before = output.name, output.severity
            scores[name] = output.add(sample.name, wanted[name], got[name], pair.policies[name])
            if output.severity != before:
                result.output_arrays[name] = wanted[name], got[name]
        used = runners[0].latest_inputs if isinstance(runners[0], StateFeedback) else inputs
        if clipping.add(used) and _note_clipping(
            pair, clipping.clipped(used), wanted, got, outputs
        ):
            result.clipped_samples.add(sample.name)
        if states:
            result.drift.append(StepResult(sample.name, scores))
        if options and options.progress:
            options.progress(done, len(samples))
    for output in outputs if fed_back < pair.policies.keys() and len(samples) > 1 else ():
        output.is_state = output.name in fed_back
    result.warnings.extend(clipping.warnings(len(samples)))
    return tally.added_to(result) if tally else result


def clipping_of(pair: Pair) -> Clipping:
    """Watch the inputs whose range calibration chose. A model's own scales clip in ONNX too."""
    calibrated = [file for file in pair.files if file.record.quantize]
    return Clipping(calibrated if pair.is_calibrated and pair.saved is None else ())


def _note_clipping(
    pair: Pair,
    clipped: Mapping[str, Array],
    wanted: Mapping[str, Array],
    got: Mapping[str, Array],
    outputs: Sequence[OutputMetrics],
) -> bool:
    """Measure what clipping does to the reference, and return whether that is much of the error."""
    try:
        moved = pair.reference.run(clipped)
    except (ExecutionError, NoReferenceError):
        return False
    is_cause = False
    for output in outputs:
        caused, whole = (_energy(x[output.name], wanted[output.name]) for x in (moved, got))
        output.clipping_noise += caused
        is_cause |= caused > CLIPPED_SHARE * whole
    return is_cause


def _energy(got: Array, wanted: Array) -> float:
    if got.shape != wanted.shape:
        return 0.0
    with np.errstate(all="ignore"):
        error = got.astype(np.float64) - wanted
        return float(np.square(error).sum(where=np.isfinite(error)))


def _with_zero_states(pair: Pair, inputs: Mapping[str, Array]) -> dict[str, Array]:
    lacking = (port for port in pair.expected if port.name not in inputs)
    return {port.name: np.zeros(port.shape, port.dtype) for port in lacking} | dict(inputs)


def _keeping_variables(runner: Runner) -> Runner:
    """Reset a TOSA runner and make it keep its variables, which are state too, between steps."""
    if not isinstance(runner, TosaRunner):
        return runner
    runner.executor.reset()
    return replace(runner, keeps_variables=True)
