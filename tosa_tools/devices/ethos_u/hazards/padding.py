"""Finds the convolutions whose padding Vela gets wrong."""

from collections.abc import Iterator
from math import prod
from operator import ge, gt, le

from tosa_tools.devices.ethos_u.dataflow import root, same_layout
from tosa_tools.devices.ethos_u.fusion import Operation
from tosa_tools.devices.ethos_u.hazards.hazard import Hazard, Remedy
from tosa_tools.devices.ethos_u.npus import FILTERS, MAX_AXIS, MAX_PADDING, MAX_STRIDE, Npu
from tosa_tools.ir.graph import Operator, Value

_MAX_DILATION = 2
SLIDING = ("CONV2D", "DEPTHWISE_CONV2D", "CONV3D", "MAX_POOL2D", "AVG_POOL2D")


def pad_of_zeros(convolution: Operator, x: Value) -> Operator | None:
    """Return the PAD that Vela may fold into a convolution that reads `x`.

    Vela looks for a stored 0, and not for the convolution's zero point.
    """
    if convolution.kind not in FILTERS or any(convolution.attributes.get("pad", (1,))):
        return None
    pad = root(x).made_by("PAD")
    fill = pad.inputs[2].data if pad and len(pad.inputs) == 3 else None
    if pad is None or fill is None or fill.any():
        return None
    return pad if (1, 1, *pad.output.shape)[-3:-1] == convolution.inputs[0].shape[-3:-1] else None


def has_run_time_weights(operator: Operator) -> bool:
    return operator.kind in FILTERS and any(v.data is None for v in operator.inputs[1:3])


def has_depth_multiplier(operator: Operator) -> bool:
    return operator.kind == "DEPTHWISE_CONV2D" and min(operator.inputs[1].shape[2:]) > 1


def _splits_kernel(operator: Operator) -> bool:
    about = operator.attributes
    return (
        max(*operator.inputs[0].shape, *operator.output.shape) > MAX_AXIS
        or max(about["stride"]) > MAX_STRIDE
        or max(about.get("dilation", (1,))) > _MAX_DILATION
    )


def is_divided_afterwards(operator: Operator) -> bool:
    """Return whether Vela makes an AVG_POOL2D a sum, and then divides it in other operations."""
    about = operator.attributes
    if operator.kind != "AVG_POOL2D" or not any(about["pad"]):
        return False
    return bool(max(about["kernel"]) > 8 or max(about["stride"]) > MAX_STRIDE)


def is_split(operator: Operator) -> bool:
    """Return whether Vela splits a convolution or a pool into several operations."""
    return (
        prod(operator.inputs[0].shape[:-3]) > 1
        or operator.kind in ("CONV3D", "TRANSPOSE_CONV2D")
        or is_divided_afterwards(operator)
        or _splits_kernel(operator)
        or has_depth_multiplier(operator)
        or has_run_time_weights(operator)
    )


def kernel_taps(operator: Operator) -> list[tuple[int, int]]:
    """Return the kernel's size and its dilation, for the height and the width."""
    if operator.kind not in FILTERS:
        return [(side, 1) for side in operator.attributes["kernel"]]
    weights, gaps = operator.inputs[1].shape, operator.attributes["dilation"][-2:]
    sides = weights[:2] if operator.kind == "DEPTHWISE_CONV2D" else weights[-3:-1]
    return [(side, gap if side > 1 else 1) for side, gap in zip(sides, gaps, strict=True)]


def kernel_spans(operator: Operator) -> list[int]:
    return [(side - 1) * gap + 1 for side, gap in kernel_taps(operator)]


def most_padding(operator: Operator) -> list[int]:
    """Return the most padding that Vela gets right, for the top, bottom, left and right.

    With a large dilation, it makes operations that each read every n-th pixel, and so pad less.
    In a cascade it makes stripes of a few rows, and each needs a row of input.
    """
    gaps = [gap for _, gap in kernel_taps(operator)]
    steps = gaps if max(gaps) > _MAX_DILATION else (1, 1)
    top, bottom, left, right = (most * steps[at // 2] for at, most in enumerate(MAX_PADDING))
    rows = kernel_spans(operator)[0] - 1
    return [min(top, rows), min(bottom, rows), left, right]


def pads_by_copying(operator: Operator) -> bool:
    """Return whether Vela puts a PAD of its own before a convolution."""
    if operator.kind not in FILTERS or not any(pad := operator.attributes.get("pad", ())):
        return False
    spans = kernel_spans(operator)
    exceeds_kernel = max(pad[-4:-2]) >= spans[0] or max(pad[-2:]) >= spans[1]
    return has_run_time_weights(operator) or (exceeds_kernel and is_split(operator))


def padding_hazards(npu: Npu, convolution: Operation) -> Iterator[Hazard]:
    operator, x = convolution.operator, convolution.inputs[0]
    if operator.kind not in FILTERS or operator.kind == "TRANSPOSE_CONV2D":
        return
    if x.unsigned and pads_by_copying(operator):
        yield Hazard(operator, "pads this convolution's unsigned input, but does not copy it in")
    if pad := pad_of_zeros(operator, x.value):
        if x.zero_point:
            reason = "folds the PAD of 0 before this convolution into it, and drops the zero point"
            yield Hazard(
                operator, reason, Remedy.COPY_OPERAND if convolution.before else Remedy.ADJUST_BIAS
            )
        elif pad.output.rank < 3 or not same_layout(pad.output.shape, operator.inputs[0].shape):
            yield Hazard(operator, "folds the PAD before this convolution, in the wrong shape")
    elif not any(operator.attributes["pad"]):
        return
    gaps = [gap for _, gap in kernel_taps(operator)]
    is_interleaved = max(gaps) > _MAX_DILATION or (npu.any_stride and is_split(operator))
    sizes = (1, 1, *(pad or operator).inputs[0].shape)[-3:-1]
    if is_interleaved and any(size < gap for size, gap in zip(sizes, gaps, strict=True)):
        reason = "splits this dilated convolution into operations that read nothing but padding"
        yield Hazard(operator, reason, Remedy.COPY_OPERAND if pad else Remedy.PAD_FIRST)


def long_padding_hazards(operation: Operation) -> Iterator[Hazard]:
    """Report a padding that is too long. That of an AVG_POOL2D has no remedy, so it is a limit."""
    operator = operation.operator
    if operator.kind not in SLIDING or operator.kind == "AVG_POOL2D":
        return
    pads, remedy = operator.attributes["pad"][-4:], Remedy.PAD_EXCESS
    if pad := pad_of_zeros(operator, operation.inputs[0].value):
        pads, remedy = (0, 0, 0, 0, *pad.setting(1).tolist())[-6:-2], Remedy.COPY_OPERAND
        if any(map(ge, pads[::2], kernel_spans(operator))):
            return  # Vela does not fold this PAD.
    most = most_padding(operator)
    if has_run_time_weights(operator) or all(map(le, pads, most)):
        return
    if any(map(gt, pads, MAX_PADDING)):
        yield Hazard(operator, f"drops the high bits of the padding {list(pads)}", remedy)
    elif not pad:
        reason = "can split this convolution into stripes that read nothing but padding"
        yield Hazard(operator, reason, remedy)
