"""Declares the convolutions and pools."""

from collections.abc import Sequence

from tosa_tools.spec.declaration import Call, Operand, OperatorSpec, Rule, Trait, scalar, type_rows
from tosa_tools.spec.operators.common import (
    FLOATS,
    FP8,
    INT8_OR_INT16,
    check_equal,
    check_zero_points,
)
from tosa_tools.spec.types import Shape
from tosa_tools.support.diagnostics import Code


def _listed(
    call: Call, name: str, count: int, lowest: int | None, limit: str | None = None
) -> Sequence[int] | None:
    """Return a list attribute if it has `count` entries and none below `lowest`."""
    values: Sequence[int] = call.attributes[name]
    if len(values) != count:
        call.fail(Code.ATTRIBUTE, f"{name} has {len(values)} entries, but needs {count}")
        return None
    if lowest is not None and min(values) < lowest:
        call.fail(Code.ATTRIBUTE, f"{name} is {list(values)}, but each must be at least {lowest}")
        return None
    if limit:
        call.demand(limit, max(values), name)
    return values


def _slide(
    call: Call, spans: Sequence[int], stride: Sequence[int], pad: Sequence[int]
) -> Shape | None:
    """Return how many windows fit along each spatial axis. They must fill it exactly."""
    counts, source = [], call.inputs[0]
    for axis, (span, step) in enumerate(zip(spans, stride, strict=True)):
        padded = source.shape[axis + 1] + pad[2 * axis] + pad[2 * axis + 1]
        if padded < span or (padded - span) % step:
            message = (
                f"along axis {axis + 1}, windows of {span} at stride {step} "
                f"do not exactly fill the padded size of {padded}"
            )
            call.fail(Code.WINDOW, message, source)
        else:
            counts.append((padded - span) // step + 1)
    return tuple(counts) if len(counts) == len(spans) else None


def _pool(call: Call) -> Shape | None:
    kernel = _listed(call, "kernel", 2, 1, "kernel")
    stride = _listed(call, "stride", 2, 1, "stride")
    pad = _listed(call, "pad", 4, 0, "kernel")
    if kernel is None or stride is None or pad is None:
        return None
    if any(amount >= kernel[index // 2] for index, amount in enumerate(pad)):
        message = f"pad is {list(pad)}, but each must be smaller than the kernel {list(kernel)}"
        call.fail(Code.WINDOW, message)
    batch, _, _, channels = call.inputs[0].shape
    counts = _slide(call, kernel, stride, pad)
    return counts and (batch, *counts, channels)


def _average_pool(call: Call) -> Shape | None:
    check_zero_points(call, input_zp=1, output_zp=2)
    return _pool(call)


def _check_filter(call: Call, in_channels: int, out_channels: int) -> None:
    check_zero_points(call, input_zp=3, weight_zp=4)
    check_equal(call, "the channels of input and weight", call.inputs[0].shape[-1], in_channels, 1)
    bias = call.inputs[2]
    if bias.shape[0] not in (1, out_channels):
        message = f"bias has {bias.shape[0]} entries, but needs 1 or {out_channels}"
        call.fail(Code.SHAPE, message, bias)


def _convolve(call: Call, kernel: Shape, in_channels: int, out_channels: int) -> Shape | None:
    _check_filter(call, in_channels, out_channels)
    pad = _listed(call, "pad", 2 * len(kernel), 0, "kernel")
    stride = _listed(call, "stride", len(kernel), 1, "stride")
    dilation = _listed(call, "dilation", len(kernel), 1)
    if pad is None or stride is None or dilation is None:
        return None
    taps = list(zip(kernel, dilation, strict=True))
    call.demand("kernel", max(size * gap for size, gap in taps), "kernel times dilation")
    counts = _slide(call, [(size - 1) * gap + 1 for size, gap in taps], stride, pad)
    return counts and (call.inputs[0].shape[0], *counts, out_channels)


def _dense(call: Call) -> Shape | None:
    weight = call.inputs[1].shape
    return _convolve(call, weight[1:-1], weight[-1], weight[0])


def _depthwise(call: Call) -> Shape | None:
    weight = call.inputs[1].shape
    return _convolve(call, weight[:2], weight[2], weight[2] * weight[3])


def _transposed(call: Call) -> Shape | None:
    source = call.inputs[0].shape
    out_channels, *kernel, in_channels = call.inputs[1].shape
    _check_filter(call, in_channels, out_channels)
    call.demand("kernel", max(kernel), "kernel")
    pad = _listed(call, "out_pad", 4, None, "kernel")
    stride = _listed(call, "stride", 2, 1, "stride")
    if pad is None or stride is None:
        return None
    if any(amount <= -kernel[index // 2] for index, amount in enumerate(pad)):
        message = f"out_pad is {list(pad)}, but each must be above minus the kernel {kernel}"
        call.fail(Code.WINDOW, message)
    sizes = (
        (source[axis + 1] - 1) * stride[axis] + pad[2 * axis] + pad[2 * axis + 1] + kernel[axis]
        for axis in range(2)
    )
    return (source[0], *sizes, out_channels)


def _convolution(name: str, rank: int, rule: Rule, *attributes: str) -> OperatorSpec:
    return OperatorSpec(
        name,
        (
            Operand("input", "in", rank),
            Operand("weight", "weight", rank),
            Operand("bias", "out", 1),
            scalar("input_zp", "in"),
            scalar("weight_zp", "weight"),
        ),
        (Operand("output", "out", rank),),
        _CONVOLUTION_ROWS,
        rule,
        (*attributes, "acc_type", "local_bound"),
        Trait.CONVOLUTION,
    )


_CONVOLUTION_ROWS = type_rows(
    "in weight out acc_type",
    "INT8 INT8 INT32 INT32: PRO-INT",
    "INT8 INT4 INT32 INT32: EXT-INT4",
    "INT16 INT8 INT48 INT48: EXT-INT16",
    "FP8E4M3 FP8E4M3 FP16 FP16: EXT-FP8E4M3",
    "FP8E5M2 FP8E5M2 FP16 FP16: EXT-FP8E5M2",
    "FP16 FP16 FP16 FP16: PRO-FP",
    "FP16 FP16 FP16 FP32: PRO-FP",
    "BF16 BF16 BF16 FP32: EXT-BF16",
    "FP32 FP32 FP32 FP32: PRO-FP",
)

DECLARED = (
    _convolution("CONV2D", 4, _dense, "pad", "stride", "dilation"),
    _convolution("CONV3D", 5, _dense, "pad", "stride", "dilation"),
    _convolution("DEPTHWISE_CONV2D", 4, _depthwise, "pad", "stride", "dilation"),
    _convolution("TRANSPOSE_CONV2D", 4, _transposed, "out_pad", "stride"),
    OperatorSpec(
        "AVG_POOL2D",
        (Operand("input", "t", 4), scalar("input_zp", "t"), scalar("output_zp", "t")),
        (Operand("output", "t", 4),),
        type_rows(
            "t acc_type",
            "INT8 INT32: PRO-INT",
            "INT16 INT32: EXT-INT16",
            "FP8E4M3 FP16: EXT-FP8E4M3",
            "FP8E5M2 FP16: EXT-FP8E5M2",
            "FP16 FP16: PRO-FP",
            "FP16 FP32: PRO-FP",
            "BF16 FP32: EXT-BF16",
            "FP32 FP32: PRO-FP",
        ),
        _average_pool,
        ("kernel", "stride", "pad", "acc_type"),
    ),
    OperatorSpec(
        "MAX_POOL2D",
        (Operand("input", "t", 4),),
        (Operand("output", "t", 4),),
        type_rows("t", *INT8_OR_INT16, *FP8, *FLOATS),
        _pool,
        ("kernel", "stride", "pad", "nan_mode"),
    ),
)
