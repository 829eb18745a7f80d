"""Turns the registers of an Ethos-U55 or U65 into a step."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any, ClassVar

import numpy as np

from tosa_tools.devices.ethos_u.simulator.commands import (
    ChannelScales,
    Operand,
    Output,
    Rounding,
    Scale,
    Step,
    Table,
    Weights,
)
from tosa_tools.devices.ethos_u.simulator.decoding.operands import (
    broadcast,
    dtype_of,
    place_of,
    read_operand,
    read_streams,
)
from tosa_tools.devices.ethos_u.simulator.decoding.steps import UNARY, StepReader
from tosa_tools.devices.ethos_u.simulator.layout import TABLE_BYTES, TABLES, FeatureMap, Size
from tosa_tools.devices.ethos_u.simulator.registers import Action
from tosa_tools.devices.ethos_u.simulator.traps import unknown
from tosa_tools.devices.ethos_u.simulator.weights.order import Kernel, Traversal, U55Order

ELEMENTWISE_MODES = ("MUL", "ADD", "SUB", "MIN", "MAX", "LRELU", "ABS", "CLZ", "SHR", "SHL")
_ROUNDINGS = {0: Rounding.DOUBLE, 1: Rounding.TO_ZERO, 2: Rounding.NATURAL}
_CLAMP_TYPES: dict[int, np.dtype[Any]] = {2: np.dtype("u1"), 3: np.dtype("i1"), 5: np.dtype("i2")}
_TABLE_BYTES = {(1, 1): 256, (1, 4): 1024, (2, 2): 2048}  # By the bytes of an index and a result.
_FIRST_TABLE, _TABLE_SLOTS, _SLOT_BYTES = 16, 8, 256
_SMALL_SHRAM = 16 << 10  # It has no room to keep tables.
_LARGEST_PADDED_AVERAGE = 8
_ALL_TABLES = FeatureMap.of_bytes(TABLES, 0, TABLE_BYTES)


class U55Reader(StepReader):
    MODES: ClassVar[Mapping[Action, Mapping[int, str]]] = {
        Action.CONV: {0: ""},
        Action.DEPTHWISE: {0: ""},
        Action.POOL: {0: "MAX", 1: "AVERAGE", 2: "REDUCE_SUM"},
        Action.ELEMENTWISE: dict(enumerate(ELEMENTWISE_MODES)),
    }
    POOLS_OF_INT32 = ("REDUCE_SUM",)
    WIDE_SUM_BITS = 40

    def read(self, position: int, action: Action, parameter: int) -> Step:
        step = super().read(position, action, parameter)
        has_table = step.output and step.output.table
        if has_table or self.registers.configuration.shram_bytes > _SMALL_SHRAM:
            return step
        return replace(step, lost_tables=_ALL_TABLES)

    def summing(self, step: Step) -> Step:
        step = replace(self.windowed(step), sum_bits=self.sum_bits)
        if step.action is not Action.POOL:
            return self.scaled(self.weighted(step))
        if step.mode == "MAX":
            return step
        if step.mode == "REDUCE_SUM":
            return self.scaled(step)
        if not any(window.before or window.after for window in step.windows):
            return self.scaled(replace(step, mode="SUM"))  # Vela puts the division into the scale.
        if max(window.extent for window in step.windows) > _LARGEST_PADDED_AVERAGE:
            raise unknown(f"has padding and a side above {_LARGEST_PADDED_AVERAGE}")
        return step

    def elementwise(self, step: Step) -> Step:
        operands = [read_operand(self.registers, "IFM", step.size)]
        if step.mode not in UNARY:
            operands.insert(0 if self.registers.bits("IFM2_BROADCAST", 6) else 1, self._ifm2(step))
        if step.mode in ("ADD", "SUB"):
            scales = self._operand_scales(dtype_of(self.registers, "IFM"))
            operands = [replace(x, scale=scale) for x, scale in zip(operands, scales, strict=True)]
        step = replace(step, operands=tuple(operands))
        if step.mode in ("MIN", "MAX", "CLZ", "SHR", "SHL"):
            return replace(step, scale=self.output_scale(only_rounding=True))
        scale = self.output_scale()
        if dtype_of(self.registers, "IFM").itemsize == 4:
            scale = replace(scale, multiplier=1)
        elif scale.multiplier != 1 and step.output and step.output.bounds is None:
            raise unknown("scales a result of 32 bits")
        if step.mode == "LRELU":  # The second operand is what a negative element gives.
            return replace(step, operands=(operands[0], replace(operands[0], scale=scale)))
        return replace(step, scale=scale)

    def _ifm2(self, step: Step) -> Operand:
        registers = self.registers
        scalar = registers["IFM2_SCALAR"] if registers.bits("IFM2_BROADCAST", 7) else None
        return read_operand(
            registers, "IFM2", broadcast(registers, "IFM2", step.size), None, scalar
        )

    def _operand_scales(self, dtype: np.dtype[Any]) -> tuple[Scale, Scale]:
        registers, mode = self.registers, self.registers.bits("IFM_PRECISION", 8, 2)
        a, b = (Scale(registers.bits(name, 16, 16)) for name in ("OPA_SCALE", "OPB_SCALE"))
        if mode == 3 or (dtype.itemsize == 4 and (mode or a != Scale() or b != Scale())):
            raise unknown(f"scales operands of {dtype.name} in the mode {mode}")
        if mode == 0:
            return a, b
        spare_bits = 20 if dtype.itemsize == 1 else 15
        scaled = replace(self._scale("OPA_SCALE", "IFM_PRECISION"), double_shift=spare_bits)
        shifted = Scale(1 << spare_bits - 1)
        return (scaled, shifted) if mode == 1 else (shifted, scaled)

    def _rounding(self, precision: str) -> Rounding:
        if (code := self.registers.bits(precision, 14, 2)) not in _ROUNDINGS:
            raise unknown(f"has the rounding {code}")
        return _ROUNDINGS[code]

    def _scale(self, name: str, precision: str) -> Scale:
        registers = self.registers
        return Scale(registers.payload(name), registers.bits(name, 0, 6), self._rounding(precision))

    def output_scale(self, only_rounding: bool = False) -> Scale:
        if only_rounding:
            return Scale(rounding=self._rounding("OFM_PRECISION"))
        return self._scale("OFM_SCALE", "OFM_PRECISION")

    def output(self, size: Size) -> Output:
        registers, dtype = self.registers, dtype_of(self.registers, "OFM")
        code, function = registers.bits("ACTIVATION", 12, 3), registers.bits("ACTIVATION", 0, 5)
        if (clamped := _CLAMP_TYPES.get(code) if code else dtype) is None:
            raise unknown(f"has the clamp type {code}")
        place = place_of(registers, "OFM", size)
        table = self._table(function, clamped, dtype) if function else None
        if clamped.itemsize == 4:
            return Output(place, dtype, 0, None, None)
        (low, high), limits = self.bounds(clamped.kind == "i"), np.iinfo(clamped)
        if clamped.itemsize > dtype.itemsize:
            raise unknown(f"clamps a result of {dtype.name} as {clamped.name}")
        zero_point = registers.integer("OFM_ZERO_POINT", dtype.kind == "i")
        return Output(
            place, dtype, zero_point, (max(low, limits.min), min(high, limits.max)), table
        )

    def _table(self, function: int, index: np.dtype[Any], result: np.dtype[Any]) -> Table:
        if not 0 <= (slot := function - _FIRST_TABLE) < _TABLE_SLOTS:
            raise unknown(f"has the built-in activation {function}")
        if (length := _TABLE_BYTES.get((index.itemsize, result.itemsize))) is None:
            raise unknown(f"has a table from {index.name} to {result.name}")
        return Table(FeatureMap.of_bytes(TABLES, slot * _SLOT_BYTES, length), index)

    @property
    def _cores(self) -> int:
        return 1 + self.registers.get("PARALLEL_MODE", 0) % 2  # A U55 has no such register.

    def channel_scales(self) -> ChannelScales:
        return ChannelScales(read_streams(self.registers, "SCALE", self._cores), 5, 4)

    def slab(self, x: Operand) -> int:
        return 16 if x.dtype.itemsize == 2 or self.traversal is Traversal.PART_KERNEL else 32

    def weights(self, kernel: Kernel) -> Weights:
        group = 4 if self.registers.configuration.macs == 32 else 8
        streams = read_streams(self.registers, "WEIGHT", self._cores)
        return Weights(U55Order(kernel, group, len(streams)), streams)
