"""Finds a layer, which an NPU runs as one operation, and emits it again with other weights."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from tosa_tools.devices.ethos_u.legalize.convolutions import zero_weights
from tosa_tools.ir.bounds import zero_points
from tosa_tools.ir.builder import Builder, constant
from tosa_tools.ir.editing import Editor
from tosa_tools.ir.graph import Operator, Value
from tosa_tools.rewrites.exact.form import Form
from tosa_tools.rewrites.exact.windows import Window, framed, windows_of
from tosa_tools.spec.types import Array, DType

ACTIVATIONS = ("RESCALE", "CLAMP", "TABLE")
_CONVOLUTIONS = ("CONV2D", "DEPTHWISE_CONV2D")
_ACCUMULATORS = {DType.INT8: DType.INT32, DType.INT16: DType.INT48}


def has_constant_filter(operator: Operator) -> bool:
    if operator.kind not in _CONVOLUTIONS or operator.inputs[1].dtype is not DType.INT8:
        return False
    return all(value.data is not None for value in operator.inputs[1:])


def _is_fused(operator: Operator) -> bool:
    """Return whether an NPU does it as part of the operation before it."""
    if operator.kind == "RESCALE" and operator.inputs[0].dtype.bits <= 16:
        return False
    return operator.kind in ACTIVATIONS and all(x.data is not None for x in operator.inputs[1:])


def operation_ending_at(editor: Editor, last: Operator, *kinds: str) -> list[Operator]:
    """List an operator of these kinds and all its activations, if `last` ends such a list."""
    if last.kind not in (*kinds, *ACTIVATIONS):
        return []
    if (reader := editor.sole_reader(last.output)) and _is_fused(reader):
        return []
    chain = [last]
    while _is_fused(chain[0]) and (
        before := editor.sole_use(chain[0].inputs[0], *kinds, *ACTIVATIONS)
    ):
        chain.insert(0, before)
    return chain if chain[0].kind in kinds and not any(op.is_stateful for op in chain) else []


def by_channel(value: Value, channels: Array) -> Value:
    """Pick from a constant that has an entry for each channel, or one for all of them."""
    assert value.data is not None
    if not value.rank or value.shape[-1] == 1:
        return value
    return constant(value.data[..., channels], value.dtype)


def activated(editor: Editor, operator: Operator, x: Value, channels: Array) -> Value:
    """Emit a RESCALE, CLAMP or TABLE again, for a tensor that holds these of its channels."""
    if operator.kind != "RESCALE":
        return editor.copy(operator, x)
    multiplier, shift = (by_channel(value, channels) for value in operator.inputs[1:3])
    return editor.copy(operator, x, multiplier, shift, per_channel=multiplier.size > 1)


def rescaled(rescale: Operator, x: Array) -> Array:
    """Apply a RESCALE that rounds once. The product of its types' extremes fits 64 bits."""
    (before, after), shifts = zero_points(rescale), rescale.setting(2).astype(np.int64)
    scaled = (x.astype(np.int64) - before) * rescale.setting(1) + (1 << shifts >> 1)
    return np.asarray(((scaled >> shifts) + after).clip(*rescale.output.dtype.limits))


def convolved(
    builder: Builder,
    kind: str,
    x: Value,
    weights: Array,
    windows: Sequence[Window],
    zero_point: Value,
    bias: Array | int = 0,
) -> Value:
    """Emit a convolution that the model does not have, such as one that only copies or adds."""
    x, geometry = framed(builder, x, windows)
    accumulator = _ACCUMULATORS[x.dtype]
    operands = x, constant(weights, DType.INT8), constant(np.ravel(bias), accumulator)
    points = zero_point, constant([0], DType.INT8)
    return builder.emit(kind, *operands, *points, acc_type=accumulator, **geometry)


def unscaled(builder: Builder, sums: Value, zero_point: Value) -> Value:
    """Turn the sums of a convolution that only copies back into the values that it copied."""
    assert zero_point.data is not None
    points = 0, int(zero_point.data[0])
    if sums.dtype is DType.INT48:
        return builder.rescale(sums, zero_point.dtype, [1 << 14], [14], points)
    return builder.rescale(sums, zero_point.dtype, zero_points=points)


@dataclass(frozen=True)
class Layer:
    """Holds a convolution with constant weights, and the RESCALE and activations behind it."""

    editor: Editor
    convolution: Operator
    activations: tuple[Operator, ...]

    @staticmethod
    def ending_at(editor: Editor, last: Operator) -> "Layer | None":
        chain = operation_ending_at(editor, last, *_CONVOLUTIONS)
        if not chain or not has_constant_filter(chain[0]) or last.output.dtype is DType.INT48:
            return None  # No operator moves an INT48.
        return Layer(editor, chain[0], tuple(chain[1:]))

    @property
    def operators(self) -> tuple[Operator, ...]:
        return self.convolution, *self.activations

    @property
    def input(self) -> Value:
        return self.convolution.inputs[0]

    @property
    def output(self) -> Value:
        return self.operators[-1].output

    @property
    def weights(self) -> Array:
        return self.convolution.setting(1)

    @property
    def zero_point(self) -> Value:
        return self.convolution.inputs[3]

    @property
    def is_depthwise(self) -> bool:
        return self.convolution.kind == "DEPTHWISE_CONV2D"

    @property
    def windows(self) -> tuple[Window, Window]:
        return windows_of(self.convolution)

    def zeros(self, *shape: int) -> Array:
        return zero_weights(self.convolution, shape)

    def form(self, name: str, setting: str, emit: Callable[..., Value], *arguments: object) -> Form:
        """Return the form that `emit(layer, *arguments)` makes, on behalf of the layer's nodes."""

        def emit_for_nodes() -> Value:
            self.editor.inherit(self.convolution)
            return emit(self, *arguments)

        return Form(name, setting, self.operators, emit_for_nodes)

    def emit(
        self,
        x: Value,
        weights: Array,
        windows: Sequence[Window],
        channels: Array | None = None,
        kind: str | None = None,
    ) -> Value:
        """Emit the layer with other operands. `channels` has the old index of each new channel."""
        editor, old = self.editor, self.convolution
        channels = np.arange(self.output.shape[3]) if channels is None else channels
        x, geometry = framed(editor, x, windows)
        operands = x, constant(weights, DType.INT8), by_channel(old.inputs[2], channels)
        y = editor.emit(kind or old.kind, *operands, *old.inputs[3:], **old.attributes | geometry)
        relabel = partial(_relabel, channels)
        for operator in self.activations:
            y = activated(editor, operator, relabel(operator.inputs[0], y), channels)
        return y


def _relabel(channels: Array, old: Value, new: Value) -> Value:
    """Give a value the labels of the old one, if it has the same elements in the same order."""
    for label in old.labels if old.size == new.size else ():
        if (params := label.params) and len(params.channel_scales) > 1:
            scales = tuple(params.channel_scales[channel] for channel in channels)
            params = replace(params, channel_scales=scales)
        new.labels += (replace(label, params=params),)
    return new
