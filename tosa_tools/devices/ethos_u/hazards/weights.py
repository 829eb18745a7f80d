"""Finds the convolutions that would get another one's bias, or its weights' zero point.

Vela encodes the weights together with the bias and the scales, and keeps the result in a cache.
It looks that up by the stored weights, and then compares only the scales.
"""

from collections.abc import Hashable, Iterator
from typing import NamedTuple

import numpy as np

from tosa_tools.devices.ethos_u.fusion import Fusion, Operation
from tosa_tools.devices.ethos_u.hazards.hazard import Hazard, Remedy
from tosa_tools.devices.ethos_u.hazards.padding import has_run_time_weights
from tosa_tools.devices.ethos_u.scaling import UNIT, Scale, reduced
from tosa_tools.ir.finalize import ConstantPool
from tosa_tools.ir.graph import Operator, Value
from tosa_tools.spec.declaration import Trait

_CACHED = ("CONV2D", "DEPTHWISE_CONV2D", "CONV3D")  # Vela copies a transposed one's weights.


class _Entry(NamedTuple):
    zero_point: int
    bias: bytes
    scales: frozenset[Hashable]  # Each that Vela may end up fusing into the convolution.

    def is_mistaken_for(self, other: "_Entry") -> bool:
        is_found = not self.scales.isdisjoint(other.scales)
        return self.zero_point != other.zero_point or (is_found and self.bias != other.bias)


def shared_weight_hazards(fusion: Fusion) -> Iterator[Hazard]:
    pool, users = ConstantPool(), dict[Value, list[Operation]]()
    for operation in fusion.operations.values():
        if operation.kind in _CACHED and not has_run_time_weights(operation.operator):
            users.setdefault(pool.first_like(operation.operator.inputs[1]), []).append(operation)
    for convolutions in users.values():
        if len(convolutions) > 1:
            yield from _conflicts(fusion, convolutions)


def _conflicts(fusion: Fusion, convolutions: list[Operation]) -> Iterator[Hazard]:
    """Sort convolutions with equal weights into groups that can share them. The first may stay."""
    reason = "gives this convolution the bias or zero point of another one with the same weights"
    groups: list[set[_Entry]] = []
    for convolution in convolutions:
        entry = _entry(fusion, convolution)
        fitting = (
            n for n, group in enumerate(groups) if not any(map(entry.is_mistaken_for, group))
        )
        if (number := next(fitting, len(groups))) == len(groups):
            groups.append(set())
        groups[number].add(entry)
        if number:
            yield Hazard(convolution.operator, reason, Remedy.VARY_WEIGHTS, variant=number)


def _entry(fusion: Fusion, convolution: Operation) -> _Entry:
    operator = convolution.operator
    bias = np.broadcast_to(operator.setting(2).astype(np.int64), operator.output.shape[-1:])
    scales = {_scales(rescale) for fused in convolution.after for rescale in fused.rescales()}
    if convolution.output.scale == UNIT:
        scales = {(UNIT,), *map(_scales, _later_rescales(fusion, convolution.output.value))}
    elif len(scales) > 1:
        scales.discard((UNIT,))
    return _Entry(int(operator.setting(4)[0]), bias.tobytes(), frozenset(scales))


def _scales(rescale: Operator) -> tuple[Scale, ...]:
    pairs = zip(rescale.setting(1).tolist(), rescale.setting(2).tolist(), strict=True)
    scales = tuple(reduced(*pair) for pair in pairs)
    return scales[:1] if len(set(scales)) == 1 else scales


def _later_rescales(fusion: Fusion, value: Value) -> Iterator[Operator]:
    """Yield the RESCALEs that Vela may fuse later, once it has removed the movement before them."""
    while (reader := fusion.sole_reader(value)) and reader[0].operator.has(Trait.MOVEMENT):
        value = reader[0].output.value
    if reader and reader[0].kind == "RESCALE":
        yield from reader[0].rescales()
