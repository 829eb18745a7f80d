"""Evens out the channels of a filter's input, and moves the differences into its weights.

Activations have one scale for all channels, so a small channel beside a large one keeps few bits.
Dividing each channel by a factor, and multiplying the weights that read it by the same, changes no
result. This is cross-layer equalisation (Nagel et al., 2019), and for a transformer's outlier
channels SmoothQuant (Xiao et al., 2023).
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from tosa_tools.ir.annotations import Annotation
from tosa_tools.ir.builder import constant
from tosa_tools.ir.dead_code import remove_dead_code
from tosa_tools.ir.editing import Editor
from tosa_tools.ir.graph import Block, Operator, Value
from tosa_tools.ir.quant_params import QuantParams
from tosa_tools.quantizer.analysis.filters import as_rows, from_rows, has_constant_weights
from tosa_tools.quantizer.calibration.channels import ChannelStatistics
from tosa_tools.spec.types import Array, DType

# Each channel is divided by such a power of its peak. Unseen data needs some room left.
_STRENGTHS = (0.25, 0.5, 0.75)
_LEAST_PEAK = 1 / 256  # Of the largest. A channel that was nearly silent may not stay so.
_LEAST_DENSITY = 0.02  # A channel that was seldom active has not shown its peak.
# In noise, where the factors fold into the filter before. Less is not worth the risk that a channel
# saturates on unseen data.
_LEAST_GAIN = 2.5
_LEAST_GAIN_OF_MUL = 3.0  # Where they cost a MUL.


@dataclass(frozen=True)
class Candidate:
    """Describes a tensor that only filters read, and the operators that can pass factors to it."""

    readers: Sequence[Operator]
    path: Sequence[Value]  # From the tensor itself upwards. Only the last may have other readers.
    source: Operator | None  # The filter that computes the last, if that can take the factors.


def _commutes(operator: Operator) -> bool:
    """Return whether scaling its input's channels scales those of its result alike."""
    if operator.inputs[0].shape[-1:] != operator.output.shape[-1:]:
        return False
    if operator.kind == "CLAMP":  # An upper limit then saturates a small channel, as INT8 would.
        return bool(operator.attributes["min_val"] == 0)
    if operator.kind == "PAD":
        return not operator.setting(2).any()
    return operator.kind in ("RESHAPE", "MAX_POOL2D", "AVG_POOL2D", "RESIZE")


def find_candidates(block: Block, may_widen_inputs: bool) -> dict[Value, Candidate]:
    users, found = block.users(), {}

    def is_private(value: Value) -> bool:
        return len(users[value]) == 1 and value not in block.outputs

    def is_filter(operator: Operator) -> bool:
        is_own = has_constant_weights(operator) and is_private(operator.inputs[1])
        return (
            is_own and operator.inputs[2].data is not None and operator.output.dtype is DType.FP32
        )

    for value, readers in users.items():
        filters = [op for op in readers if is_filter(op) and op.inputs[0] is value]
        if not filters or value.data is not None or value.shape[-1] == 1:
            continue
        path, is_own = [value], len(filters) == len(readers) and value not in block.outputs
        while is_own and (above := path[-1].producer) and _commutes(above):
            path.append(above.inputs[0])
            is_own = is_private(path[-1])
        if is_own and (source := path[-1].producer) and is_filter(source):
            found[value] = Candidate(filters, path, source)
            continue
        reshaped = next((i for i, v in enumerate(path) if not v.made_by("RESHAPE")), len(path) - 1)
        top = path[reshaped]
        if top.made_by("ADD", "SUB", "MUL") or (may_widen_inputs and top.producer is None):
            found[value] = Candidate(filters, path[: reshaped + 1], None)
    return found


def _by_input_channel(operator: Operator) -> Array:
    """Return the weights as [results, taps, input channels]."""
    weights = operator.setting(1)
    if operator.kind == "DEPTHWISE_CONV2D":
        return weights.reshape(-1, *weights.shape[2:]).transpose(2, 0, 1)
    return weights.reshape(len(weights), -1, weights.shape[-1])


