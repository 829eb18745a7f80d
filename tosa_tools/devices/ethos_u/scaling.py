"""Says which scales, zero points and types each NPU can apply as part of an operator."""

from collections.abc import Sequence
from dataclasses import dataclass

from tosa_tools.devices.ethos_u.cheap_forms import ADD_INPUT_FACTORS
from tosa_tools.devices.ethos_u.npus import Npu
from tosa_tools.ir.bounds import Interval
from tosa_tools.ir.graph import Value
from tosa_tools.spec.types import DType

Scale = tuple[int, int]  # A multiplier and a right shift, with no common factor of two.
UNIT: Scale = (1, 0)
PER_CHANNEL: Scale = (0, -1)

SHIFTS = ("ARITHMETIC_RIGHT_SHIFT", "LOGICAL_LEFT_SHIFT", "LOGICAL_RIGHT_SHIFT")
BINARY = (
    *("ADD", "SUB", "MUL", "INTDIV", "MAXIMUM", "MINIMUM", "EQUAL", "GREATER", "GREATER_EQUAL"),
    *(f"{family}_{name}" for family in ("BITWISE", "LOGICAL") for name in ("AND", "OR", "XOR")),
    *SHIFTS,
)
ELEMENTWISE = (*BINARY, "ABS", "CLZ", "BITWISE_NOT", "LOGICAL_NOT")
_CONVOLUTIONS = ("CONV2D", "DEPTHWISE_CONV2D")
_POOLS = ("MAX_POOL2D", "AVG_POOL2D")
# Vela lowers these to other operators, and assumes that those can do whatever has no scale.
_LOWERED = ("CAST", "NEGATE", "CONV3D", "TRANSPOSE_CONV2D")
_LOWERED_ON_U55 = (*_LOWERED, "REDUCE_MIN", "ARGMAX", "RESIZE")


def reduced(multiplier: int, shift: int) -> Scale:
    while multiplier > 1 and multiplier % 2 == 0 and shift:
        multiplier, shift = multiplier // 2, shift - 1
    return multiplier, shift


@dataclass(frozen=True)
class Scaling:
    """Describes how an NPU operation reads one input, or writes its output."""

    value: Value
    scale: Scale = UNIT
    zero_point: int = 0
    unsigned: bool = False

    @property
    def bits(self) -> int:
        return self.value.dtype.bits

    @property
    def limits(self) -> Interval:
        return Interval.of_type(self.value.dtype, self.unsigned)

    @property
    def is_plain(self) -> bool:
        return self.scale == UNIT and not self.zero_point

    @property
    def is_uint16(self) -> bool:
        return self.unsigned and self.bits == 16


def has_fixed_factor(inputs: Sequence[Scaling]) -> bool:
    """Return whether the larger of two different scales is the one that the U55 has built in."""
    smaller, larger = sorted((x.scale for x in inputs), key=lambda scale: scale[0] / 2 ** scale[1])
    return inputs[0].bits <= 16 and smaller != larger == (
        ADD_INPUT_FACTORS[inputs[0].value.dtype],
        0,
    )


def can_apply(npu: Npu, kind: str, inputs: Sequence[Scaling], output: Scaling) -> bool:
    """Return whether Vela lets an operator of this kind read and write in these ways.

    `inputs` has both operands of a binary elementwise operator, and otherwise the one in question.
    """
    x, is_unscaled = inputs[0], all(each.scale == UNIT for each in inputs)
    if any(each.scale == PER_CHANNEL or each.limits != x.limits for each in inputs):
        return False
    if kind == "RESCALE":
        return is_unscaled
    if kind == "TABLE":
        are_int16 = x.limits == output.limits == Interval.of_type(DType.INT16)
        return is_unscaled and are_int16 and output.scale == (1, 7)
    if kind in (_LOWERED if npu.is_u85 else _LOWERED_ON_U55):
        return is_unscaled and output.scale == UNIT
    if kind in ELEMENTWISE:
        rule = _u85_elementwise if npu.is_u85 else _u55_elementwise
        return output.scale != PER_CHANNEL and rule(kind, inputs, output, is_unscaled)
    return is_unscaled and (_u85_windowed if npu.is_u85 else _u55_windowed)(kind, x, output)


def _u55_elementwise(
    kind: str, inputs: Sequence[Scaling], output: Scaling, is_unscaled: bool
) -> bool:
    x = inputs[0]
    if x.is_uint16 or output.is_uint16 or x.bits > 32:
        return False
    if not is_unscaled:
        are_whole = all(each.scale[0] < 1 << 15 and not each.scale[1] for each in inputs)
        is_narrow_sum = kind in ("ADD", "SUB") and output.bits <= 16
        if not (is_narrow_sum and (are_whole or has_fixed_factor(inputs))):
            return False
    if kind in ("ADD", "SUB", "MUL", "ABS"):
        return max(x.bits, output.bits) < 32 or output.scale[0] == 1
    if kind in ("CLZ", "LOGICAL_LEFT_SHIFT") and output.bits < 32:
        return False
    return output.scale == UNIT and (x.bits == 32 or kind in ("MAXIMUM", "MINIMUM"))


def _u85_elementwise(
    kind: str, inputs: Sequence[Scaling], output: Scaling, is_unscaled: bool
) -> bool:
    x = inputs[0]
    if not is_unscaled and (kind in ("MUL", "INTDIV") or x.bits > 16 or x.is_uint16):
        return False
    if kind == "MUL" and x.bits == 32:
        return output.scale[0] == 1
    return output.scale == UNIT or kind not in (*SHIFTS, "INTDIV")


def _u55_windowed(kind: str, x: Scaling, output: Scaling) -> bool:
    if kind == "MATMUL":
        return x.bits == 8 and output.scale != PER_CHANNEL
    if x.is_uint16 or output.is_uint16 or output.bits > 32:
        return False
    if kind in (*_POOLS, "REDUCE_MAX"):
        return output.scale == UNIT and x.limits == output.limits
    if kind == "REDUCE_SUM":
        return x.bits <= 32 and output.scale != PER_CHANNEL
    return kind in _CONVOLUTIONS and x.bits <= 16


def _u85_windowed(kind: str, x: Scaling, output: Scaling) -> bool:
    if x.is_uint16 or x.bits > (32 if kind.startswith("REDUCE") else 16):
        return False
    match kind:
        case "REDUCE_SUM":
            return output.scale != PER_CHANNEL
        case "RESIZE":
            return output.scale[0] == 1
        case "AVG_POOL2D":
            return output.scale == UNIT
        case "ARGMAX":
            return output.scale == UNIT and output.bits == 32
        case "REDUCE_MAX" | "REDUCE_MIN":
            return output.scale == UNIT and not output.is_uint16
    return kind in (*_CONVOLUTIONS, "MATMUL", "MAX_POOL2D")
