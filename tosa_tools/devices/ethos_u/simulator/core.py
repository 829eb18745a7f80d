"""Runs one step: it fetches the operands, computes, scales and stores."""

from dataclasses import replace
from typing import Any

import numpy as np

from tosa_tools.devices.ethos_u.simulator.arithmetic import elementwise, windows
from tosa_tools.devices.ethos_u.simulator.arithmetic.scaling import finished, require_bits, scaled
from tosa_tools.devices.ethos_u.simulator.commands import (
    Chain,
    Operand,
    Operation,
    Output,
    Step,
    Weights,
)
from tosa_tools.devices.ethos_u.simulator.layout import FeatureMap
from tosa_tools.devices.ethos_u.simulator.memory import Memory
from tosa_tools.devices.ethos_u.simulator.parameters import decode_kernel, decode_scales
from tosa_tools.devices.ethos_u.simulator.registers import Action
from tosa_tools.devices.ethos_u.simulator.traps import TrapError, naming, unknown
from tosa_tools.spec.types import Array

# How the result of a step joins the sums that it starts from.
_JOINS: dict[str, np.ufunc] = dict.fromkeys(("", "by IFM2", "SUM", "REDUCE_SUM"), np.add)
_JOINS |= {"MAX": np.maximum, "MIN": np.minimum}
_BYTES_PER_WEIGHT = 16  # While it is decoded.


class Core:
    def __init__(self, memory: Memory, memory_limit: int) -> None:
        self._memory, self._most_weights = memory, memory_limit // _BYTES_PER_WEIGHT
        self._chains: dict[Chain, Array] = {}
        self._sums: Array | None = None
        self.last_result: Array | None = None
        # What has been decoded, by the bytes and all else that it depends on.
        self._kernels: dict[tuple[object, ...], Array] = {}
        self._scales: dict[tuple[object, ...], tuple[Array, Array, Array]] = {}

    def reset(self) -> None:
        self._sums = self.last_result = None

    def run(self, operation: Operation) -> None:
        self._chains.clear()
        for step in operation.steps:
            with naming(step.name, step.position):
                if step.lost_tables:
                    self._memory.spoil(step.lost_tables)
                if step.action is Action.ELEMENTWISE:
                    self._sums = None
                    values = elementwise.compute(step, [*map(self._fetch, step.operands)])
                else:
                    values = self._sums = self._accumulated(step)
                self.last_result = self._store(step, step.output, values) if step.output else None

    def _fetch(self, operand: Operand, dtype: type[Any] = np.int64) -> Array:
        source = operand.source
        if isinstance(source, FeatureMap):
            values = self._memory.read(source, dtype)
        elif isinstance(source, int):
            values = np.full(operand.size, source, dtype)
        elif source in self._chains and self._chains[source].shape == operand.size:
            values = self._chains[source].astype(operand.dtype).astype(dtype)
        else:
            raise TrapError(f"reads the chain's buffer {source.number}, which lacks such a result")
        if operand.zero_point:
            values -= operand.zero_point
        return values

    def _accumulated(self, step: Step) -> Array:
        first = self._fetch(step.first_sums) if isinstance(step.first_sums, Operand) else None
        if step.first_sums == "kept":
            if self._sums is None or self._sums.shape != step.size:
                raise TrapError("goes on from sums that the operation before it did not leave")
            first = self._sums
        if first is None:
            sums = self._computed(step)
        elif step.mode == "NONE":
            sums = first
        elif step.mode in _JOINS:
            sums = _JOINS[step.mode](first, self._computed(step))
        else:
            raise unknown("goes on from other sums")
        if step.action is not Action.RESIZE and not step.mode.startswith("ARGMAX"):
            require_bits(sums, step.sum_bits, "a sum")
        return sums

    def _computed(self, step: Step) -> Array:
        x = step.operands[0]
        if step.action is Action.POOL:
            return windows.pool(step, self._fetch(x))
        if step.action is Action.RESIZE:
            return windows.resize(step, self._fetch(x))
        if step.weights:
            kernel = self._kernel(step, step.weights)
        else:
            kernel = self._fetch(step.operands[1], np.float64)[0].T
        convolve = windows.convolve if step.action is Action.CONV else windows.convolve_depthwise
        return convolve(step, self._fetch(x, kernel.dtype.type), kernel)

    def _kernel(self, step: Step, weights: Weights) -> Array:
        streams, (x,) = [*map(self._memory.read_bytes, weights.streams)], step.operands
        key = weights.order, weights.is_fast, x.dtype, x.zero_point, *streams
        if (kernel := self._kernels.get(key)) is None:
            kernel = decode_kernel(weights, streams, self._most_weights)
            self._most_weights -= kernel.size
            kernel = kernel.transpose(1, 2, 3, 0).astype(windows.exact_float(step, kernel), "C")
            self._kernels[key] = kernel
        return kernel

    def _store(self, step: Step, output: Output, values: Array) -> Array:
        scale = step.scale
        if scale and (scales := step.channel_scales):
            streams = [*map(self._memory.read_bytes, scales.streams)]
            key = scales.bias_bytes, step.size[2], *streams
            if key not in self._scales:
                self._scales[key] = decode_scales(scales, streams, step.size[2])
            bias, multiplier, shift = self._scales[key]
            values, scale = values + bias, replace(scale, multiplier=multiplier, shift=shift)
        values = scaled(values, scale) if scale else values
        if values.shape != step.size:
            values = np.broadcast_to(values, step.size)
        table = self._memory.read_bytes(output.table.place) if output.table else b""
        result = finished(values, output, table)
        if isinstance(output.destination, Chain):
            self._chains[output.destination] = result
        else:
            self._memory.write(output.destination, result)
        return result
