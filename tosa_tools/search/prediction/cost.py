"""Estimates what each float operator will cost on the device, at given precisions."""

from dataclasses import dataclass
from math import inf, prod

from tosa_tools.devices.ethos_u.costs import costs_of
from tosa_tools.devices.ethos_u.target import npu_of
from tosa_tools.devices.target import Target
from tosa_tools.ir.graph import Graph, Operator, Value
from tosa_tools.quantizer.analysis.filters import has_constant_weights, is_dense, terms_of
from tosa_tools.quantizer.analysis.functions import find_functions
from tosa_tools.quantizer.planning.groups import defers_rounding, is_run_time_float, suits_a_table
from tosa_tools.quantizer.planning.precision import Precision, Precisions
from tosa_tools.quantizer.weights.size import stored_bytes
from tosa_tools.rewrites.streaming.timelines import Plan
from tosa_tools.spec.declaration import Trait
from tosa_tools.spec.types import DType

_CYCLES_PER_PEAK_BYTE = 0.3  # For a buffer that is larger than any tensor, and so sets the SRAM.
_FEW_PIXELS = 8


@dataclass(frozen=True)
class Prices:
    """Holds the cycles that a byte is worth. By default they only decide between close choices."""

    flash: float = 0.01
    sram: float = 0.005
    large_tensor: float = inf  # Each byte of a tensor beyond so many costs `large_sram` more.
    large_sram: float = 0


def _bits_in_sums(precision: Precision) -> int:
    return 32 if precision.is_wide else precision.dtype.bits


