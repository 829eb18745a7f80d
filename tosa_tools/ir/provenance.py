"""Records how a converted graph relates to the ONNX model that it came from."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from math import prod
from typing import Any

import numpy as np

from tosa_tools.ir.parts import Part
from tosa_tools.ir.quant_params import QuantParams
from tosa_tools.ir.shuffle import Shuffle
from tosa_tools.spec.shapes import with_size
from tosa_tools.spec.types import Array, Shape


@dataclass(frozen=True)
class Origin:
    """Identifies an operator's source ONNX node. A node without a name goes by its first output."""

    node: str
    op_type: str

    def __str__(self) -> str:
        return f"{self.op_type} node '{self.node}'"


def merged(*groups: Iterable[Origin]) -> tuple[Origin, ...]:
    """Join source nodes in order, each once."""
    return tuple(dict.fromkeys(origin for group in groups for origin in group))


@dataclass(frozen=True)
class Rewrite:
    """Names a form that some nodes were given, in which the NPU runs them faster."""

    name: str
    setting: str
    nodes: tuple[str, ...]


@dataclass(frozen=True)
class Label:
    """Says that a TOSA value stands for an ONNX tensor, and how to get the one from the other.

    The ONNX tensor's elements, in flat order, are `shuffle.apply(params.dequantize(stored))`.
    """

    tensor: str
    shuffle: Shuffle = field(default_factory=Shuffle)
    params: QuantParams | None = None  # Set if integers stand for a float tensor.
    offset: int = 0  # Added to the stored values to give those of an unsigned tensor.
    parts: tuple[Part, ...] = ()  # Where set, the value stands for only these of the elements.

    def after(self, shuffle: Shuffle) -> "Label | None":
        """Return the label of a value that `shuffle` turns into this label's value, or None."""
        both = shuffle.then(self.shuffle)
        return None if both is None else replace(self, shuffle=both)

    def of_part(self, shape: Shape, axis: int, indices: Sequence[int]) -> "Label | None":
        """Return the label of some indices along an axis of this label's value, or None."""
        if len(indices) == shape[axis]:
            return self
        if (perm := self.shuffle.as_perm(shape)) is None:
            return None
        inner = prod(shape[later] for later in perm[perm.index(axis) + 1 :])
        params = self.params
        if params and len(params.channel_scales) > 1 and axis == len(shape) - 1:
            params = replace(
                params, channel_scales=tuple(params.channel_scales[i] for i in indices)
            )
        shuffle = Shuffle.of(with_size(shape, axis, len(indices)), perm)
        parts = *self.parts, Part.of(shape[axis], inner, indices)
        return replace(self, shuffle=shuffle, params=params, parts=parts)

    def read(self, stored: Array) -> Array:
        """Convert the stored array to the ONNX tensor's elements, flattened."""
        if self.params:
            stored = self.params.dequantize(stored)
        elif self.offset:
            stored = stored.astype(np.int64) + self.offset
        return self.shuffle.apply(stored)


@dataclass(frozen=True)
class Pixels:
    """Says that ONNX's value is `pixel * scale + offset`, for all channels or for each."""

    scales: tuple[float, ...]
    offsets: tuple[float, ...]
    axis: int  # ONNX's axis of the channels.

    def arrays(self, rank: int) -> list[Array]:
        """Return the scales and the offsets, so that they broadcast against ONNX's tensor."""
        shape = [len(self.scales) if axis == self.axis else 1 for axis in range(rank)]
        return [np.reshape(x, shape) for x in (self.scales, self.offsets)]


@dataclass(frozen=True)
class Padding:
    """Says that an output is padded with zeros along an axis, and which output has its length."""

    axis: int
    count: str


@dataclass(frozen=True)
class Encoding:
    """Describes how an input or output of the file relates to ONNX's tensor of the same name."""

    onnx_dtype: str  # As numpy names it. An unsigned type is stored as the same bits.
    params: QuantParams | None = None  # Set if integers stand for ONNX's floats.
    perm: tuple[int, ...] | None = None  # Where set, stored is ONNX's tensor transposed by this.
    # Of an input: the lowest and highest of ONNX's values for which the file is right.
    range: tuple[int, int] | None = None
    pixels: Pixels | None = None  # Set if an input takes a camera's bytes for ONNX's floats.


@dataclass(frozen=True)
class CacheWindow:
    """Says which part of ONNX's output the file gives, for a cache that keeps a fixed length."""

    axis: int
    start: int


@dataclass(frozen=True)
class Stream:
    """Says that an input takes the `hop` newest frames of ONNX's window of `length`."""

    axis: int  # ONNX's.
    hop: int
    length: int

    def stored_axis(self, encoding: Encoding) -> int:
        return encoding.perm.index(self.axis) if encoding.perm else self.axis


@dataclass
class Record:
    """Records how the file was converted, so that a comparison needs no flag repeated."""

    target: str = "generic"
    inputs: dict[str, Encoding] = field(default_factory=dict)
    outputs: dict[str, Encoding] = field(default_factory=dict)  # Inner tensors too, if it was cut.
    constants: dict[str, Any] = field(default_factory=dict)  # Fixed inputs, as nested lists.
    states: dict[str, str] = field(default_factory=dict)  # From an input to its feeding output.
    quantize: str | None = None  # 'int8' or 'int16' if it was calibrated.
    snr_db: dict[str, float] = field(default_factory=dict)  # By output, on the calibration data.
    float16: bool = False  # It was narrowed, so it is less precise than ONNX's types say.
    windows: dict[str, CacheWindow] = field(default_factory=dict)  # By output.
    # By input, the keywords of `Dataset` with which its calibration data was read.
    preprocessing: dict[str, dict[str, Any]] = field(default_factory=dict)
    agreement: dict[str, float] = field(default_factory=dict)  # By output, from 0 to 1.
    classes: list[str] = field(default_factory=list)  # Their names, in the model's order.
    cpu: bool = False  # Its target's NPU shares the work with the CPU.
    padded: dict[str, Padding] = field(default_factory=dict)  # By output.
    streams: dict[str, Stream] = field(default_factory=dict)  # By input.
    stream_states: list[str] = field(default_factory=list)  # The states that ONNX's model lacks.
