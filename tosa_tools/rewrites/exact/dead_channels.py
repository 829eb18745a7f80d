"""Drops the channels that have one value for every input, and those that nothing reads."""

from collections.abc import Mapping, Sequence

import numpy as np

from tosa_tools.ir.builder import constant, shape_constant
from tosa_tools.ir.dead_code import remove_dead_code
from tosa_tools.ir.editing import Editor
from tosa_tools.ir.graph import Block, Operator, Value
from tosa_tools.ir.groups import DisjointSets
from tosa_tools.ir.provenance import Rewrite
from tosa_tools.quantizer.analysis.filters import as_rows
from tosa_tools.rewrites.exact.layers import (
    ACTIVATIONS,
    activated,
    by_channel,
    has_constant_filter,
    rescaled,
)
from tosa_tools.rewrites.exact.windows import POOLS
from tosa_tools.spec.types import Array

Ends = tuple[Array, Array]  # The least and the largest value of each channel.


def _mixes_channels(operator: Operator) -> bool:
    return operator.kind == "CONV2D" and has_constant_filter(operator)


def _same_channels(operator: Operator) -> list[Value]:
    """Return an operator's operands, if it works on each channel by itself."""
    kind, x = operator.kind, operator.inputs[:1]
    if kind in ("ADD", "SUB"):
        x = operator.inputs
    elif kind == "DEPTHWISE_CONV2D":
        x = x if has_constant_filter(operator) else []
    elif kind not in (*ACTIVATIONS, *POOLS, "RESHAPE", "SLICE"):
        return []
    is_signed = not (
        operator.attributes.get("input_unsigned") or operator.attributes.get("output_unsigned")
    )
    depths = {value.shape[-1:] for value in (*x, operator.output)}
    is_plain = len(depths) == 1 and operator.output.rank and operator.output.dtype.is_integer
    return x if is_signed and is_plain and not operator.is_stateful else []


def _steps(convolution: Operator) -> Array:
    return np.asarray(convolution.setting(1).astype(np.int32) - convolution.setting(4)[0])


def _centered(convolution: Operator, x: Ends) -> Ends:
    """Return the ends of what a convolution multiplies, which is 0 in its padding."""
    low, high = (end - int(convolution.setting(3)[0]) for end in x)
    is_padded = any(convolution.attributes["pad"])
    return (np.minimum(low, 0), np.maximum(high, 0)) if is_padded else (low, high)


def _convolved(operator: Operator, x: Ends) -> Ends:
    (low, high), steps = _centered(operator, x), _steps(operator)
    if operator.kind == "CONV2D":
        up, down = (clip(steps, 0).sum((1, 2)) for clip in (np.maximum, np.minimum))
        sums = up @ low + down @ high, up @ high + down @ low
    else:
        up, down = (clip(as_rows(operator, steps), 0).sum(1) for clip in (np.maximum, np.minimum))
        sums = up * low + down * high, up * high + down * low
    return sums[0] + operator.setting(2), sums[1] + operator.setting(2)


def _ends_of_result(operator: Operator, x: Ends, *others: Ends) -> Ends | None:
    about, (low, high) = operator.attributes, x
    match operator.kind:
        case "CONV2D" | "DEPTHWISE_CONV2D":
            return _convolved(operator, x)
        case "RESCALE" if about["rounding_mode"] == "SINGLE_ROUND":
            return rescaled(operator, low), rescaled(operator, high)
        case "CLAMP":
            ends = int(about["min_val"]), int(about["max_val"])
            return low.clip(*ends), high.clip(*ends)
        case "TABLE" if operator.inputs[0].dtype.bits == 8 and operator.inputs[1].data is not None:
            reached = [
                operator.setting(1)[a + 128 : b + 129] for a, b in zip(low, high, strict=True)
            ]
            return np.array([*map(np.min, reached)], int), np.array([*map(np.max, reached)], int)
        case "AVG_POOL2D" if operator.setting(1) == operator.setting(2):
            return x
        case "MAX_POOL2D" | "RESHAPE" | "SLICE":
            return x
        case "ADD":
            return low + others[0][0], high + others[0][1]
        case "SUB":
            return low - others[0][1], high - others[0][0]
    return None