def _noise(
    readers: Sequence[Operator], seen: ChannelStatistics, density: Array, factors: Array
) -> float:
    """Estimate the noise in the filters' results, from rounding their input and their weights."""
    step = ((seen.high / factors).max(initial=0) - (seen.low / factors).min(initial=0)) / 255
    noise = 0.0
    for operator in readers:
        weights = _by_input_channel(operator) * factors.astype(np.float32)
        # Zero is exact at any scale.
        noise += step**2 * float(np.square(weights).sum((0, 1)) @ density)
        if operator.kind != "DEPTHWISE_CONV2D":
            steps = np.abs(weights).max((1, 2)) / 127
            noise += np.square(steps).sum() * weights.shape[1] * (seen.variance / factors**2).sum()
    return noise


def _density(candidate: Candidate, seen: ChannelStatistics) -> Array:
    # After a Relu, zeros are the rule. Elsewhere they are the tail of a smooth function.
    return np.asarray(seen.density if candidate.source else np.ones_like(seen.high))


def _factors(candidate: Candidate, seen: ChannelStatistics, strength: float) -> Array:
    peaks = np.maximum(seen.high, -seen.low)
    if not 0 < peaks.max() < 1e30:
        return np.ones(len(peaks))
    peaks = np.where(_density(candidate, seen) < _LEAST_DENSITY, peaks.max(), peaks)
    return np.asarray((peaks / peaks.max()).clip(_LEAST_PEAK) ** strength)


def choose_strengths(
    candidates: Mapping[Value, Candidate], seen: Mapping[Value, ChannelStatistics]
) -> dict[Value, float]:
    """Return how strongly to equalise each tensor for which that is worth it."""
    chosen = {}
    for value, each in candidates.items():
        density = _density(each, seen[value])
        before, *after = (
            _noise(each.readers, seen[value], density, _factors(each, seen[value], strength))
            for strength in (0, *_STRENGTHS)
        )
        if min(after) * (_LEAST_GAIN if each.source else _LEAST_GAIN_OF_MUL) < before:
            chosen[value] = _STRENGTHS[int(np.argmin(after))]
    return chosen


def _with_constants(editor: Editor, operator: Operator, *arrays: Array) -> None:
    """Replace a filter's weights, and perhaps its bias."""
    constants = [constant(each, DType.FP32) for each in arrays]
    editor.set_inputs(
        operator, [operator.inputs[0], *constants, *operator.inputs[1 + len(arrays) :]]
    )


def _divide_by_mul(editor: Editor, candidate: Candidate, factors: Array) -> None:
    top, first = candidate.path[-1], candidate.readers[0]
    editor.insert_before(first)
    editor.inherit(first)
    editor.annotations |= Annotation.EQUALIZES
    inverse = constant((1 / factors).reshape((1,) * (top.rank - 1) + (-1,)), DType.FP32)
    divided = editor.reshape(editor.multiply(top, inverse), candidate.path[0].shape)
    for reader in candidate.readers:
        editor.set_inputs(reader, [divided, *reader.inputs[1:]])


def _divide_in_filter(
    editor: Editor, source: Operator, path: Sequence[Value], factors: Array
) -> None:
    rows = as_rows(source, source.setting(1)) / factors[:, None]
    _with_constants(editor, source, from_rows(source, rows), source.setting(2) / factors)
    params = QuantParams(DType.FP32, 1.0, 0, tuple(factors.tolist()))
    for value in path:
        value.labels = tuple(replace(label, params=params) for label in value.labels)


def equalize(
    block: Block,
    candidates: Mapping[Value, Candidate],
    strengths: Mapping[Value, float],
    seen: Mapping[Value, ChannelStatistics],
) -> None:
    """Equalise the tensors that have a strength. The statistics decide nothing but constants."""
    with Editor(block) as editor:
        for value, strength in strengths.items():
            candidate = candidates[value]
            factors = _factors(candidate, seen[value], strength)
            for reader in candidate.readers:
                is_depthwise = reader.kind == "DEPTHWISE_CONV2D"
                scaled = reader.setting(1) * (factors[:, None] if is_depthwise else factors)
                _with_constants(editor, reader, scaled)
            if candidate.source:
                _divide_in_filter(editor, candidate.source, candidate.path, factors)
            else:
                _divide_by_mul(editor, candidate, factors)
    remove_dead_code(block)