class CostModel:
    def __init__(self, graph: Graph, target: Target, prices: Prices | None = None) -> None:
        block, self._prices = graph.main, prices or Prices()
        self._target, self._costs = target, costs_of(npu_of(target))
        self._shares = Plan(graph).shares() if graph.record and graph.record.streams else {}
        self._functions, self._users = find_functions(block.operators), block.users()
        self._largest_tensor = max((v.size for v in self._users if v.data is None), default=0)
        self._sizes: dict[tuple[Value, float], float] = {}

    def operands(self, operator: Operator) -> list[Value]:
        """Return the values whose precision its cost depends on."""
        function = self._functions.get(operator.output)
        return [*operator.inputs, *operator.outputs, *([function.argument] if function else [])]

    def total(self, operator: Operator, precisions: Precisions) -> float:
        """Return its cycles, and a little for the memory that it takes."""
        result = operator.output
        size, prices = self._size(result) * _bits_in_sums(precisions[result]) / 8, self._prices
        memory = size * prices.sram + max(size - prices.large_tensor, 0) * prices.large_sram
        if has_constant_weights(operator):
            memory += self._memory_for_weights(operator, precisions)
        elif operator.kind == "GATHER" and (table := operator.inputs[0]).data is not None:
            memory += table.size * precisions[result].dtype.bits / 8 * prices.flash
        return self.cycles(operator, precisions) + memory

    def _size(self, value: Value) -> int:
        """Count the elements that one run computes, which in a stream are only the new frames."""
        return round(value.size * self._shares.get(value, 1))

    def _memory_for_weights(self, operator: Operator, precisions: Precisions) -> float:
        stored, inputs = self._weight_bytes(operator, precisions), operator.inputs[0].shape[-1]
        pixels = self._size(operator.output) // (outputs := operator.output.shape[-1])
        buffered = 0.0
        if is_dense(operator) and pixels <= _FEW_PIXELS:  # With more, it is buffered at any size.
            cycles = self._costs.convolution(pixels, 1, inputs, outputs, 8, stored)
            buffered = self._costs.buffered_bytes(cycles, stored)
        above_peak = max(buffered - self._largest_tensor, 0)
        return stored * self._prices.flash + above_peak * _CYCLES_PER_PEAK_BYTE

    def cycles(self, operator: Operator, precisions: Precisions) -> float:
        result, sources = operator.output, list(filter(is_run_time_float, operator.inputs))
        if not sources or operator.kind in ("RESHAPE", "SLICE", "CONCAT", "PAD", "QUANTIZE"):
            return 0
        if operator.has(Trait.CONVOLUTION) or operator.kind == "MATMUL":
            return self._product(operator, precisions)
        if operator.kind in ("AVG_POOL2D", "MAX_POOL2D"):
            is_exact_sum = operator.kind == "AVG_POOL2D" and not precisions[result].is_8_bit
            bits = 24 if is_exact_sum else precisions[sources[0]].narrow_type.bits
            return self._costs.pool(self._size(result), prod(operator.attributes["kernel"]), bits)
        if (cycles := self._look_up(result, precisions)) is not None:
            return cycles
        if defers_rounding(operator):
            return 0
        size = max(self._size(value) for value in (*sources, result))
        if operator.kind not in ("ADD", "SUB", "MUL"):
            is_copy = operator.has(Trait.MOVEMENT) or operator.kind in ("RESIZE", "REDUCE_MAX")
            bits = _bits_in_sums(precisions[sources[0]])
            return self._costs.elementwise(size, bits) * (2 if is_copy or bits == 32 else 4)
        return self._arithmetic(sources, result, precisions)

    def _arithmetic(self, sources: list[Value], result: Value, precisions: Precisions) -> float:
        """Narrow operands take one fused operation. A wide one makes each RESCALE another."""
        widths = {value: _bits_in_sums(precisions[value]) for value in (*sources, result)}
        widest = max(widths[value] for value in sources)
        converted = [value for value in sources if widths[value] != widest]
        if widest == 32 or widths[result] == 32:
            widest, converted = 32, [value for value, bits in widths.items() if bits < 32]
        return sum(
            self._costs.elementwise(self._size(value), widest) for value in (result, *converted)
        )

    def _look_up(self, result: Value, precisions: Precisions) -> float | None:
        """Return the cycles of a TABLE, which its last operator pays, or None for arithmetic."""
        if (function := self._functions.get(result)) is None:
            return None
        readers = self._users.get(result)
        if readers and all(reader.output in self._functions for reader in readers):
            return 0
        given, wanted = precisions[function.argument], precisions[result]
        if not suits_a_table(function):
            return None
        if given.is_8_bit and wanted.dtype is DType.INT8 and not wanted.is_wide:
            return self._costs.elementwise(self._size(result), 8) / 2  # It is often fused.
        steps = {DType.INT8: 2, DType.INT16: 2, DType.INT32: 12}[wanted.dtype]
        return self._costs.elementwise(self._size(result), 16) * steps

    def _product(self, operator: Operator, precisions: Precisions) -> float:
        (source, weights), result = operator.inputs[:2], operator.output
        bits, outputs = precisions[source].dtype.bits, result.shape[-1]
        inputs = 0 if operator.kind == "DEPTHWISE_CONV2D" else source.shape[-1]
        taps, pixels = terms_of(operator) // (inputs or 1), self._size(result) // outputs
        if operator.kind == "TRANSPOSE_CONV2D":
            pixels = self._size(source) // inputs
        if has_constant_weights(operator):
            sets = 2 if precisions.weight_bits.get(weights, 8) > 8 else 1
            parts, stored = (
                sets * max(bits // 16, 1),
                self._weight_bytes(operator, precisions) / sets,
            )
        else:
            bits, stored = max(bits, precisions[weights].dtype.bits), 0
            limbs = max(bits // (16 if self._target.takes(operator.kind, DType.INT16) else 8), 1)
            parts, bits = limbs * (limbs + 1) // 2, bits // limbs
        cycles = parts * self._costs.convolution(
            pixels, taps, inputs, outputs, min(bits, 16), stored
        )
        if npu_of(self._target) and stored and parts == 1 and is_dense(operator):
            cycles = min(cycles, self._costs.on_stacked_limbs(pixels, inputs, outputs, stored))
        if parts > 1:
            cycles += (parts + 1) * self._costs.elementwise(self._size(result), 32)
        if precisions[source].dtype is DType.INT32:  # It is split into limbs.
            cycles += 4 * self._costs.elementwise(self._size(source), 32)
        elif precisions[source].is_wide and not source.made_by("AVG_POOL2D"):
            cycles += self._costs.elementwise(self._size(source), 16)
        return cycles

    def _weight_bytes(self, operator: Operator, precisions: Precisions) -> float:
        key = operator.inputs[1], precisions.weight_bits.get(operator.inputs[1], 8)
        if key not in self._sizes:
            self._sizes[key] = stored_bytes(operator, key[1])
        return self._sizes[key]
