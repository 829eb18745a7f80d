"""Upgrades the convolutions and FULLY_CONNECTED."""

from typing import Any

from tosa_tools.ir.graph import Value
from tosa_tools.serial.upgrade.rewrite import Upgrade, UpgradeError
from tosa_tools.spec.types import DType, Shape
from tosa_tools.support.diagnostics import Code

_POINTWISE = {"pad": (0, 0, 0, 0), "stride": (1, 1), "dilation": (1, 1)}


def convolution(op: Upgrade) -> None:
    op.expect(3)
    _convolve(op, op.kind, op.inputs[0], op.inputs[1], op.output)


def transposed_convolution(op: Upgrade) -> None:
    op.expect(3)
    stated, shape = op.table["output_shape"], op.output.shape
    agrees = len(stated) == len(shape) and all(
        one in (other, -1) for one, other in zip(stated, shape, strict=True)
    )
    if stated and not agrees:
        message = f"output_shape is {list(stated)}, but the output has shape {list(shape)}"
        raise UpgradeError(Code.OUTPUT_SHAPE, message, op.output)
    convolution(op)


def fully_connected(op: Upgrade) -> None:
    """Rewrite FULLY_CONNECTED as a 1x1 convolution, which has the same types and zero points."""
    op.expect(3)
    source, weight, _ = op.inputs
    if weight.dtype is DType.INT4 and weight.data is None:
        message = "has no 1.0 form with INT4 weights that are not constant: RESHAPE lacks INT4"
        raise UpgradeError(Code.NO_UPGRADE, message, weight)
    result = Value(op.output.dtype, image_shape(op.output))
    source, weight = (op.reshape(value, image_shape(value)) for value in (source, weight))
    _convolve(op, "CONV2D", source, weight, result, **_POINTWISE)
    if result.dtype is not DType.INT48:
        op.reshape_into(result, op.output)
    elif op.output in op.source.only_rescaled and op.output not in op.source.lifted:
        op.source.lifted[op.output] = result  # Each RESCALE reshapes its own result instead.
    else:
        message = "has no 1.0 form unless only RESCALE reads its result: RESHAPE lacks INT48"
        raise UpgradeError(Code.NO_UPGRADE, message, op.output)


def image_shape(matrix: Value) -> Shape:
    if matrix.rank != 2:
        raise UpgradeError(Code.RANK, f"has rank {matrix.rank}, but needs rank 2", matrix)
    return matrix.shape[0], 1, 1, matrix.shape[1]


def _convolve(
    op: Upgrade, kind: str, source: Value, weight: Value, result: Value, **attributes: Any
) -> None:
    narrow = source.dtype is weight.dtype and source.dtype in (DType.FP16, DType.BF16)
    if narrow and result.dtype is DType.FP32:  # 1.0 lacks these types; widening is exact.
        source, weight = op.cast(source, DType.FP32), op.cast(weight, DType.FP32)
    points = op.zero_point("input_zp", source), op.zero_point("weight_zp", weight)
    whole = DType.INT48 if result.dtype is DType.INT48 else DType.INT32
    acc_type = DType.FP32 if result.dtype.is_float else whole
    op.emit(kind, [source, weight, op.inputs[2], *points], result, acc_type=acc_type, **attributes)
