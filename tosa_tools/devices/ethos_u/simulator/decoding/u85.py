"""Turns the registers of an Ethos-U85 into a step."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any, ClassVar

import numpy as np

from tosa_tools.devices.ethos_u.simulator.commands import (
    NO_WINDOWS,
    ChannelScales,
    Operand,
    Output,
    Rounding,
    Sampling,
    Scale,
    Step,
    Table,
    Weights,
)
from tosa_tools.devices.ethos_u.simulator.decoding.operands import (
    broadcast,
    dtype_of,
    is_stored,
    place_of,
    read_operand,
    read_streams,
)
from tosa_tools.devices.ethos_u.simulator.decoding.steps import UNARY, StepReader
from tosa_tools.devices.ethos_u.simulator.decoding.u55 import ELEMENTWISE_MODES
from tosa_tools.devices.ethos_u.simulator.layout import TABLES, FeatureMap, Size
from tosa_tools.devices.ethos_u.simulator.registers import Action, signed
from tosa_tools.devices.ethos_u.simulator.traps import unknown
from tosa_tools.devices.ethos_u.simulator.weights.order import Kernel, Traversal, U85Order

_POOLS = ("MAX", "AVERAGE", "REDUCE_SUM", "SUM", "NONE", "MIN", "ARGMAX_X", "ARGMAX_Y")
_ELEMENTWISE = dict(enumerate((*ELEMENTWISE_MODES, "LSR", "DIV")))
_ELEMENTWISE |= dict(enumerate(("CMP_EQ", "CMP_NE", "CMP_GE", "CMP_GT"), 16))
_ELEMENTWISE |= dict(enumerate(("AND", "OR", "XOR", "NOT"), 33)) | {42: "AND_NOT"}
_WITH_PLAIN_OPERANDS = ("MUL", "DIV", "SHR", "SHL", "LSR")
_ROUNDINGS = dict(enumerate(Rounding))
_STORED_AXES = {0: (0, 1, 2), 1: (1, 0, 2), 2: (0, 2, 1), 3: (1, 2, 0), 6: (2, 0, 1), 7: (2, 1, 0)}
# The type of the index, the type of the result and the bytes of each kind of table.
_TABLES = {1: ("u1", "u1", 256), 4: ("i1", "i1", 256), 5: ("i1", "i2", 512)}
_TABLES |= {7: ("i1", "i4", 1024), 8: ("i2", "i2", 2048), 9: ("i2", "i4", 2048)}
_STREAMS = {128: 1, 256: 1, 512: 2, 1024: 4, 2048: 4}
# By the MACs: the code of the one microblock that is 16 channels deep, and the depth of the others.
_MICROBLOCKS = {128: (0, 8), 256: (1, 8), 512: (None, 16), 1024: (4, 32), 2048: (5, 64)}
_KEPT, _FROM_IFM2 = 1, 2  # Where the sums start.


class U85Reader(StepReader):
    MODES: ClassVar[Mapping[Action, Mapping[int, str]]] = {
        Action.CONV: {0: "", 1: "by IFM2"},
        Action.DEPTHWISE: {0: ""},
        Action.POOL: dict(enumerate(_POOLS)),
        Action.ELEMENTWISE: _ELEMENTWISE,
        Action.RESIZE: {0: "BILINEAR", 2: "NEAREST"},
    }
    POOLS_OF_INT32 = ("REDUCE_SUM", "MAX", "MIN")
    WIDE_SUM_BITS = 48

    def summing(self, step: Step) -> Step:
        step = replace(self._with_first_sums(step), sum_bits=self.sum_bits)
        if step.action is Action.RESIZE:
            step = self._resizing(step)
        elif step.mode != "NONE":
            step = self.windowed(step)
        if step.action in (Action.CONV, Action.DEPTHWISE):
            step = self._with_ifm2_as_weights(step) if step.mode else self.weighted(step)
        return self.scaled(step) if step.output else step

    def _with_first_sums(self, step: Step) -> Step:
        start = self.registers.bits("ACC_FORMAT", 4, 2)
        if start == _KEPT:
            return replace(step, first_sums="kept")
        if start == _FROM_IFM2:
            return replace(step, first_sums=read_operand(self.registers, "IFM2", step.size))
        if start or step.mode == "NONE":
            raise unknown(f"takes its first sums from the source {start}")
        return step

    def _with_ifm2_as_weights(self, step: Step) -> Step:
        if step.windows != NO_WINDOWS:
            raise unknown("has a window")
        (x,) = step.operands
        weights = read_operand(self.registers, "IFM2", (1, step.size[2], x.size[2]))
        if weights.dtype.itemsize > 2:
            raise unknown(f"has weights of {weights.dtype.name}")
        return replace(step, operands=(x, weights))

    def _resizing(self, step: Step) -> Step:
        registers, sampling = self.registers, []
        for name in ("RESIZE_Y", "RESIZE_X"):
            numerator = registers.bits(f"{name}_NUMERATOR", 0, 11) + 1
            whole, rest = (
                registers.bits(f"{name}_STEP", 0, 4),
                registers.bits(f"{name}_STEP", 16, 11),
            )
            offset = signed(registers[f"{name}_OFFSET"], 12)
            sampling.append(Sampling(numerator, whole * numerator + rest, offset))
        size = registers.size("KERNEL_HEIGHT"), registers.size("KERNEL_WIDTH"), step.size[2]
        x = read_operand(registers, "IFM", size)
        if x.dtype.itemsize > 2:
            raise unknown(f"has an input of {x.dtype.name}")
        return replace(step, operands=(x,), sampling=tuple(sampling))

    def elementwise(self, step: Step) -> Step:
        if step.output is None:
            raise unknown("has no output")
        owners = ("IFM",) if step.mode in UNARY else ("IFM", "IFM2")
        operands, scale = [self._operand(step, owner) for owner in owners], self.output_scale()
        if step.mode == "LRELU":  # The second operand is what a negative element gives.
            operands.append(replace(operands[0], scale=self._operand_scale("IFM2")))
        if step.mode == "MUL" and any(x.dtype.itemsize == 4 for x in operands):
            scale = replace(scale, multiplier=1)
        return replace(step, operands=tuple(operands), scale=scale)

    def _operand(self, step: Step, owner: str) -> Operand:
        registers = self.registers
        scalar = None if is_stored(registers, owner) else registers.payload("OP_SCALAR")
        scale = None if step.mode in _WITH_PLAIN_OPERANDS else self._operand_scale(owner)
        x = read_operand(registers, owner, broadcast(registers, owner, step.size), scale, scalar)
        if x.dtype.itemsize > 4:
            raise unknown(f"has an input of {x.dtype.name}")
        return x

    def _scale(self, name: str, rounding_bits: int) -> Scale:
        bits = self.registers.bits
        if (code := bits(name, 13, rounding_bits)) not in _ROUNDINGS or bits(name, 6, 5) > 30:
            raise unknown(f"has the rounding {code}, with {bits(name, 6, 5)} spare bits")
        return Scale(bits(name, 16, 31), bits(name, 0, 6), _ROUNDINGS[code], bits(name, 6, 5))

    def _operand_scale(self, owner: str) -> Scale:
        return self._scale(f"{owner}_SCALE", rounding_bits=1)

    def output_scale(self, only_rounding: bool = False) -> Scale:
        scale = self._scale("OFM_SCALE", rounding_bits=3)
        return replace(scale, multiplier=1, shift=0) if only_rounding else scale

    def output(self, size: Size) -> Output | None:
        registers, dtype = self.registers, dtype_of(self.registers, "OFM")
        if registers.bits("ACC_FORMAT", 6) or not is_stored(registers, "OFM"):
            return None
        if (axes := _STORED_AXES.get(code := registers.bits("OFM_PRECISION", 11, 3))) is None:
            raise unknown(f"has the transpose {code}")
        reverse = registers.bits("OFM_PRECISION", 9, 2)
        if reverse and code:
            raise unknown("both reverses and transposes")
        table = self._table(dtype)
        clamped = table.index_dtype if table else dtype
        is_signed, is_narrow = clamped.kind == "i", clamped.itemsize < 4
        bounds = None
        if not registers.bits("ACTIVATION", 12):
            (low, high), limits = self.bounds(is_signed), np.iinfo(clamped)
            bounds = max(low, limits.min), min(high, limits.max)
        return Output(
            place_of(registers, "OFM", (size[axes[0]], size[axes[1]], size[axes[2]])),
            dtype,
            registers.integer("OFM_ZERO_POINT", is_signed) if is_narrow else 0,
            bounds,
            table,
            reverse - 1 if reverse else None,
            axes,
        )

    def _table(self, dtype: np.dtype[Any]) -> Table | None:
        if not (function := self.registers.bits("ACTIVATION", 0, 5)):
            return None
        if function not in _TABLES:
            raise unknown(f"has the built-in activation {function}")
        index, result, length = _TABLES[function]
        if np.dtype(result).itemsize != dtype.itemsize:
            raise unknown(f"has a table of {np.dtype(result).name} for a result of {dtype.name}")
        address = length * self.registers.bits("ACTIVATION", 5, 3)
        return Table(FeatureMap.of_bytes(TABLES, address, length), np.dtype(index))

    def channel_scales(self) -> ChannelScales:
        widths = (4, 4) if self.sum_bits == 32 else (6, 2)
        return ChannelScales(read_streams(self.registers, "SCALE", 1), *widths)

    @property
    def _is_sparse(self) -> bool:
        return bool(self.registers.get("WEIGHT_FORMAT", 0) & 0x10)  # No pool sets the register.

    @property
    def _group(self) -> int:
        shallow, depth = _MICROBLOCKS[self.registers.configuration.macs]
        return 16 if self.registers.bits("ACC_FORMAT", 8, 3) == shallow else depth

    def slab(self, x: Operand) -> int:
        if self.traversal is Traversal.PART_KERNEL:
            return 16
        if self._is_sparse:
            return 128 if x.dtype.itemsize == 1 else 64
        return 32 if self._group == 16 and self.registers.configuration.macs <= 256 else 64

    def weights(self, kernel: Kernel) -> Weights:
        macs, is_fast = self.registers.configuration.macs, self.registers.bits("WEIGHT_FORMAT", 0)
        if kernel.traversal is Traversal.DEPTHWISE and (is_fast or self._is_sparse):
            raise unknown("has fast or sparse weights")
        order = U85Order(kernel, self._group, _STREAMS[macs], macs, self._is_sparse)
        streams = read_streams(self.registers, "WEIGHT", 1 if is_fast else order.streams)
        return Weights(order, streams, bool(is_fast))
