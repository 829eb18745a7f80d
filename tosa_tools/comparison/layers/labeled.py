"""The places where a TOSA graph holds an ONNX tensor."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from math import prod

import numpy as np

from tosa_tools.ir.graph import Block, Value
from tosa_tools.ir.provenance import Label
from tosa_tools.ir.quant_params import QuantParams
from tosa_tools.ir.shuffle import Shuffle, invert
from tosa_tools.spec.types import Array, DType, Shape, is_float


@dataclass(frozen=True, eq=False)
class LabeledValue:
    value: Value
    label: Label

    @property
    def tensor(self) -> str:
        return self.label.tensor

    @property
    def step(self) -> float:
        """Of its grid, or 0 if it has no scale."""
        return float(self.label.params.scales.max()) if self.label.params else 0.0

    @property
    def is_lossless(self) -> bool:
        is_narrow_float = self.value.dtype.is_float and self.value.dtype is not DType.FP32
        return self.label.params is None and not is_narrow_float

    def read(self, stored: Array) -> Array:
        return self.label.read(stored)

    def store(self, tensor: Array) -> Array:
        """The nearest that the value can hold."""
        label, dtype = self.label, self.value.dtype
        array = label.shuffle.inverse.apply(tensor).reshape(self.value.shape)
        if dtype.is_float or dtype is DType.BOOL:
            return array.astype(dtype.numpy, copy=False)
        return (label.params or QuantParams(dtype, 1.0, -label.offset)).quantize(array)

    def saturated(self, tensor: Array) -> Array:
        """Flat, and limited to the range of the grid, but not rounded."""
        if self.label.params is None or self.value.dtype.is_float:
            return tensor.ravel()
        ends = (self.read(np.full(self.value.shape, end)) for end in self.value.dtype.limits)
        return np.asarray(np.clip(tensor.ravel(), *ends))


def computed_values(block: Block) -> Iterator[Value]:
    yield from block.inputs
    for operator in block.operators:
        yield from (v for v in operator.outputs if v.data is None and v.dtype is not DType.SHAPE)


def labeled_sites(block: Block) -> list[LabeledValue]:
    return [
        LabeledValue(value, label)
        for value in computed_values(block)
        for label in dict.fromkeys(value.labels)
        if value.size and _suits(label, value)
    ]


def _suits(label: Label, value: Value) -> bool:
    """A label is text in a file, which another tool may have edited around."""
    channels = len(label.params.channel_scales) if label.params else 0
    if channels and (channels,) != value.shape[-1:]:
        return False
    order = label.shuffle
    is_perm = sorted(order.perm) == list(range(len(order.shape)))
    return order.is_identity or (is_perm and prod(order.shape) == value.size)


def named_sites(block: Block, tensors: Mapping[str, Array]) -> list[LabeledValue]:
    """For a file without labels: values with a tensor's name and shape, or with channels last."""
    sites = []
    for value in computed_values(block):
        tensor = tensors.get(value.name)
        if tensor is None or not value.size or value in block.inputs:
            continue
        is_alike = value.dtype.is_float if is_float(tensor.dtype) else tensor.dtype.kind in "ib"
        if is_alike and (order := _layout(value.shape, tensor.shape)) is not None:
            sites.append(LabeledValue(value, Label(value.name, order)))
    return sites


def _layout(stored: Shape, wanted: Shape) -> Shuffle | None:
    """None also where the shapes leave it open whether channels are first or last."""
    orders = {Shuffle()} if stored == wanted else set()
    last = (0, *range(2, len(wanted)), 1)
    if len(wanted) >= 4 and stored == tuple(wanted[axis] for axis in last):
        orders.add(Shuffle.of(stored, invert(last)))
    return orders.pop() if len(orders) == 1 else None
