"""The converter's side of quantisation: its options, its data, and what it tells the user."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from tosa_tools.data.coercion import Expected
from tosa_tools.data.reader import Sources, read_samples
from tosa_tools.data.samples import Sample, Samples
from tosa_tools.errors import UsageError, nearest_hint
from tosa_tools.frontend.errors import Refusal
from tosa_tools.frontend.importer import Draft, refusal_error
from tosa_tools.frontend.pins import Pins
from tosa_tools.ir.finalize import seal
from tosa_tools.ir.graph import Graph
from tosa_tools.ir.provenance import Record
from tosa_tools.passes.legalize import adapt_to_target
from tosa_tools.passes.order import optimise, tidy_integers
from tosa_tools.quantizer.accuracy import signal_to_noise
from tosa_tools.quantizer.calibration import Progress, Statistics, calibrate
from tosa_tools.quantizer.expansion import expand_drafts
from tosa_tools.quantizer.masks import moderate_masks
from tosa_tools.quantizer.preparation import prepare
from tosa_tools.quantizer.stage import Failure, quantise
from tosa_tools.spec.types import DType, is_float
from tosa_tools.targets.registry import Target

_POOR_DB, _USELESS_DB = 20.0, 3.0
_MOST_LISTED = 20


@dataclass(frozen=True)
class Calibration:
    activations: DType
    samples: Samples
    progress: Progress


def check_states(draft: Draft, states: Mapping[str, str]) -> None:
    main = draft.graph.main
    inputs = {value.name: value for value in main.inputs}
    outputs = dict(zip(draft.output_names, main.outputs, strict=True))
    for pair in states.items():
        for name, side, known in zip(pair, ("input", "output"), (inputs, outputs), strict=True):
            if name not in known:
                raise UsageError(
                    f"--state: no {side} is named '{name}'; {nearest_hint(name, known)}"
                )
        state, result = inputs[pair[0]].type_text, outputs[pair[1]].type_text
        if state != result:
            raise UsageError(
                f"--state {pair[0]}={pair[1]}: the input is {state}, the output {result}"
            )
    if len(set(states.values())) < len(states):
        raise UsageError("--state: an output can feed only one input")
    draft.record.states = dict(states)


def read_calibration(pins: Pins, record: Record, sources: Sources) -> Samples:
    """In the layout of the file's inputs. States may be left out, and are then fed back."""
    expected = [Expected(name, dtype, shape) for name, (dtype, shape) in pins.inputs.items()]
    expected += [Expected.constant(name, data) for name, data in pins.constants.items()]
    try:
        samples = read_samples(expected, sources, optional=record.states)
    except UsageError as error:
        raise UsageError(f"--calibration: {error}") from None

    def checked() -> Iterator[Sample]:
        for sample in samples:
            for name, array in sample.arrays.items():
                if is_float(array.dtype) and not np.isfinite(array).all():
                    raise UsageError(
                        f"--calibration: input '{name}' is not finite in {sample.name}"
                    )
            arrays = sample.arrays.items()
            moved = {n: x.transpose(p) if (p := record.inputs[n].perm) else x for n, x in arrays}
            yield Sample(sample.name, moved)

    return replace(samples, read=checked)


def finish(draft: Draft, target: Target, calibration: Calibration | None) -> Graph:
    """The sealed graph, with as much in integers as the model's scales and the options ask for."""
    graph, names = draft.graph, draft.output_names
    is_quantised = any(op.kind in ("QUANTIZE", "DEQUANTIZE") for op in graph.operators())
    everything = target.is_integer or calibration is not None
    if not (is_quantised or everything):
        if _is_dynamic(graph):
            _list_floats(draft, [])
        return seal(graph, names)
    prepare(graph.main, everything)
    adapt_to_target(graph, target)
    optimise(graph)
    if calibration is None:
        return _in_integers(draft, target, None)
    return _calibrated(draft, target, calibration)


def _calibrated(draft: Draft, target: Target, calibration: Calibration) -> Graph:
    """Each sample runs twice: to measure the ranges, and then the accuracy."""
    graph, names, record = draft.graph, draft.output_names, draft.record
    samples, total = calibration.samples, 2 * len(calibration.samples)

    def progress_after(earlier: int) -> Progress:
        return lambda done, _: calibration.progress(earlier + done, total)

    reference = seal(graph, names)
    moderate_masks(graph.main)
    statistics = calibrate(
        graph, names, samples, record.states, calibration.activations, progress_after(0)
    )
    sealed = _in_integers(draft, target, statistics)
    record.snr_db = signal_to_noise(
        reference, sealed, record, samples, progress_after(len(samples))
    )
    _judge(draft)
    return sealed


def _in_integers(draft: Draft, target: Target, statistics: Statistics | None) -> Graph:
    graph = draft.graph
    failures = quantise(graph.main, draft.output_names, draft.record, target, statistics)
    if target.is_integer and failures:
        raise refusal_error([_refusal(failure, target) for failure in failures])
    tidy_integers(graph)
    adapt_to_target(graph, target)  # Some rewrites need to know the integer types.
    _list_floats(draft, failures)
    expand_drafts(graph)
    return seal(graph, draft.output_names)


def _is_dynamic(graph: Graph) -> bool:
    return any(op.origin and "Quantize" in op.origin.op_type for op in graph.operators())


def _refusal(failure: Failure, target: Target) -> Refusal:
    message = f"target '{target.name}' has no floats, but {failure.reason}"
    origin = failure.origin
    node, op_type = (origin.node, origin.op_type) if origin else (None, None)
    return Refusal("not-integer", message, node, op_type, hint=failure.hint)


def _list_floats(draft: Draft, failures: Sequence[Failure]) -> None:
    reasons = {failure.origin: f" ({failure.reason})" for failure in failures}
    floats = {
        op.origin: None
        for op in draft.graph.operators()
        if op.origin
        and op.kind not in ("QUANTIZE", "DEQUANTIZE", "RESHAPE", "TRANSPOSE", "CAST")
        and any(value.dtype.is_float for value in op.outputs)
    }
    draft.float_nodes = list(floats)
    if floats:
        listed = [f"{origin}{reasons.get(origin, '')}" for origin in floats]
        more = f", and {len(listed) - _MOST_LISTED} more" if len(listed) > _MOST_LISTED else ""
        draft.warnings.append(f"these stay float: {', '.join(listed[:_MOST_LISTED])}{more}")


def _judge(draft: Draft) -> None:
    hint = "try --quantize int16" if draft.record.quantize == "int8" else None
    useless = []
    for name, snr in draft.record.snr_db.items():
        message = f"output '{name}' is only {snr:.1f} dB above its quantisation noise"
        if snr < _USELESS_DB:
            useless.append(Refusal("inaccurate", message, hint=hint))
        elif snr < _POOR_DB:
            draft.warnings.append(f"{message}; {hint or 'see tosa-diff --layers'}")
    if useless:
        raise refusal_error(useless)
