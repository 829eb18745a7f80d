"""Implements `diff`, which compares a TOSA file with a reference and returns the result."""

import math
from collections.abc import Mapping
from dataclasses import replace

from tosa_tools.comparison.inputs.seeding import Range, seeded_samples
from tosa_tools.comparison.io_params import input_params, intended_range
from tosa_tools.comparison.layers.driver import check_request, compare_layers
from tosa_tools.comparison.metrics import OutputMetrics
from tosa_tools.comparison.pairing import Compared, Pair, pair_up
from tosa_tools.comparison.result import Result, StepResult
from tosa_tools.comparison.runners.base import Runner, TosaRunner
from tosa_tools.comparison.states import check_comparable_states, with_feedback, with_states
from tosa_tools.data.reader import Sources
from tosa_tools.data.samples import Progress, Samples
from tosa_tools.errors import UsageError
from tosa_tools.files import PathLike
from tosa_tools.messages import Message, Option

__all__ = ["Result", "diff"]

_SEEDED_STEPS = 20
_INPUTS = Option("inputs")


def diff(
    reference: Compared,
    candidate: Compared,
    *,
    inputs: Sources | None = None,
    seed: int = 0,
    rtol: float | None = None,
    atol: float | None = None,
    states: Mapping[str, str] | None = None,
    steps: int | None = None,
    executor: str = "builtin",
    layers: bool = False,
    save_repro: PathLike | None = None,
    progress: Progress | None = None,
) -> Result:
    """Run the reference and the candidate on `inputs`, or on seeded random ones, and compare them.

    One of the two is a TOSA file. The other is an ONNX model, a TOSA file or saved outputs. The
    keywords are the flags of `tosa-diff`.
    """
    for name, value in (("seed", seed), ("rtol", rtol), ("atol", atol)):
        if value is not None and not 0 <= value < math.inf:
            raise UsageError(
                Message(Option(name), f" must be a finite number, 0 or more, not {value}")
            )
    if steps is not None and (steps < 1 or inputs is not None):
        raise UsageError(
            Message(
                Option("steps"), " counts seeded samples: it must be 1 or more, without ", _INPUTS
            )
        )
    pair, states = pair_up(reference, candidate, executor), dict(states or {})
    check_comparable_states(states, pair.expected, pair.bindings.outputs)
    if layers := layers or save_repro is not None:
        check_request(pair, save_repro, (reference, candidate, inputs))
    is_seeded = inputs is None and pair.saved is None
    is_unlike = is_seeded and _is_calibrated(pair)
    if is_seeded:
        samples = _seeded(pair, seed, steps or (_SEEDED_STEPS if states else 1), states)
    else:
        samples, states = _given(pair, inputs, states)
    policies = {
        name: replace(policy.for_unlike_data() if is_unlike else policy, rtol=rtol, atol=atol)
        for name, policy in pair.policies.items()
    }
    pair = replace(pair, policies=policies)
    result = _compare(pair, samples, states, progress)
    if layers and executor == "reference":
        pair.bindings.warnings.append("Arm's model gave the outputs only; the layers ran on ours")
    if layers:
        alone = with_states(samples, pair.reference, states, pair.expected)
        result = replace(result, by_layer=compare_layers(pair, alone, save_repro, progress))
    result = replace(result, seed=seed if is_seeded else None, is_unlike_calibration=is_unlike)
    return replace(result, warnings=_warnings(pair, result))


def _compare(
    pair: Pair, samples: Samples, states: dict[str, str], progress: Progress | None
) -> Result:
    """Run every sample and accumulate the metrics. Only each output's worst arrays are kept."""
    fixed = {port.name: port.fixed for port in pair.expected if port.fixed is not None}
    runners = [
        with_feedback(_keeping_variables(runner), states, pair.expected) if states else runner
        for runner in (pair.reference, pair.candidate)
    ]
    result = Result([OutputMetrics(name) for name in pair.policies], len(samples), None, [], states)
    for done, sample in enumerate(samples, 1):
        wanted, got = (runner.run(sample.arrays | fixed) for runner in runners)
        scores = {}
        for output in result.outputs:
            name, before = output.name, output.severity
            scores[name] = output.add(sample.name, wanted[name], got[name], pair.policies[name])
            if output.severity != before:
                result.output_arrays[name] = wanted[name], got[name]
        if states:
            result.drift.append(StepResult(sample.name, scores))
        if progress:
            progress(done, len(samples))
    return result


def _keeping_variables(runner: Runner) -> Runner:
    """Reset a TOSA runner and make it keep its variables, which are state too, between steps."""
    if not isinstance(runner, TosaRunner):
        return runner
    runner.model.reset()
    return replace(runner, keeps_variables=True)


def _recorded_states(pair: Pair) -> dict[str, str]:
    inputs = {port.name for port in pair.expected if port.fixed is None}
    outputs = {binding.name for binding in pair.bindings.outputs}
    states = (state for bindings, _ in pair.files for state in bindings.record.states.items())
    return {name: output for name, output in states if name in inputs and output in outputs}


def _given(
    pair: Pair, inputs: Sources | None, states: dict[str, str]
) -> tuple[Samples, dict[str, str]]:
    """Read the user's inputs, and return them with the states to feed back.

    A state that the file records is fed back too, if the data lacks it.
    """
    if inputs is None and any(port.fixed is None for port in pair.expected):
        raise UsageError(
            Message("saved outputs need the inputs that gave them; give those with ", _INPUTS)
        )
    recorded = _recorded_states(pair)
    samples = pair.read(() if inputs is None else inputs, {*recorded, *states})
    states = {name: x for name, x in recorded.items() if name not in samples.inputs} | states
    check_comparable_states(states, pair.expected, pair.bindings.outputs)
    if pair.saved is not None and len(pair.saved) != len(samples):
        raise UsageError(
            f"there are {len(samples)} sample(s) of inputs, but {len(pair.saved)} of saved outputs"
        )
    return samples, states


def _seeded(pair: Pair, seed: int, count: int, states: Mapping[str, str]) -> Samples:
    shared = {binding.name for binding in pair.bindings.inputs}
    for port in pair.expected:
        if port.fixed is None and port.name not in shared:
            raise UsageError(
                Message(
                    f"the TOSA file has no {port} and does not say what it was fixed to; "
                    "give it, and the other inputs, with ",
                    _INPUTS,
                )
            )
    limits: dict[str, Range] = {}
    for bindings, graph in pair.files:
        for binding in bindings.inputs:
            if params := input_params(binding, graph):
                limits[binding.name] = intended_range(params)
    # Calibration saw only states that the model itself reaches, and it starts from zeros.
    zero_states = _recorded_states(pair) if _is_calibrated(pair) else {}
    drawn = [port for port in pair.expected if port.name not in states]
    return seeded_samples(drawn, pair.ranges(), limits, zero_states, seed, count)


def _is_calibrated(pair: Pair) -> bool:
    return any(bindings.record.quantize for bindings, _ in pair.files)


def _warnings(pair: Pair, result: Result) -> list[str]:
    found = [warning for bindings, _ in pair.files for warning in bindings.warnings]
    found += [
        f"output '{output.name}' holds no finite value, so its match says little"
        for output in result.outputs
        if output.ok and output.elements and not output.finite
    ]
    found += result.by_layer.warnings if result.by_layer else []
    if result.is_unlike_calibration:
        found.append(
            Message(
                "seeded inputs are no real data, and a calibrated file is accurate only on data "
                "like its calibration's; give such data with ",
                _INPUTS,
            )
        )
    return list(dict.fromkeys(found))
