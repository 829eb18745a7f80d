"""Says why an NPU cannot run an operator that TOSA allows. The limits are in `npus.py`."""

from collections.abc import Callable, Iterator

import numpy as np

from tosa_tools.devices.ethos_u.hazards.padding import pad_of_zeros
from tosa_tools.devices.ethos_u.npus import (
    FILTERS,
    MAX_AXIS,
    MAX_INT32_DEPTH,
    MAX_LOOKUPS,
    MAX_MUL_SHIFT,
    MAX_PADDING,
    MAX_STRIDE,
    Npu,
    crops_a_phase,
    effective_stride,
    is_padding_too_long,
)
from tosa_tools.ir.graph import Operator
from tosa_tools.spec.types import DType

Reasons = Iterator[str]
_REWRITTEN_LAST = "ARITHMETIC_RIGHT_SHIFT", "CAST", "EQUAL", "GREATER", "GREATER_EQUAL", "SELECT"
_MOST_PADDING = f"a padding of at most {MAX_PADDING[0]} before and {MAX_PADDING[1]} after"


def exceeded_limits(npu: Npu, operator: Operator) -> Reasons:
    """Yield each reason why the NPU cannot run a well-formed operator.

    A reason completes a sentence that begins with the NPU's name.
    """
    kind = operator.kind
    if npu.types.get(kind) == ():
        yield f"has no {kind}"
    elif not npu.has_bool and any(
        v.dtype is DType.BOOL for v in operator.inputs + operator.outputs
    ):
        yield "has no BOOL tensors; allowed: INT8, INT16, INT32"
    elif kind in npu.types and (dtype := operator.inputs[0].dtype) not in npu.types[kind]:
        yield f"has no {kind} of {dtype}; allowed: {', '.join(npu.types[kind])}"
    else:
        for rule in _RULES.get(kind, ()):
            yield from rule(npu, operator)


def lasting_limits(npu: Npu, operator: Operator) -> list[str]:
    """List the limits that neither quantising nor the last rewrites before Vela can cure."""
    kind, values = operator.kind, operator.inputs + operator.outputs
    if kind in _REWRITTEN_LAST or (kind == "BITWISE_XOR" and operator.inputs[1].data is not None):
        return []
    if npu.types.get(kind) == ():
        return [f"has no {kind}"]
    if not any(x.dtype.is_float or x.dtype is DType.BOOL for x in values):
        return [*exceeded_limits(npu, operator)]
    if kind == "ARGMAX" and values[0].shape[operator.attributes["axis"]] <= DType.INT16.limits[1]:
        return []  # Arithmetic finds the index, once the type is known.
    return [reason for rule in _RULES.get(kind, ()) for reason in rule(npu, operator)]


def _weights(npu: Npu, operator: Operator) -> Reasons:
    x, weights, bias, _, point = operator.inputs
    if operator.kind in npu.constant_weights and (weights.data is None or bias.data is None):
        yield "needs constant weights and a constant bias"
    if operator.kind != "DEPTHWISE_CONV2D" and x.shape[-1] > MAX_AXIS:
        yield f"takes at most {MAX_AXIS} input channels, not {x.shape[-1]}"
    if weights.dtype.is_float:
        return
    if npu.bias_bits and bias.data is not None:
        half = 1 << (npu.bias_bits - 1)
        if int(bias.data.min()) < -half or int(bias.data.max()) >= half:
            yield f"takes a bias of at most {npu.bias_bits} bits"
    terms = weights.size // operator.output.shape[-1]
    if weights.data is None or point.data is None or not npu.weight_sum:
        return
    if terms * 255 > npu.weight_sum:
        sizes = np.abs(weights.data.astype(np.int16) - point.data[0])
        summed = (0, 1) if operator.kind == "DEPTHWISE_CONV2D" else tuple(range(1, weights.rank))
        if (total := int(sizes.sum(summed, np.int64).max())) > npu.weight_sum:
            yield f"takes weights whose magnitudes sum to at most {npu.weight_sum}, not {total}"


