"""Turns the registers into a step, as far as all the NPUs agree."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import replace
from typing import ClassVar

from tosa_tools.devices.ethos_u.simulator.commands import (
    ChannelScales,
    Operand,
    Output,
    Scale,
    Step,
    Weights,
    Window,
)
from tosa_tools.devices.ethos_u.simulator.decoding.operands import read_operand, read_windows
from tosa_tools.devices.ethos_u.simulator.layout import Size
from tosa_tools.devices.ethos_u.simulator.registers import Action, Registers
from tosa_tools.devices.ethos_u.simulator.traps import unknown
from tosa_tools.devices.ethos_u.simulator.weights.order import Kernel, Traversal

UNARY = ("LRELU", "ABS", "CLZ", "NOT")
_ZEROS = 2  # A mode of UPSCALE.


class StepReader(ABC):
    MODES: ClassVar[Mapping[Action, Mapping[int, str]]]
    POOLS_OF_INT32: ClassVar[tuple[str, ...]]
    WIDE_SUM_BITS: ClassVar[int]

    def __init__(self, registers: Registers) -> None:
        self.registers = registers

    def read(self, position: int, action: Action, parameter: int) -> Step:
        if (mode := self.MODES.get(action, {}).get(parameter)) is None:
            raise unknown(f"has the mode {parameter}")
        size = self.sizes("OFM")
        step = Step(
            position=position,
            action=action,
            mode=mode,
            size=size,
            operands=(),
            output=self.output(size),
            scale=None,
        )
        if action is not Action.ELEMENTWISE:
            return self.summing(step)
        if self.registers["UPSCALE"]:
            raise unknown("upscales its input")
        return self.elementwise(step)

    def sizes(self, owner: str) -> Size:
        size = self.registers.size
        return size(f"{owner}_HEIGHT"), size(f"{owner}_WIDTH"), size(f"{owner}_DEPTH")

    def windowed(self, step: Step) -> Step:
        """Add the input and the windows of a convolution or a pool."""
        registers, windows = self.registers, read_windows(self.registers)
        height, width = map(Window.input_size, windows, step.size)
        if min(height, width) < 1:
            raise unknown("reads nothing but padding")
        sums_channels = step.action is Action.CONV or step.mode == "REDUCE_SUM"
        depth = registers.size("IFM_DEPTH") if sums_channels else step.size[2]
        x = read_operand(registers, "IFM", (height, width, depth))
        if x.dtype.itemsize > (4 if step.mode in self.POOLS_OF_INT32 else 2):
            raise unknown(f"has an input of {x.dtype.name}")
        if step.action is Action.POOL and max(window.dilation for window in windows) > 1:
            raise unknown("is dilated")
        return replace(
            step,
            operands=(x,),
            windows=windows,
            inserts_zeros=registers["UPSCALE"] == _ZEROS,
            slab=self.slab(x) if sums_channels else None,
        )

    def weighted(self, step: Step) -> Step:
        registers, (x,), (down, across) = self.registers, step.operands, step.windows
        if registers.bits("KERNEL_STRIDE", 5):
            raise unknown("takes its kernel in pieces of 4x4")
        if any((window.extent - 1) % window.dilation for window in step.windows):
            raise unknown("has a dilated kernel of an even extent")
        is_depthwise = step.action is Action.DEPTHWISE
        kernel = Kernel(
            (step.size[2], down.taps, across.taps, 1 if is_depthwise else x.size[2]),
            (down.stride, across.stride),
            (down.dilation, across.dilation),
            Traversal.DEPTHWISE if is_depthwise else self.traversal,
            is_int16=x.dtype.itemsize == 2,
            block=registers.size("BLOCK_DEPTH"),
            slab=step.slab or 1,
        )
        return replace(step, weights=self.weights(kernel))

    def scaled(self, step: Step) -> Step:
        """Add the scale of a sum."""
        if self.registers.bits("OFM_PRECISION", 8):
            return replace(step, scale=self.output_scale())
        rounding = self.output_scale(only_rounding=True)
        return replace(step, scale=rounding, channel_scales=self.channel_scales())

    @property
    def traversal(self) -> Traversal:
        is_part_kernel = self.registers.bits("KERNEL_STRIDE", 2)
        return Traversal.PART_KERNEL if is_part_kernel else Traversal.DEPTH_FIRST

    @property
    def sum_bits(self) -> int:
        if (code := self.registers.bits("ACC_FORMAT", 0, 2)) > 1:
            raise unknown(f"has sums in the format {code}")
        return self.WIDE_SUM_BITS if code else 32

    def bounds(self, is_signed: bool) -> tuple[int, int]:
        low, high = (self.registers.integer(f"ACTIVATION_{x}", is_signed) for x in ("MIN", "MAX"))
        if low > high:
            raise unknown(f"clamps from {low} to {high}")
        return low, high

    @abstractmethod
    def summing(self, step: Step) -> Step:
        """Complete any step that is not elementwise."""

    @abstractmethod
    def elementwise(self, step: Step) -> Step: ...

    @abstractmethod
    def output(self, size: Size) -> Output | None: ...

    @abstractmethod
    def output_scale(self, only_rounding: bool = False) -> Scale: ...

    @abstractmethod
    def channel_scales(self) -> ChannelScales: ...

    @abstractmethod
    def slab(self, x: Operand) -> int: ...

    @abstractmethod
    def weights(self, kernel: Kernel) -> Weights: ...
