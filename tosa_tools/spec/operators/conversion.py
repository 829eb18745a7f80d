"""Declares CAST and RESCALE."""

from tosa_tools.spec.declaration import (
    BY_RULE,
    Call,
    Operand,
    OperatorSpec,
    Trait,
    scalar,
    type_rows,
)
from tosa_tools.spec.operators.common import same_shape
from tosa_tools.spec.profiles import need
from tosa_tools.spec.types import DType, Shape
from tosa_tools.support.diagnostics import Code

_ROUNDING_NEEDS = {
    "DOUBLE_ROUND": need("EXT-DOUBLEROUND"),
    "INEXACT_ROUND": need("EXT-INEXACTROUND"),
}


def _check_signedness(call: Call) -> None:
    source, result = call.inputs[0].dtype, call.inputs[4].dtype
    flags = [flag for flag in ("input_unsigned", "output_unsigned") if call.attributes[flag]]
    if len(flags) == 2:
        call.fail(Code.UNSIGNED, "input_unsigned and output_unsigned cannot both be set")
    for flag in flags:
        if {source, result} & {DType.INT32, DType.INT48}:
            message = f"{flag} is set for {source} to {result}, but both must be INT8 or INT16"
            call.fail(Code.UNSIGNED, message)


def _check_zero_point(call: Call, role: str, index: int) -> None:
    tensor, values = call.inputs[index], call.integers(index)
    if tensor.dtype is DType.INT8 or not tensor.dtype.is_integer or not values or not values[0]:
        return
    if tensor.dtype is not DType.INT16 or not call.attributes[f"{role}_unsigned"]:
        message = f"{role}_zp is {values[0]}, but must be 0 for signed {tensor.dtype}"
        call.fail(Code.ZERO_POINT, message, tensor)
    elif values[0] != -32768:
        message = f"{role}_zp is {values[0] % 65536}, but must be 0 or 32768 for unsigned INT16"
        call.fail(Code.ZERO_POINT, message, tensor)


def _check_factors(call: Call) -> None:
    source, multiplier, shift = call.inputs[:3]
    wanted = DType.INT32 if call.attributes["scale32"] else DType.INT16
    if multiplier.dtype is not wanted:
        message = f"multiplier is {multiplier.dtype}, but this value of scale32 needs {wanted}"
        call.fail(Code.DTYPE, message, multiplier)
    if call.attributes["per_channel"] and not source.shape:
        call.fail(Code.RANK, "per_channel needs an input of rank 1 or more", source)
        return
    count = source.shape[-1] if call.attributes["per_channel"] else 1
    for name, tensor, lowest, highest in (
        ("multiplier", multiplier, 0, wanted.limits[1]),
        ("shift", shift, 2, 62),
    ):
        if tensor.shape != (count,):
            message = f"{name} has {tensor.shape[0]} entries, but needs {count}"
            call.fail(Code.SHAPE, message, tensor)
        elif tensor.data is not None and tensor.dtype.is_integer:
            for found in {int(tensor.data.min()), int(tensor.data.max())}:
                if not lowest <= found <= highest:
                    message = f"a {name} is {found}, but must be from {lowest} to {highest}"
                    call.fail(Code.UNPREDICTABLE, message, tensor)


def _rescale(call: Call) -> Shape:
    _check_signedness(call)
    _check_zero_point(call, "input", 3)
    _check_zero_point(call, "output", 4)
    _check_factors(call)
    scale32, rounding = call.attributes["scale32"], call.attributes["rounding_mode"]
    if scale32 and call.inputs[0].dtype is DType.INT48:
        call.fail(Code.ATTRIBUTE, "scale32 must be false for an INT48 input")
    if not scale32 and rounding == "DOUBLE_ROUND":
        call.fail(Code.ATTRIBUTE, "DOUBLE_ROUND needs scale32")
    if rounding in _ROUNDING_NEEDS:
        call.needs.append(_ROUNDING_NEEDS[rounding])
    return same_shape(call)


def _pairs(sources: str, results: str, needed: str) -> list[str]:
    return [f"{a} {b}: {needed}" for a in sources.split() for b in results.split() if a != b]


def _both_ways(some: str, others: str, needed: str) -> list[str]:
    return _pairs(some, others, needed) + _pairs(others, some, needed)


_INTEGERS = "INT8 INT16 INT32"

DECLARED = (
    OperatorSpec(
        "CAST",
        (Operand("input", "in"),),
        (Operand("output", "out"),),
        type_rows(
            "in out",
            *_pairs(f"BOOL {_INTEGERS}", f"BOOL {_INTEGERS}", "PRO-INT"),
            *_both_ways(_INTEGERS, "FP16 FP32", "PRO-FP"),
            *_both_ways("FP16", "FP32", "PRO-FP"),
            *_both_ways("BF16", f"{_INTEGERS} FP32", "EXT-BF16"),
            *_both_ways("FP8E4M3", "FP16 FP32", "EXT-FP8E4M3"),
            *_both_ways("FP8E5M2", "FP16 FP32", "EXT-FP8E5M2"),
            *_both_ways("FP8E4M3", "BF16", "EXT-FP8E4M3&EXT-BF16"),
            *_both_ways("FP8E5M2", "BF16", "EXT-FP8E5M2&EXT-BF16"),
        ),
        same_shape,
        traits=Trait.ELEMENTWISE,
    ),
    OperatorSpec(
        "RESCALE",
        (
            Operand("input", "in"),
            Operand("multiplier", BY_RULE, 1, constant=True),
            Operand("shift", DType.INT8, 1, constant=True),
            scalar("input_zp", "in"),
            scalar("output_zp", "out"),
        ),
        (Operand("output", "out"),),
        type_rows(
            "in out",
            *(f"{a} {b}: PRO-INT" for a in _INTEGERS.split() for b in _INTEGERS.split()),
            *_pairs("INT48", _INTEGERS, "EXT-INT16"),
        ),
        _rescale,
        ("scale32", "rounding_mode", "per_channel", "input_unsigned", "output_unsigned"),
        Trait.ELEMENTWISE,
    ),
)