def _is_padded(operator: Operator) -> bool:
    """Return whether the operator pads its height or width, as Vela sees it.

    Vela moves a PAD of 0 into the CONV2D that reads it, so that counts too.
    """
    if pad := pad_of_zeros(operator, operator.inputs[0]):
        before, after = pad.inputs[0].shape, pad.output.shape
        return before[:-3] == after[:-3] and before[-1:] == after[-1:]
    return any(operator.attributes["pad"][-4:])


def _is_dilated(operator: Operator) -> bool:
    if "dilation" not in operator.attributes:
        return False
    gaps = zip(operator.attributes["dilation"][-2:], operator.inputs[1].shape[-3:-1], strict=True)
    return any(gap > 1 and taps > 1 for gap, taps in gaps)


def _stride(npu: Npu, operator: Operator) -> Reasons:
    longest = max(effective_stride(operator.attributes["stride"], operator.output.shape))
    if npu.any_stride or longest <= MAX_STRIDE:
        return
    if operator.kind == "DEPTHWISE_CONV2D":
        yield f"takes a stride of at most {MAX_STRIDE}, not {longest}"
        return
    if _is_padded(operator) or _is_dilated(operator):
        yield f"takes a stride of at most {MAX_STRIDE} with padding or dilation, not {longest}"


def _channels(npu: Npu, operator: Operator) -> Reasons:
    if (count := operator.inputs[0].shape[-1]) > MAX_AXIS:
        yield f"takes at most {MAX_AXIS} channels, not {count}"


def _depth(npu: Npu, operator: Operator) -> Reasons:
    if not npu.deep_kernels and (depth := operator.inputs[1].shape[1]) > 1:
        yield f"takes a kernel depth of 1, not {depth}"


def transpose_conv_limits(npu: Npu, operator: Operator) -> Reasons:
    x, weights = operator.inputs[:2]
    stride = effective_stride(operator.attributes["stride"], operator.output.shape)
    if not npu.takes_transpose_conv(x.shape, weights.shape, stride):
        yield f"takes a stride of [1, 1] or [2, 2], or 2 in one dimension; not {list(stride)}"
    about = operator.attributes
    if crops_a_phase(about["stride"], about["out_pad"], operator.output.shape):
        yield "needs a negative out_pad to leave at least one stride of the result"
    if npu.skips_outputs(weights.shape, about["stride"]):
        yield f"reads past the input if a stride of {list(about['stride'])} is above the kernel"
    padding = npu.transpose_conv_padding(weights.shape, about["stride"], about["out_pad"])
    if is_padding_too_long(padding):
        yield f"takes {_MOST_PADDING}, and this kernel needs {padding}"


def _average(npu: Npu, operator: Operator) -> Reasons:
    if is_padding_too_long(pad := operator.attributes["pad"]):
        yield f"takes {_MOST_PADDING}, not {list(pad)}"
    elif not npu.takes_avg_pool(kernel := operator.attributes["kernel"], pad):
        most = npu.padded_average
        yield f"takes a kernel of at most [{most}, {most}] with padding, not {list(kernel)}"


def _matmul(npu: Npu, operator: Operator) -> Reasons:
    if not npu.any_axis and (longest := max(operator.inputs[1].shape[1:])) > MAX_AXIS:
        yield f"takes a second matrix with sides of at most {MAX_AXIS}, not {longest}"


def _lookup(_: Npu, operator: Operator) -> Reasons:
    if max(shape := operator.inputs[1].shape) > MAX_LOOKUPS:
        yield f"takes at most {MAX_LOOKUPS} indices along each axis, not {list(shape)}"


def _argmax(npu: Npu, operator: Operator) -> Reasons:
    shape, axis = operator.inputs[0].shape, operator.attributes["axis"]
    if not npu.takes_argmax(shape, axis):
        yield "searches only the last axis, with no batch before the last three"
    if npu.argmax_length and shape[axis] > npu.argmax_length:
        yield f"searches at most {npu.argmax_length} elements, not {shape[axis]}"
    if not npu.takes_argmax_rows(count := operator.output.size):
        yield f"searches at most {MAX_AXIS} rows at once, not {count}"


