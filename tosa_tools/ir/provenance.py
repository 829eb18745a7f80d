"""What a converted graph remembers of the ONNX model that it came from."""

from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from tosa_tools.ir.quant_params import QuantParams
from tosa_tools.ir.shuffle import Shuffle
from tosa_tools.spec.types import Array


@dataclass(frozen=True)
class Origin:
    """The ONNX node behind an operator. One without a name goes by its first output."""

    node: str
    op_type: str

    def __str__(self) -> str:
        return f"{self.op_type} node '{self.node}'"


def merged(*groups: Iterable[Origin]) -> tuple[Origin, ...]:
    """Join source nodes in order, each once."""
    return tuple(dict.fromkeys(origin for group in groups for origin in group))


@dataclass(frozen=True)
class Label:
    """Says that a TOSA value stands for an ONNX tensor, and how to get the one from the other.

    The ONNX tensor's elements, in flat order, are `shuffle.apply(params.dequantize(stored))`.
    """

    tensor: str
    shuffle: Shuffle = field(default_factory=Shuffle)
    params: QuantParams | None = None  # Set if integers stand for a float tensor.
    offset: int = 0  # What an unsigned tensor's values are above the stored ones.

    def after(self, shuffle: Shuffle) -> "Label | None":
        """The label for a value that `shuffle` turns into the one that has this label."""
        both = shuffle.then(self.shuffle)
        return None if both is None else replace(self, shuffle=both)

    def read(self, stored: Array) -> Array:
        """The ONNX tensor's elements, flat."""
        if self.params:
            stored = self.params.dequantize(stored)
        elif self.offset:
            stored = stored.astype(np.int64) + self.offset
        return self.shuffle.apply(stored)


@dataclass(frozen=True)
class Port:
    """How an input or output of the file relates to ONNX's tensor of the same name."""

    onnx_dtype: str  # As numpy names it. An unsigned type is stored as the same bits.
    params: QuantParams | None = None  # Set if integers stand for ONNX's floats.
    perm: tuple[int, ...] | None = None  # Where set, stored is ONNX's tensor transposed by this.


@dataclass
class Record:
    """How the file was made, so that a comparison needs no flag repeated."""

    target: str = "generic"
    inputs: dict[str, Port] = field(default_factory=dict)
    outputs: dict[str, Port] = field(default_factory=dict)  # Inner tensors too, if it was cut.
    constants: dict[str, Any] = field(default_factory=dict)  # Fixed inputs, as nested lists.
    states: dict[str, str] = field(default_factory=dict)  # Input to the output that feeds it.
    quantize: str | None = None  # 'int8' or 'int16' if it was calibrated.
    snr_db: dict[str, float] = field(default_factory=dict)  # Each output's, when it was calibrated.