class _Channels:
    """Finds the tensors that share their channels, and which of those channels are needed."""

    def __init__(self, block: Block) -> None:
        self._sets, self._known = DisjointSets(), dict[Value, Ends]()
        fixed, readers = {*block.inputs, *block.outputs}, list[Operator]()
        for operator in block.operators:
            if _mixes_channels(operator):
                sources = operator.inputs[:1]
                readers.append(operator)
            elif sources := _same_channels(operator):
                self._sets.join(operator.output, *sources)
            else:
                fixed.update(operator.inputs, operator.outputs)
                continue
            fixed.update(x for x in sources if x.producer is None)
            is_bounded = _mixes_channels(operator) or not self._known.keys().isdisjoint(sources)
            if is_bounded and (ends := _ends_of_result(operator, *map(self.ends, sources))):
                self._known[operator.output] = ends
        self._fixed = set(map(self._sets.find, fixed))
        self._needed: dict[object, Array] = {}
        for reader in readers:
            x = reader.inputs[0]
            self._needed[self._sets.find(x)] = np.zeros(x.shape[-1], bool)
        while sum(map(self._mark_needed, reversed(readers))):
            pass

    def ends(self, value: Value) -> Ends:
        low, high = (np.full(value.shape[-1], end) for end in value.dtype.limits)
        return self._known.get(value, (low, high))

    def shrinks(self, value: Value) -> bool:
        group = self._sets.find(value)
        return group in self._needed and len(self.kept(value)) < value.shape[-1]

    def kept(self, value: Value) -> Array:
        """Return the indices of the channels to keep. A tensor has at least one."""
        if (group := self._sets.find(value)) in self._fixed or group not in self._needed:
            return np.arange(value.shape[-1])
        return np.flatnonzero(self._needed[group]) if self._needed[group].any() else np.arange(1)

    def _mark_needed(self, convolution: Operator) -> bool:
        """Mark the input channels that a needed result reads, and return whether any is new."""
        x = convolution.inputs[0]
        low, high = _centered(convolution, self.ends(x))
        read = _steps(convolution)[self.kept(convolution.output)].any((0, 1, 2)) & (low < high)
        needed = self._needed[self._sets.find(x)]
        is_new = bool((read & ~needed).any())
        needed |= read
        return is_new


def drop_dead_channels(block: Block) -> list[Rewrite]:
    channels, narrowed, made = _Channels(block), dict[Value, Value](), []
    with Editor(block) as editor:
        for operator in block.operators:
            if not any(map(channels.shrinks, (*operator.inputs[:1], *operator.outputs))):
                continue
            editor.insert_before(operator)
            old, kept = operator.output, channels.kept(operator.output)
            new = narrowed[old] = _narrowed(editor, operator, channels, narrowed, kept)
            new.labels, old.labels = old.labels_of_part(old.rank - 1, kept.tolist()), ()
            if _mixes_channels(operator) and new.shape != old.shape:
                nodes = tuple(origin.node for origin in operator.origins)
                made.append(Rewrite("dead channels", f"{len(kept)} of {old.shape[-1]} left", nodes))
        for old, new in narrowed.items():
            if old.shape == new.shape:
                editor.replace_all_uses(old, new)
    if narrowed:
        remove_dead_code(block)
    return made


def _narrowed(
    editor: Editor,
    operator: Operator,
    channels: _Channels,
    narrowed: Mapping[Value, Value],
    kept: Array,
) -> Value:
    """Emit an operator again, for the kept channels of its operands and of its result."""
    inputs: Sequence[Value] = [narrowed.get(x, x) for x in operator.inputs]
    x, shape = inputs[0], shape_constant((*operator.output.shape[:-1], len(kept)))
    match operator.kind:
        case "CONV2D":
            read = channels.kept(operator.inputs[0])
            low, _ = _centered(operator, channels.ends(operator.inputs[0]))
            low[read] = 0  # What is dropped is either constant, or has weights of 0.
            bias = (operator.setting(2) + _steps(operator).sum((1, 2)) @ low)[kept]
            weights = constant(operator.setting(1)[kept][..., read])
            return editor.copy(operator, x, weights, constant(bias, inputs[2].dtype))
        case "DEPTHWISE_CONV2D":
            weights = constant(operator.setting(1)[:, :, kept])
            return editor.copy(operator, x, weights, by_channel(inputs[2], kept))
        case "RESCALE":
            return activated(editor, operator, x, kept)
        case "RESHAPE":
            return editor.copy(operator, x, shape)
        case "SLICE":
            return editor.copy(operator, x, inputs[1], shape)
    return editor.copy(operator, *inputs)
