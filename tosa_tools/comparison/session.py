"""Implements `diff`, which compares a TOSA file with a reference and returns the result."""

import math
from collections.abc import Iterator, Mapping
from dataclasses import replace

from tosa_tools.comparison.clipping import within_range
from tosa_tools.comparison.inputs.drawing import draw_samples, silent_outputs
from tosa_tools.comparison.inputs.selection import selected
from tosa_tools.comparison.layers.driver import (
    affordable_samples,
    check_request,
    compare_layers,
    has_labels,
)
from tosa_tools.comparison.outputs.conditioning import note_ill_conditioning
from tosa_tools.comparison.outputs.running import clipping_of, compare_outputs
from tosa_tools.comparison.pairing import Compared, Pair, pair_up
from tosa_tools.comparison.report.saving import save_page
from tosa_tools.comparison.result import Result
from tosa_tools.comparison.runners.base import TosaRunner
from tosa_tools.comparison.runners.executors import device_of
from tosa_tools.comparison.states import check_comparable_states, with_states
from tosa_tools.data.folders import files_of
from tosa_tools.data.reader import Sources
from tosa_tools.data.samples import Progress, Samples
from tosa_tools.data.states import with_initial_states
from tosa_tools.errors import UsageError
from tosa_tools.files import PathLike, remembering_pipes
from tosa_tools.messages import Message, Option
from tosa_tools.overwriting import check_destination, refuse_overwriting

__all__ = ["Result", "diff"]

_MOST_WORST_SAMPLES = 4
_INPUTS = Option("inputs")


@remembering_pipes()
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
    time_limit: float | None = None,
    layers: bool = False,
    save_repro: PathLike | None = None,
    progress: Progress | None = None,
    html: PathLike | None = None,
    min_snr: float | None = None,
    force: bool = False,
) -> Result:
    """Run the reference and the candidate on `inputs`, or on seeded random ones, and compare them.

    One of the two is a TOSA file. The other is an ONNX model, a TOSA file or saved outputs. The
    keywords are the flags of `tosa-diff`.
    """
    _check_numbers(steps, inputs, seed=seed, rtol=rtol, atol=atol, min_snr=min_snr)
    if html is not None:
        refuse_overwriting(html, *files_of((reference, candidate, inputs)))
        check_destination(html, ".html", force)
    pair, states = pair_up(reference, candidate, executor, time_limit), dict(states or {})
    check_comparable_states(states, pair.expected, pair.bindings.outputs)
    if layers := layers or save_repro is not None:
        check_request(pair, save_repro, (reference, candidate, inputs), force)
    if is_seeded := inputs is None and pair.saved is None:
        samples, unreached = draw_samples(pair, seed, steps, states)
    else:
        samples, states = _given(pair, inputs, states)
    policies = {
        name: replace(x, rtol=rtol, atol=atol, min_snr=min_snr) for name, x in pair.policies.items()
    }
    pair = replace(pair, policies=policies)
    result = compare_outputs(pair, samples, states, progress)
    for output in result.outputs:
        output.is_on_noise = is_seeded and not pair.is_calibrated
    by_layers = pair.is_quantized and rtol is None and atol is None and has_labels(pair)
    if layers or (by_layers and len(result.clipped_samples) < len(samples)):
        alone = with_states(samples, pair.reference, states, pair.expected)
        alone = within_range(alone, clipping_of(pair), result.clipped_samples)
        if not layers:
            worst = {output.noisiest_sample for output in result.outputs[:_MOST_WORST_SAMPLES]}
            alone = selected(alone, affordable_samples(pair), worst)
        report = compare_layers(pair, alone, save_repro, progress, is_seeded)
        result = replace(result, by_layer=report)
        if by_layers and result.is_conversion_right and _executors_agree(pair, alone):
            for output in result.outputs:
                output.is_explained = True
    note_ill_conditioning(pair, samples, result)
    silent, is_unverified = (
        silent_outputs(pair, result.outputs, unreached) if is_seeded else ([], False)
    )
    result = replace(
        result,
        seed=seed if is_seeded else None,
        is_unlike_calibration=is_seeded and pair.is_calibrated,
        is_quantized=pair.is_quantized,
        is_unverified=is_unverified,
        device=device_of(pair.executor),
    )
    read = [samples] if pair.saved is None else [samples, pair.saved]
    warnings = [
        *(text for x in read for text in x.warnings),
        *result.warnings,
        *_warnings(pair, result, silent),
    ]
    preprocessing = [text for x in read for text in x.preprocessing]
    result = replace(result, warnings=list(dict.fromkeys(warnings)), preprocessing=preprocessing)
    if html is not None:
        save_page(result, reference, candidate, inputs, html)
    return result


def _check_numbers(steps: int | None, inputs: Sources | None, **others: float | None) -> None:
    for name, value in others.items():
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


def _given(
    pair: Pair, inputs: Sources | None, states: dict[str, str]
) -> tuple[Samples, dict[str, str]]:
    """Read the user's inputs, and return them with the states to feed back.

    A state that the file records is fed back too, if the data lacks it or never changes it.
    """
    if inputs is None and any(port.fixed is None for port in pair.expected):
        raise UsageError(
            Message("saved outputs need the inputs that gave them; give those with ", _INPUTS)
        )
    recorded = pair.recorded_states
    samples = pair.read(() if inputs is None else inputs, {*recorded, *states})
    samples = with_initial_states(samples, recorded)
    states = {name: x for name, x in recorded.items() if name not in samples.inputs} | states
    check_comparable_states(states, pair.expected, pair.bindings.outputs)
    if pair.saved is not None and len(pair.saved) != len(samples):
        raise UsageError(
            f"there are {len(samples)} sample(s) of inputs, but {len(pair.saved)} of saved outputs"
        )
    return samples, states


def _executors_agree(pair: Pair, samples: Samples) -> bool:
    """Return whether the layers, which ran on our executor, can vouch for the outputs."""
    if not pair.uses_arm:
        return True
    ours = replace(pair, reference=TosaRunner(pair.model, pair.bindings))
    return compare_outputs(ours, selected(samples, 2, ()), {}).ok


def _warnings(pair: Pair, result: Result, silent: list[str]) -> Iterator[str]:
    yield from (warning for bindings, _ in pair.files for warning in bindings.warnings)
    if result.by_layer and pair.uses_arm:
        yield "that executor gave the outputs only; the layers ran on ours"
    for output in result.outputs:
        name = f"output '{output.name}'"
        if output.name in silent:
            start = f"no seeded input lets a signal through to {name}, so it is not verified"
            yield Message(start, "; give real data with ", _INPUTS)
        elif output.ok and output.elements and not output.finite:
            yield f"{name} holds no finite value, so its match says little"
        if output.ok and output.is_state and output.is_below_floor:
            yield (
                f"state '{output.name}' is only {output.snr_db:.1f} dB above its quantisation "
                "noise; the other outputs were measured with it fed back"
            )
        if output.reference_move is not None:
            runner = "onnxruntime's" if pair.source else "the reference's"
            yield (
                f"the model is ill-conditioned on these inputs: a one-ulp change of them moves "
                f"{runner} own {name} by up to {output.reference_move:.3g}, "
                "so the mismatch says nothing about the conversion"
            )
    yield from result.by_layer.warnings if result.by_layer else ()
    if result.is_unlike_calibration:
        yield Message(
            "seeded inputs are no real data, and a calibrated file is accurate only on data "
            "like its calibration's; give such data with ",
            _INPUTS,
        )
