"""Provides the type rows and checks that several families of operators share."""

from tosa_tools.spec.declaration import Call
from tosa_tools.spec.types import DType, Shape, format_scalar
from tosa_tools.support.diagnostics import Code

EITHER = "PRO-INT|PRO-FP"
BOOLEAN = f"BOOL: {EITHER}"
FLOATS = ("FP16: PRO-FP", "BF16: EXT-BF16", "FP32: PRO-FP")
FP8 = ("FP8E4M3: EXT-FP8E4M3", "FP8E5M2: EXT-FP8E5M2")
INTEGERS = ("INT8: PRO-INT", "INT16: PRO-INT", "INT32: PRO-INT")
INT8_OR_INT16 = ("INT8: PRO-INT", "INT16: EXT-INT16")


def same_shape(call: Call) -> Shape:
    return call.inputs[0].shape


def checked_axis(call: Call) -> int | None:
    axis, rank = int(call.attributes["axis"]), len(call.inputs[0].shape)
    if 0 <= axis < rank:
        return axis
    call.fail(Code.ATTRIBUTE, f"axis is {axis}, but must be from 0 to {rank - 1}")
    return None


def check_zero_points(call: Call, **positions: int) -> None:
    for name, index in positions.items():
        tensor = call.inputs[index]
        if tensor.dtype is not DType.INT8 and tensor.data is not None and tensor.data[0] != 0:
            found = format_scalar(tensor.data[0])
            message = f"{name} is {found}, but must be 0 for {tensor.dtype}; only INT8 has one"
            call.fail(Code.ZERO_POINT, message, tensor)


def check_equal(call: Call, what: str, first: int, second: int, index: int) -> bool:
    """Check that two operands agree on a dimension. `index` is the second one's position."""
    if first != second:
        message = f"{what} must agree, but they are {first} and {second}"
        call.fail(Code.SHAPE, message, call.inputs[index])
    return first == second


def shape_values(call: Call, index: int, name: str, count: int) -> list[int] | None:
    """Check that a shape operand has `count` entries, and return them if they are known."""
    tensor = call.inputs[index]
    if tensor.shape != (count,):
        call.fail(Code.SHAPE, f"{name} has {tensor.shape[0]} entries, but needs {count}", tensor)
        return None
    return call.integers(index)
