"""Compares a TOSA file with a reference, from the arguments to the verdict."""

import math
from collections.abc import Callable, Mapping
from dataclasses import replace

from tosa_tools.comparison.inputs.seeding import Range, seeded_samples
from tosa_tools.comparison.io_params import input_grid, span
from tosa_tools.comparison.layers.driver import check_request, compare_layers
from tosa_tools.comparison.metrics import Figures
from tosa_tools.comparison.pairing import Side, Sides, set_up
from tosa_tools.comparison.result import Result, Step
from tosa_tools.comparison.runners.base import Runner, TosaRunner
from tosa_tools.comparison.states import Feedback, check_states, with_states
from tosa_tools.data.reader import Sources
from tosa_tools.data.samples import Samples
from tosa_tools.errors import UsageError
from tosa_tools.files import PathLike

__all__ = ["Result", "diff"]

Progress = Callable[[int, int], None]
_SEEDED_STEPS = 20


def diff(
    reference: Side,
    candidate: Side,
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
    """Runs both on `inputs`, or else on seeded ones. Keywords are the flags of `tosa-diff`.

    One is a TOSA file. The other is an ONNX model, a TOSA file, or outputs that were saved.
    """
    for name, value in (("seed", seed), ("rtol", rtol), ("atol", atol)):
        if value is not None and not 0 <= value < math.inf:
            raise UsageError(f"{name} must be a finite number, 0 or more, not {value}")
    if steps is not None and (steps < 1 or inputs is not None):
        raise UsageError("--steps counts seeded samples: it must be 1 or more, without --inputs")
    sides, states = set_up(reference, candidate, executor), dict(states or {})
    check_states(states, sides.expected, sides.edge.outputs)
    if layers := layers or save_repro is not None:
        check_request(sides, save_repro, (reference, candidate, inputs))
    is_seeded = inputs is None and sides.saved is None
    is_unlike = is_seeded and _is_calibrated(sides)
    if is_seeded:
        samples = _seeded(sides, seed, steps or (_SEEDED_STEPS if states else 1), states)
    else:
        samples, states = _given(sides, inputs, states)
    policies = {
        name: replace(policy.for_unlike_data() if is_unlike else policy, rtol=rtol, atol=atol)
        for name, policy in sides.policies.items()
    }
    sides = replace(sides, policies=policies)
    result = _compare(sides, samples, states, progress)
    if layers and executor == "reference":
        sides.edge.warnings.append("Arm's model gave the outputs only; the layers ran on ours")
    if layers:
        alone = with_states(samples, sides.reference, states, sides.expected)
        result = replace(result, by_layer=compare_layers(sides, alone, save_repro, progress))
    result = replace(result, seed=seed if is_seeded else None, is_unlike_calibration=is_unlike)
    return replace(result, warnings=_warnings(sides, result))


def _compare(
    sides: Sides, samples: Samples, states: dict[str, str], progress: Progress | None
) -> Result:
    """Of the samples, only each output's worst is kept."""
    fixed = {port.name: port.fixed for port in sides.expected if port.fixed is not None}
    runners = [
        Feedback(_continuing(side), states, sides.expected) if states else side
        for side in (sides.reference, sides.candidate)
    ]
    result = Result([Figures(name) for name in sides.policies], len(samples), None, [], states)
    for done, sample in enumerate(samples, 1):
        wanted, got = (side.run(sample.arrays | fixed) for side in runners)
        scores = {}
        for output in result.outputs:
            name, before = output.name, output.severity
            scores[name] = output.add(sample.name, wanted[name], got[name], sides.policies[name])
            if output.severity != before:
                result.output_arrays[name] = wanted[name], got[name]
        if states:
            result.drift.append(Step(sample.name, scores))
        if progress:
            progress(done, len(samples))
    return result


def _continuing(side: Runner) -> Runner:
    """A file's variables are state too."""
    if not isinstance(side, TosaRunner):
        return side
    side.model.reset()
    return replace(side, keeps_variables=True)


def _recorded_states(sides: Sides) -> dict[str, str]:
    inputs = {port.name for port in sides.expected if port.fixed is None}
    outputs = {link.name for link in sides.edge.outputs}
    pairs = (pair for edge, _ in sides.files for pair in edge.record.states.items())
    return {name: output for name, output in pairs if name in inputs and output in outputs}


def _given(
    sides: Sides, inputs: Sources | None, states: dict[str, str]
) -> tuple[Samples, dict[str, str]]:
    """A state that the file records is fed back too, if the data lacks it."""
    if inputs is None and any(port.fixed is None for port in sides.expected):
        raise UsageError("saved outputs need the inputs that gave them; give those with --inputs")
    recorded = _recorded_states(sides)
    samples = sides.read(() if inputs is None else inputs, {*recorded, *states})
    states = {name: x for name, x in recorded.items() if name not in samples.inputs} | states
    check_states(states, sides.expected, sides.edge.outputs)
    if sides.saved is not None and len(sides.saved) != len(samples):
        raise UsageError(
            f"there are {len(samples)} sample(s) of inputs, but {len(sides.saved)} of saved outputs"
        )
    return samples, states


def _seeded(sides: Sides, seed: int, count: int, states: Mapping[str, str]) -> Samples:
    shared = {link.name for link in sides.edge.inputs}
    for port in sides.expected:
        if port.fixed is None and port.name not in shared:
            raise UsageError(
                f"the TOSA file has no {port} and does not say what it was fixed to; "
                "give it, and the other inputs, with --inputs"
            )
    limits: dict[str, Range] = {}
    for edge, graph in sides.files:
        for link in edge.inputs:
            if grid := input_grid(link, graph):
                limits[link.name] = span(grid)
    # Calibration saw only states that the model itself reaches, and it starts from zeros.
    at_rest = _recorded_states(sides) if _is_calibrated(sides) else {}
    drawn = [port for port in sides.expected if port.name not in states]
    return seeded_samples(drawn, sides.ranges(), limits, at_rest, seed, count)


def _is_calibrated(sides: Sides) -> bool:
    return any(edge.record.quantize for edge, _ in sides.files)


def _warnings(sides: Sides, result: Result) -> list[str]:
    found = [warning for edge, _ in sides.files for warning in edge.warnings]
    found += [
        f"output '{output.name}' holds no finite value, so its match says little"
        for output in result.outputs
        if output.ok and output.elements and not output.finite
    ]
    found += result.by_layer.warnings if result.by_layer else []
    if result.is_unlike_calibration:
        found.append(
            "seeded inputs are no real data, and a calibrated file is accurate only on data "
            "like its calibration's; give such data with --inputs"
        )
    return list(dict.fromkeys(found))
