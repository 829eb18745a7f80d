"""Estimates an NPU's cycles for one operation, roughly as Vela does.

The figures are for Vela's `Shared_Sram` mode, with weights in flash or DRAM, on the smallest common
size of each NPU. They only need to rank choices, and a test holds their sum near Vela's.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from math import ceil, prod

from tosa_tools.devices.ethos_u.npus import U55, U65, U85, Npu
from tosa_tools.ir.graph import Graph
from tosa_tools.spec.declaration import Trait

LANES = 8  # Channels are processed in blocks of so many, whether or not a block is full.
_TAPS_AT_ONCE, _LARGEST_KERNEL = 4, 8  # A larger kernel is cut into pieces.
_LIMB_CYCLES = 2000  # To split a small tensor into limbs, and to add up their results.
_BUFFERED_FROM = 1.2  # A convolution's cycles, over those for reading its weights.
_BYTES_PER_CHANNEL = 10  # A bias and a scale.


@dataclass(frozen=True)
class Costs:
    macs: float  # For each cycle, on 8-bit data. 16-bit data takes twice as long.
    depthwise_macs: float
    weights: float  # Decoded in each cycle, which limits a layer with few pixels.
    weight_bytes: float  # Read in each cycle.
    element: Mapping[int, float]  # The cycles for one element of an elementwise operation, by bits.
    pooled: float  # The cycles for each 8-bit element of a pool's window.
    start: float = 50  # The cycles of even the smallest operation.

    def convolution(
        self, pixels: int, taps: int, inputs: int, outputs: int, bits: int, stored_bytes: float
    ) -> float:
        """Return a convolution's cycles. A depthwise one has no `inputs`."""
        weights = taps * _blocks(outputs) * (_blocks(inputs) if inputs else 1)
        macs = self.macs if inputs else self.depthwise_macs
        computing = max(pixels * weights / macs, weights / self.weights) * bits / 8
        reading = (stored_bytes + outputs * _BYTES_PER_CHANNEL) / self.weight_bytes
        return self.start + max(computing, reading)

    def on_stacked_limbs(
        self, pixels: int, inputs: int, outputs: int, stored_bytes: float
    ) -> float:
        """Return the cycles of a 1x1 convolution that reads 16 bits as two pixels of 8.

        With few pixels, the NPU waits for the weights, and it goes through them once for each byte.
        """
        around = _LIMB_CYCLES + 3 * self.elementwise(pixels * (inputs + outputs), 32)
        return around + self.convolution(2 * pixels, 1, inputs, outputs, 8, stored_bytes)

    def buffered_bytes(self, cycles: float, stored_bytes: float) -> float:
        """Return the SRAM that Vela spends on weights, if the NPU does not wait for them."""
        return stored_bytes / 2 if cycles > _BUFFERED_FROM * stored_bytes / self.weight_bytes else 0

    def elementwise(self, elements: int, bits: int) -> float:
        return self.start + elements * self.element[bits]

    def pool(self, elements: int, taps: int, bits: int) -> float:
        return self.start + elements * taps * self.pooled * bits / 8


def lane_cycles(pixels: int, taps: tuple[int, int], inputs: int, outputs: int) -> float:
    """Return a dense convolution's cycles on 128 MACs, counting those that stay idle.

    A step takes one tap of 32 input channels, or four of 8. No result takes under half a cycle.
    """
    rows, columns = (
        [min(n - at, _LARGEST_KERNEL) for at in range(0, n, _LARGEST_KERNEL)] for n in taps
    )
    by_taps = sum(ceil(a * b / _TAPS_AT_ONCE) for a in rows for b in columns) * ceil(inputs / LANES)
    steps = min(by_taps, prod(taps) * ceil(inputs / (_TAPS_AT_ONCE * LANES)))
    return pixels * _blocks(outputs) * max(steps / 4, 0.5) + prod(taps) * inputs * outputs / 4


def _blocks(channels: int) -> int:
    return ceil(channels / LANES) * LANES


_COSTS = {
    U55: Costs(100, 9, 6, 1.0, {8: 0.75, 16: 1.2, 32: 1.7}, 0.5),
    U65: Costs(190, 14, 6, 3.5, {8: 0.75, 16: 1.0, 32: 1.3}, 0.5),
    U85: Costs(170, 20, 4.8, 3.3, {8: 0.3, 16: 0.5, 32: 1.6}, 0.3),
}


def costs_of(npu: Npu | None) -> Costs:
    """Return an NPU's costs. Any other integer device is taken to be like the newest one."""
    return _COSTS[npu or U85]


def estimated_cycles(graph: Graph, npu: Npu | None) -> float:
    """Add up the convolutions and copies of a graph. The rest is taken to be fused, or small."""
    costs, total = costs_of(npu), 0.0
    for operator in graph.main.operators:
        y = operator.output if operator.outputs else None
        if y and operator.has(Trait.CONVOLUTION):
            (x, weights), outputs = operator.inputs[:2], y.shape[-1]
            inputs = 0 if operator.kind == "DEPTHWISE_CONV2D" else x.shape[-1]
            sizes = y.size // outputs, weights.size // outputs // (inputs or 1), inputs, outputs
            total += costs.convolution(*sizes, x.dtype.bits, weights.dtype.byte_size(weights.size))
        elif y and y.data is None and operator.kind not in ("RESCALE", "CLAMP", "RESHAPE"):
            total += costs.elementwise(y.size, 8)
    return total
