"""Finds the values of a TOSA graph that hold ONNX tensors."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from math import inf, prod

import numpy as np

from tosa_tools.ir.graph import Block, Value
from tosa_tools.ir.parts import picked, whole_size
from tosa_tools.ir.provenance import Label
from tosa_tools.ir.quant_params import INT32_STEPS, QuantParams
from tosa_tools.ir.shuffle import Shuffle, invert
from tosa_tools.spec.types import Array, DType, Shape, is_float


@dataclass(frozen=True, eq=False)
class LabeledValue:
    """Pairs a TOSA value with the label that says which ONNX tensor it holds, and how.

    If it holds only a part, its methods take and give that part, which `part_of` picks.
    """

    value: Value
    label: Label
    is_unsigned: bool = False  # The stored bits are those of an unsigned output.

    @property
    def tensor(self) -> str:
        return self.label.tensor

    @cached_property
    def step(self) -> float:
        """Return the largest quantisation scale, or 0 if the value is not quantised."""
        params = self.label.params
        return float(params.scales.max()) if params and not self.value.dtype.is_float else 0.0

    @cached_property
    def largest(self) -> float:
        """Return the largest magnitude that a quantised value can stand for."""
        return self.label.params.range.peak if self.label.params else inf

    @property
    def is_lossless(self) -> bool:
        is_narrow_float = self.value.dtype.is_float and self.value.dtype is not DType.FP32
        return self.label.params is None and not is_narrow_float

    @property
    def tensor_size(self) -> int:
        return whole_size(self.value.size, self.label.parts) or 0

    def part_of(self, tensor: Array) -> Array:
        return picked(tensor, self.label.parts)

    def with_part(self, tensor: Array, part: Array) -> Array:
        """Return the whole tensor, with `part` in place of the elements that the value holds."""
        if not self.label.parts:
            return np.asarray(part, tensor.dtype)
        whole = tensor.flatten()
        whole[self.part_of(np.arange(whole.size))] = part
        return whole

    def read(self, stored: Array) -> Array:
        return self.label.read(stored.view(f"u{stored.itemsize}") if self.is_unsigned else stored)

    def arranged(self, tensor: Array) -> Array:
        """Put an ONNX tensor's elements in the value's order and shape."""
        return self.label.shuffle.inverse.apply(tensor).reshape(self.value.shape)

    def steps(self, tensor: Array) -> Array:
        """Convert an ONNX tensor to a quantised value's layout and units, without rounding."""
        params = self.label.params
        assert params is not None
        return np.asarray(self.arranged(tensor).astype(float) / params.scales + params.zero_point)

    def store(self, tensor: Array) -> Array:
        """Convert an ONNX tensor to the value's layout and type, rounding to the nearest."""
        label, dtype = self.label, self.value.dtype
        array = self.arranged(tensor)
        if dtype.is_float and label.params:  # Its channels were equalised.
            array = array / label.params.scales
        if dtype.is_float or dtype is DType.BOOL or self.is_unsigned:
            return array.astype(dtype.numpy, copy=False)
        return (label.params or QuantParams(dtype, 1.0, -label.offset)).quantize(array)

    def overflows(self, tensor: Array) -> bool:
        """Return whether a tensor is beyond what the readers of a 32-bit value allow for."""
        if not self.step or self.value.dtype.bits <= 16:
            return False
        return bool((np.abs(tensor) > INT32_STEPS * 1.01 * self.step).any())

    def saturated(self, tensor: Array) -> Array:
        """Flatten a tensor and clip it to the value's quantised range, without rounding it."""
        if self.label.params is None or self.value.dtype.is_float:
            return tensor.ravel()
        if not self.label.params.channel_scales:
            return np.asarray(np.clip(tensor.ravel().astype(np.float64), *self.label.params.range))
        ends = (self.read(np.full(self.value.shape, end)) for end in self.value.dtype.limits)
        return np.asarray(np.clip(tensor.ravel(), *ends))


def rounded_for(tensor: Array, holders: Sequence[LabeledValue]) -> Array:
    """Round and clip a tensor so that all `holders` can represent it, the coarsest scale last."""
    for labeled in sorted(holders, key=lambda holder: holder.step):
        if not labeled.is_lossless:
            tensor = labeled.with_part(tensor, labeled.read(labeled.store(labeled.part_of(tensor))))
    return tensor


def computed_values(block: Block) -> Iterator[Value]:
    yield from block.inputs
    for operator in block.operators:
        yield from (v for v in operator.outputs if v.data is None and v.dtype is not DType.SHAPE)


def labeled_values(block: Block) -> list[LabeledValue]:
    return [
        LabeledValue(value, label)
        for value in computed_values(block)
        for label in dict.fromkeys(value.labels)
        if value.size and _suits(label, value)
    ]


def _suits(label: Label, value: Value) -> bool:
    """Check that a label fits its value, since another tool may have edited the file's graph."""
    channels = len(label.params.channel_scales) if label.params else 0
    if channels and (channels,) != value.shape[-1:]:
        return False
    order = label.shuffle
    is_perm = sorted(order.perm) == list(range(len(order.shape)))
    return order.is_identity or (is_perm and prod(order.shape) == value.size)


def values_matched_by_name(block: Block, tensors: Mapping[str, Array]) -> list[LabeledValue]:
    """Label the values that have an ONNX tensor's name and shape, perhaps with channels last.

    This is the fallback for a file without labels.
    """
    found = []
    for value in computed_values(block):
        tensor = tensors.get(value.name)
        if tensor is None or not value.size or value in block.inputs:
            continue
        is_alike = value.dtype.is_float if is_float(tensor.dtype) else tensor.dtype.kind in "ib"
        if is_alike and (order := _layout(value.shape, tensor.shape)) is not None:
            found.append(LabeledValue(value, Label(value.name, order)))
    return found


def _layout(stored: Shape, wanted: Shape) -> Shuffle | None:
    """Return the shuffle from the stored shape to the wanted one, or None if there is none.

    The result is also None if the shapes fit both channels first and channels last.
    """
    orders = {Shuffle()} if stored == wanted else set()
    last = (0, *range(2, len(wanted)), 1)
    if len(wanted) >= 4 and stored == tuple(wanted[axis] for axis in last):
        orders.add(Shuffle.of(stored, invert(last)))
    return orders.pop() if len(orders) == 1 else None
