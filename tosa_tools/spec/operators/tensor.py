"""Declares MATMUL, the Fourier transforms and RESIZE."""

from tosa_tools.spec.declaration import (
    Call,
    Operand,
    OperatorSpec,
    scalar,
    shape_operand,
    type_rows,
)
from tosa_tools.spec.operators.common import check_equal, check_zero_points, shape_values
from tosa_tools.spec.types import Shape
from tosa_tools.support.diagnostics import Code

RESIZE_MAX_SIZE = 16383
RESIZE_MAX_NUMERATOR = 1 << 11


def _matmul(call: Call) -> Shape:
    # The pseudocode of 1.0.2 negates this test, against its own comment and Arm's tools.
    check_zero_points(call, A_zp=2, B_zp=3)
    left, right = call.inputs[0].shape, call.inputs[1].shape
    check_equal(call, "the batches of A and B", left[0], right[0], 1)
    check_equal(call, "the columns of A and the rows of B", left[2], right[1], 1)
    return left[0], left[1], right[2]


def _fft(call: Call) -> Shape:
    real = call.inputs[0]
    call.demand("kernel", max(real.shape[1:]), "height or width")
    if any(size & (size - 1) for size in real.shape[1:]):
        message = f"height and width are {list(real.shape[1:])}, but must be powers of two"
        call.fail(Code.SHAPE, message, real)
    if (imaginary := call.inputs[-1]).shape != real.shape:
        message = f"input_imag has shape {list(imaginary.shape)}, but input_real {list(real.shape)}"
        call.fail(Code.SHAPE, message, imaginary)
    return real.shape


def _real_fft(call: Call) -> Shape:
    batch, height, width = _fft(call)
    return batch, height, width // 2 + 1


def _resized(call: Call, axis: int, up: int, down: int, offset: int, border: int) -> int | None:
    name, size = "yx"[axis], call.inputs[0].shape[axis + 1]
    sound = True
    for what, value, lowest, highest, index in (
        (f"scale_{name}_n", up, 1, RESIZE_MAX_NUMERATOR, 1),
        (f"scale_{name}_d", down, 1, 16 * up - 1, 1),
        (f"offset_{name}", offset, -up, 16 * up - 1, 2),
        (f"border_{name}", border, -16 * up, up - 1, 3),
    ):
        if not lowest <= value <= highest:
            message = f"{what} is {value}, but must be from {lowest} to {highest}"
            call.fail(Code.OPERAND_VALUE, message, call.inputs[index])
            sound = False
            if up < 1:  # The other ranges derive from it.
                break
    if not sound:
        return None
    call.demand("scale", up // down, f"scale along {name}")
    span = (size - 1) * up - offset + border
    if span % down:
        message = f"along {name}, (size - 1) * {up} - offset + border is {span}"
        call.fail(Code.WINDOW, f"{message}, but must be a multiple of {down}")
        return None
    result = span // down + 1
    if max(size, result) > RESIZE_MAX_SIZE:
        message = (
            f"sizes along {name} are {size} and {result}; at most {RESIZE_MAX_SIZE} is allowed"
        )
        call.fail(Code.SHAPE, message, call.inputs[0])
    return result


def _resize(call: Call) -> Shape | None:
    scale = shape_values(call, 1, "scale", 4)
    offset = shape_values(call, 2, "offset", 2)
    border = shape_values(call, 3, "border", 2)
    if scale is None or offset is None or border is None:
        return None
    height, width = (
        _resized(call, axis, scale[2 * axis], scale[2 * axis + 1], offset[axis], border[axis])
        for axis in range(2)
    )
    source = call.inputs[0].shape
    return None if height is None or width is None else (source[0], height, width, source[3])


_SPECTRUM = (Operand("output_real", "t", 3), Operand("output_imag", "t", 3))

DECLARED = (
    OperatorSpec(
        "MATMUL",
        (Operand("A", "in", 3), Operand("B", "in", 3), scalar("A_zp", "in"), scalar("B_zp", "in")),
        (Operand("output", "out", 3),),
        type_rows(
            "in out",
            "INT8 INT32: PRO-INT",
            "INT16 INT48: EXT-INT16",
            "FP8E4M3 FP16: EXT-FP8E4M3",
            "FP8E5M2 FP16: EXT-FP8E5M2",
            "FP16 FP16: PRO-FP",
            "FP16 FP32: PRO-FP",
            "BF16 FP32: EXT-BF16",
            "FP32 FP32: PRO-FP",
        ),
        _matmul,
    ),
    OperatorSpec(
        "FFT2D",
        (Operand("input_real", "t", 3), Operand("input_imag", "t", 3)),
        _SPECTRUM,
        type_rows("t", "FP32: EXT-FFT"),
        _fft,
        ("inverse", "local_bound"),
    ),
    OperatorSpec(
        "RFFT2D",
        (Operand("input_real", "t", 3),),
        _SPECTRUM,
        type_rows("t", "FP32: EXT-FFT"),
        _real_fft,
        ("local_bound",),
    ),
    OperatorSpec(
        "RESIZE",
        (Operand("input", "in", 4), *map(shape_operand, ("scale", "offset", "border"))),
        (Operand("output", "out", 4),),
        type_rows(
            "in out mode",
            "INT8 INT32 BILINEAR: PRO-INT",
            "INT8 INT8 NEAREST: PRO-INT",
            "INT16 INT48 BILINEAR: EXT-INT16",
            "INT16 INT16 NEAREST: EXT-INT16",
            "FP16 FP16 BILINEAR: PRO-FP",
            "FP16 FP16 NEAREST: PRO-FP",
            "BF16 BF16 BILINEAR: EXT-BF16",
            "BF16 BF16 NEAREST: EXT-BF16",
            "FP32 FP32 BILINEAR: PRO-FP",
            "FP32 FP32 NEAREST: PRO-FP",
        ),
        _resize,
        ("mode",),
    ),
)
