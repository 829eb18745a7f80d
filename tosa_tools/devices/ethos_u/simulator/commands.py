"""Describes what each command does, in terms that hold for all the NPUs."""

from dataclasses import dataclass
from enum import Enum, auto
from functools import cached_property
from typing import Any, ClassVar, Literal, NamedTuple

import numpy as np

from tosa_tools.devices.ethos_u.simulator.layout import FeatureMap, Size
from tosa_tools.devices.ethos_u.simulator.registers import Action
from tosa_tools.devices.ethos_u.simulator.weights.order import WeightOrder
from tosa_tools.spec.types import Array


class Rounding(Enum):
    DOUBLE = auto()
    NATURAL = auto()
    DOUBLE_ASYMMETRIC = auto()
    SYMMETRIC = auto()
    TO_ZERO = auto()
    DOWN = auto()


@dataclass(frozen=True)
class Scale:
    """Multiplies and then shifts right. By channel, each of the two is an array."""

    multiplier: int | Array = 1
    shift: int | Array = 0
    rounding: Rounding = Rounding.NATURAL
    double_shift: int = 0  # Double rounding acts as if the value had been shifted left by this.


@dataclass(frozen=True)
class Chain:
    """Is one of the U85's buffers between the members of a chain."""

    number: int


@dataclass(frozen=True)
class Operand:
    source: FeatureMap | Chain | int  # An integer is a scalar.
    dtype: np.dtype[Any]
    size: Size  # An axis that is broadcast has size 1.
    zero_point: int
    scale: Scale | None = None


@dataclass(frozen=True)
class Window:
    """Describes a kernel along one axis."""

    extent: int = 1  # With the dilation.
    stride: int = 1
    before: int = 0
    after: int = 0
    dilation: int = 1
    upscale: int = 1

    @property
    def taps(self) -> int:
        return (self.extent - 1) // self.dilation + 1

    def padded_size(self, outputs: int) -> int:
        return (outputs - 1) * self.stride + self.extent

    def input_size(self, outputs: int) -> int:
        return -(-(self.padded_size(outputs) - self.before - self.after) // self.upscale)

    def reach(self, outputs: range) -> range:
        """Return the inputs under the windows of these outputs. Some may be padding."""
        start = outputs.start * self.stride - self.before
        end = self.padded_size(outputs.stop) - self.before
        return range(start // self.upscale, -(-end // self.upscale))


NO_WINDOWS = Window(), Window()


class Sampling(NamedTuple):
    """Says that a RESIZE's output i lies at (i * denominator + offset) / numerator."""

    numerator: int
    denominator: int
    offset: int


@dataclass(frozen=True)
class Weights:
    order: WeightOrder
    streams: tuple[FeatureMap, ...]
    is_fast: bool = False


@dataclass(frozen=True)
class ChannelScales:
    """Says where the bias, the multiplier and the shift of each output channel are."""

    streams: tuple[FeatureMap, ...]  # They take the channels in turns.
    bias_bytes: int
    multiplier_bytes: int


@dataclass(frozen=True)
class Table:
    place: FeatureMap
    index_dtype: np.dtype[Any]


@dataclass(frozen=True)
class Output:
    destination: FeatureMap | Chain
    dtype: np.dtype[Any]
    zero_point: int
    bounds: tuple[int, int] | None  # Without them a narrow result wraps.
    table: Table | None
    reversed_axis: int | None = None
    axes: Size = (0, 1, 2)  # In the order in which they are stored.

    @property
    def is_reordered(self) -> bool:
        return self.reversed_axis is not None or self.axes != (0, 1, 2)


@dataclass(frozen=True, kw_only=True)
class Step:
    """Describes one command that computes."""

    position: int
    action: Action
    mode: str
    size: Size  # Of the output, before any transpose.
    operands: tuple[Operand, ...]
    output: Output | None  # None if the sums are only kept for the next step.
    scale: Scale | None
    channel_scales: ChannelScales | None = None  # These replace all of `scale` but its rounding.
    weights: Weights | None = None
    windows: tuple[Window, Window] = NO_WINDOWS
    inserts_zeros: bool = False  # An upscaled input gets zeros between its pixels, not copies.
    sampling: tuple[Sampling, ...] = ()
    first_sums: Operand | Literal["kept"] | None = None
    sum_bits: int = 32
    slab: int | None = None  # If it sums all the input channels, it reads so many at a time.
    lost_tables: FeatureMap | None = None  # Tables that it overwrites with its own buffers.

    @property
    def name(self) -> str:
        return f"{self.action.name} {self.mode}".strip()


class Input(NamedTuple):
    """Says which part of a feature map each block of an operation reads."""

    feature_map: FeatureMap
    windows: tuple[Window, Window] | None = NO_WINDOWS  # None if any block may read all of it.
    slab: int | None = None


@dataclass(frozen=True)
class Operation:
    """Is what the NPU runs as one: a step, or on the U85 a chain of them."""

    steps: tuple[Step, ...]
    block: Size
    blockdep: int  # How many blocks of the operation before it may be unwritten when it starts.
    blockdep_position: int  # Of the word that set that.

    @property
    def position(self) -> int:
        return self.steps[0].position

    @property
    def name(self) -> str:
        return self.steps[0].name

    @property
    def size(self) -> Size:
        return self.steps[-1].size

    @property
    def is_reordered(self) -> bool:
        return any(step.output and step.output.is_reordered for step in self.steps)

    @cached_property
    def output(self) -> FeatureMap | None:
        last = self.steps[-1].output
        return last.destination if last and isinstance(last.destination, FeatureMap) else None

    @cached_property
    def inputs(self) -> list[Input]:
        found = []
        for step in self.steps:
            for index, operand in enumerate(step.operands):
                if isinstance(operand.source, FeatureMap):
                    is_whole = step.action is Action.RESIZE or (index and step.slab)
                    windows = None if is_whole else step.windows
                    found.append(Input(operand.source, windows, step.slab))
            first = step.first_sums
            if isinstance(first, Operand) and isinstance(first.source, FeatureMap):
                found.append(Input(first.source))
        return found

    @cached_property
    def reads(self) -> list[FeatureMap]:
        found = [each.feature_map for each in self.inputs]
        for step in self.steps:
            found += step.weights.streams if step.weights else ()
            found += step.channel_scales.streams if step.channel_scales else ()
            found += [step.output.table.place] if step.output and step.output.table else ()
        return found

    @cached_property
    def writes(self) -> list[FeatureMap]:
        return [x for x in (self.output, *(step.lost_tables for step in self.steps)) if x]


@dataclass(frozen=True)
class Transfer:
    """Describes a DMA transfer. Each side has planes of rows of bytes."""

    name: ClassVar[str] = Action.DMA_START.name
    position: int
    source: FeatureMap
    destination: FeatureMap
    indices: FeatureMap | None = None  # They choose one side's rows in each plane.
    scatters: bool = False

    @property
    def reads(self) -> list[FeatureMap]:
        return [self.source, self.indices] if self.indices else [self.source]

    @property
    def writes(self) -> list[FeatureMap]:
        return [self.destination]


@dataclass(frozen=True)
class Wait:
    position: int
    action: Action  # DMA_WAIT or KERNEL_WAIT.
    remaining: int  # This many transfers or operations may still be running after it.


@dataclass(frozen=True)
class Branch:
    name: ClassVar[str] = Action.BRANCH.name
    position: int
    target: int  # A position. A STOP is a branch to the end.
    is_conditional: bool = False


Command = Operation | Transfer | Wait | Branch
