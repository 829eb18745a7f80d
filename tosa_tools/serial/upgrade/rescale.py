"""Upgrades RESCALE.

1.0 allows either the input or the output to be unsigned, and only if both have 8 or 16 bits. Other
cases get extra operators, which are exact.
"""

from typing import NamedTuple

from tosa_tools.ir.builder import filled
from tosa_tools.ir.graph import Value
from tosa_tools.serial.upgrade.products import image_shape
from tosa_tools.serial.upgrade.rewrite import Upgrade, UpgradeError, as_signed, checked_constant
from tosa_tools.spec.types import DType
from tosa_tools.support.diagnostics import Code

_NARROW = (DType.INT8, DType.INT16)
_UINT16_MAX = 0xFFFF


class _RescaleOperand(NamedTuple):
    value: Value
    zero_point: int = 0  # Its bits, read as a signed number.
    unsigned: bool = False

    @property
    def needs_32_bits(self) -> bool:
        """Return whether this unsigned operand must go through INT32.

        Flipping its top bit would give it a zero point, which signed INT16 may not have.
        """
        return self.value.dtype is DType.INT16 and self.zero_point == 0

    def flipped(self) -> "_RescaleOperand":
        """Return a signed operand whose values and zero point are lower by half the range."""
        value = Value(self.value.dtype, self.value.shape)
        return _RescaleOperand(value, self.zero_point ^ value.dtype.limits[0])


def rescale(op: Upgrade) -> None:
    op.expect(1, 3)
    source, result = _operand(op, "input", op.inputs[0]), _operand(op, "output", op.output)
    _check_pair(source, result)
    if (lifted := op.source.lifted.get(source.value)) is None:
        _rescale(op, source, result)
        return
    image = Value(op.output.dtype, image_shape(op.output))
    _rescale(op, source._replace(value=lifted), result._replace(value=image))
    op.reshape_into(image, op.output)


def _operand(op: Upgrade, role: str, value: Value) -> _RescaleOperand:
    name = f"{role}_zp"
    if not value.dtype.is_integer:
        raise UpgradeError(Code.DTYPE, f"{role} is {value.dtype}, but must hold integers", value)
    if not (op.table[f"{role}_unsigned"] or value in op.source.unsigned):
        return _RescaleOperand(value, op.table[name])
    if value.dtype not in _NARROW:
        message = f"an unsigned {value.dtype} {role} has no 1.0 form; only INT8 and INT16 have"
        raise UpgradeError(Code.NO_UPGRADE, message, value)
    point = as_signed(name, op.table[name], value.dtype)
    if value.dtype is DType.INT16 and point not in (0, value.dtype.limits[0]):
        message = f"{name} is {op.table[name]}, but must be 0 or 32768 for unsigned INT16"
        raise UpgradeError(Code.ZERO_POINT, message)
    return _RescaleOperand(value, point, True)


def _check_pair(source: _RescaleOperand, result: _RescaleOperand) -> None:
    for one, other in ((source, result), (result, source)):
        if one.unsigned and (one.value.dtype, other.value.dtype) == (DType.INT16, DType.INT32):
            message = "0.80 does not allow unsigned INT16 on one side and INT32 on the other"
            raise UpgradeError(Code.UNSIGNED, message, one.value)


def _rescale(op: Upgrade, source: _RescaleOperand, result: _RescaleOperand) -> None:
    if source.unsigned and (result.unsigned or result.value.dtype not in _NARROW):
        source = _made_signed(op, source)
    if not result.unsigned or source.value.dtype in _NARROW:
        _scale(op, source, result)
    elif result.needs_32_bits:
        _scale(op, source, wide := _RescaleOperand(Value(DType.INT32, result.value.shape)))
        clipped = _apply(op, "MINIMUM", _apply(op, "MAXIMUM", wide.value, 0), _UINT16_MAX)
        op.emit("CAST", [clipped], result.value)
    else:
        _scale(op, source, signed := result.flipped())
        _flip(op, signed.value, result.value)


def _made_signed(op: Upgrade, source: _RescaleOperand) -> _RescaleOperand:
    if source.needs_32_bits:
        return _RescaleOperand(
            _apply(op, "BITWISE_AND", op.cast(source.value, DType.INT32), _UINT16_MAX)
        )
    signed = source.flipped()
    _flip(op, source.value, signed.value)
    return signed


def _flip(op: Upgrade, value: Value, result: Value) -> None:
    op.emit("BITWISE_XOR", [value, filled(value.dtype.limits[0], value.dtype, value.rank)], result)


def _apply(op: Upgrade, kind: str, value: Value, number: int) -> Value:
    result = Value(value.dtype, value.shape)
    op.emit(kind, [value, filled(number, value.dtype, value.rank)], result)
    return result


def _scale(op: Upgrade, source: _RescaleOperand, result: _RescaleOperand) -> None:
    inputs = [
        source.value,
        op.setting("multiplier", 1, DType.INT32 if op.table["scale32"] else DType.INT16),
        op.setting("shift", 2, DType.INT8),
        checked_constant("input_zp", [source.zero_point], source.value.dtype),
        checked_constant("output_zp", [result.zero_point], result.value.dtype),
    ]
    op.emit(
        "RESCALE",
        inputs,
        result.value,
        rounding_mode="DOUBLE_ROUND" if op.table["double_round"] else "SINGLE_ROUND",
        input_unsigned=source.unsigned,
        output_unsigned=result.unsigned,
    )