def _cast(npu: Npu, operator: Operator) -> Reasons:
    if npu.saturates(operator.inputs[0].dtype, operator.output.dtype):
        yield "saturates in a narrowing CAST, where TOSA wraps; allowed: RESCALE"


def _shift(npu: Npu, operator: Operator) -> Reasons:
    if not (npu.truncates or operator.attributes["round"]):
        yield "always rounds in a right shift; allowed: round = true"


def _multiply(_: Npu, operator: Operator) -> Reasons:
    if (shift := operator.inputs[2].data) is not None and shift[0] > MAX_MUL_SHIFT:
        yield f"rounds twice in a MUL with a shift of {shift[0]}; allowed: at most {MAX_MUL_SHIFT}"


def _reverse(npu: Npu, operator: Operator) -> Reasons:
    if not npu.takes_reverse(operator.inputs[0].shape, operator.attributes["axis"]):
        yield "cannot reverse the last axis; allowed: any other, even before an axis of size 1"


def _sum(npu: Npu, operator: Operator) -> Reasons:
    if not npu.takes_reduce_sum(operator.inputs[0].shape, operator.attributes["axis"]):
        yield f"sums an inner axis with at most {MAX_AXIS} elements before, along and after it"


def _transpose(npu: Npu, operator: Operator) -> Reasons:
    x = operator.inputs[0]
    if not npu.takes_transpose(x.shape, operator.attributes["perms"], x.dtype):
        most = f"{MAX_AXIS} ({MAX_INT32_DEPTH} for the last of INT32)"
        yield f"transposes by way of three axes of at most {most}; {list(x.shape)} is too large"


def _resize(npu: Npu, operator: Operator) -> Reasons:
    scale, offset = operator.inputs[1:3]
    if npu.enlargements is None or scale.data is None or offset.data is None:
        return
    axes = [(*scale.data[2 * at : 2 * at + 2].tolist(), int(offset.data[at])) for at in (0, 1)]
    if operator.attributes["mode"] != "NEAREST" or not _enlarges(npu, operator, axes):
        factors = ", ".join(map(str, npu.enlargements))
        yield (
            f"resizes only one image, by NEAREST, with one factor k ({factors}) for both axes: "
            "scale 2k/2 with offset 1-k, or scale k/1 with no offset and no border"
        )


def _enlarges(npu: Npu, operator: Operator, axes: list[tuple[int, ...]]) -> bool:
    """Return whether Vela supports this nearest-neighbour RESIZE.

    `axes` holds the scale's numerator, its denominator and the offset, for the height and the
    width.
    """
    shape, result = operator.inputs[0].shape, operator.output.shape
    is_still = all(unit == step and not offset for unit, step, offset in axes)
    if shape[1:3] == (1, 1) or (shape == result and is_still):
        return True
    for k in npu.enlargements or ():
        centered = all(
            axis == (2 * k, 2, 1 - k) or (axis == (2, 2, 0) and size == 1)
            for axis, size in zip(axes, shape[1:3], strict=True)
        )
        corners = result[1:3] == tuple((size - 1) * k + 1 for size in shape[1:3])
        if centered or (corners and axes == [(k, 1, 0)] * 2):
            return shape[0] == 1
    return False


_RULES: dict[str, tuple[Callable[[Npu, Operator], Reasons], ...]] = {
    **dict.fromkeys(FILTERS, (_weights, _stride)),
    "CONV3D": (_weights, _stride, _depth),
    "TRANSPOSE_CONV2D": (_weights, transpose_conv_limits),
    "DEPTHWISE_CONV2D": (_weights, _stride, _channels),
    "AVG_POOL2D": (_stride, _channels, _average),
    "MAX_POOL2D": (_stride, _channels),
    "MATMUL": (_matmul,),
    "GATHER": (_lookup,),
    "SCATTER": (_lookup,),
    "ARGMAX": (_argmax,),
    "MUL": (_multiply,),
    "CAST": (_cast,),
    "ARITHMETIC_RIGHT_SHIFT": (_shift,),
    "REVERSE": (_reverse,),
    "REDUCE_SUM": (_sum,),
    "TRANSPOSE": (_transpose,),
    "RESIZE": (_resize,),
}
