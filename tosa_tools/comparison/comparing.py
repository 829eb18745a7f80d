"""Compares a pair: its outputs on all samples, and then its layers on some."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from tosa_tools.comparison.layers.driver import affordable_samples, compare_layers, has_labels
from tosa_tools.comparison.outputs.conditioning import note_ill_conditioning
from tosa_tools.comparison.outputs.running import clipping_of, compare_outputs
from tosa_tools.comparison.pairing import Pair
from tosa_tools.comparison.result import Result
from tosa_tools.comparison.seeded_inputs import seeded_inputs, silent_outputs
from tosa_tools.data.samples import Samples
from tosa_tools.data.selection import selected
from tosa_tools.options import DiffOptions
from tosa_tools.runtime.clipping import within_range
from tosa_tools.runtime.executors import BuiltinExecutor
from tosa_tools.runtime.reading import as_raw_data
from tosa_tools.runtime.runners import TosaRunner
from tosa_tools.runtime.states import with_initial_states, with_states
from tosa_tools.support.errors import UsageError
from tosa_tools.support.messages import Message, Option

_MOST_WORST_SAMPLES = 4
_INPUTS = Option("inputs")


def compare(pair: Pair, options: DiffOptions) -> Result:
    pair.check_states(states := options.states)
    if is_seeded := options.inputs is None and pair.saved is None:
        samples, unreached = seeded_inputs(pair, options.seed, options.steps, states)
    else:
        samples, states = _given(pair, options)
    samples = as_raw_data(pair.signature, samples, is_seeded, pair.is_quantized)
    given: dict[str, Any] = {"rtol": options.rtol, "atol": options.atol, "min_snr": options.min_snr}
    pair = replace(pair, policies={name: replace(x, **given) for name, x in pair.policies.items()})
    result = compare_outputs(pair, samples, states, options)
    for output in result.outputs:
        output.is_on_noise = is_seeded and not pair.is_calibrated
    result = _with_layers(pair, samples, result, options)
    note_ill_conditioning(pair, samples, result)
    silent, is_unverified = list[str](), False
    if is_seeded:
        silent, is_unverified = silent_outputs(pair, result.outputs, unreached)
    notes = result.classified.labels.notes if result.classified else ()
    read = [samples] if pair.saved is None else [samples, pair.saved]
    result = replace(
        result,
        seed=options.seed if is_seeded else None,
        is_unlike_calibration=is_seeded and pair.is_calibrated,
        is_quantized=pair.is_quantized,
        is_unverified=is_unverified,
        device=pair.executor.device,
        preprocessing=[*(text for each in read for text in each.preprocessing), *notes],
    )
    warnings = [*(text for each in read for text in each.warnings), *result.warnings]
    return replace(result, warnings=[*dict.fromkeys([*warnings, *_warnings(pair, result, silent)])])


def _given(pair: Pair, options: DiffOptions) -> tuple[Samples, dict[str, str]]:
    """Read the user's inputs, and return them with the states to feed back.

    A state that the file records is fed back too, if the data lacks it or never changes it.
    """
    inputs, recorded = options.inputs, pair.recorded_states
    if inputs is None and any(port.fixed is None for port in pair.expected):
        reason = "saved outputs need the inputs that gave them; give those with "
        raise UsageError(Message(reason, _INPUTS))
    samples = pair.read(() if inputs is None else inputs, {*recorded, *options.states})
    samples = with_initial_states(samples, recorded)
    states = {name: x for name, x in recorded.items() if name not in samples.inputs}
    pair.check_states(states := states | options.states)
    if pair.saved is not None and len(pair.saved) != len(samples):
        raise UsageError(
            f"there are {len(samples)} sample(s) of inputs, but {len(pair.saved)} of saved outputs"
        )
    return samples, states


def _with_layers(pair: Pair, samples: Samples, result: Result, options: DiffOptions) -> Result:
    """Compare the layers if the user asks for them, or if they decide the verdict."""
    is_asked = options.layers or options.save_repro is not None
    has_tolerance = options.rtol is not None or options.atol is not None
    decides = pair.is_quantized and not has_tolerance and has_labels(pair)
    if not (is_asked or (decides and len(result.clipped_samples) < len(samples))):
        return result
    alone = with_states(samples, pair.reference.run, result.states, pair.expected)
    alone = within_range(alone, clipping_of(pair), result.clipped_samples)
    if not is_asked:
        worst = {output.noisiest_sample for output in result.outputs[:_MOST_WORST_SAMPLES]}
        alone = selected(alone, affordable_samples(pair), worst)
    result = replace(result, by_layer=compare_layers(pair, alone, options))
    if decides and result.is_conversion_right and _executors_agree(pair, alone):
        for output in result.outputs:
            output.is_rounding_noise = True
    return result


def _executors_agree(pair: Pair, samples: Samples) -> bool:
    """Return whether the layers, which ran on our executor, can vouch for the outputs."""
    if isinstance(pair.executor, BuiltinExecutor):
        return True
    ours = TosaRunner(BuiltinExecutor(pair.signature.graph), pair.signature)
    return compare_outputs(replace(pair, reference=ours), selected(samples, 2, ()), {}).ok


def _warnings(pair: Pair, result: Result, silent: list[str]) -> Iterator[str]:
    yield from pair.warnings
    if result.by_layer and not isinstance(pair.executor, BuiltinExecutor):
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
        if output.reference_deviation is not None:
            runner = "onnxruntime's" if pair.source else "the reference's"
            yield (
                f"the model is ill-conditioned on these inputs: a one-ulp change of them moves "
                f"{runner} own {name} by up to {output.reference_deviation:.3g}, "
                "so the mismatch says nothing about the conversion"
            )
    yield from result.by_layer.warnings if result.by_layer else ()
    if result.is_unlike_calibration:
        yield Message(
            "seeded inputs are no real data, and a calibrated file is accurate only on data "
            "like its calibration's; give such data with ",
            _INPUTS,
        )
