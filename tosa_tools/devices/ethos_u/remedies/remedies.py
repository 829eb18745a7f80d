"""Applies the remedy of each hazard in a block, until none is left."""

from math import prod

import numpy as np

from tosa_tools.devices.ethos_u.dataflow import JOINS, is_reshape, root
from tosa_tools.devices.ethos_u.hazards.find import find_hazards
from tosa_tools.devices.ethos_u.hazards.hazard import Hazard, Remedy
from tosa_tools.devices.ethos_u.legalize.integers import RESCALABLE
from tosa_tools.devices.ethos_u.legalize.movement import pad
from tosa_tools.devices.ethos_u.npus import MAX_AXIS, MAX_MUL_SHIFT, Npu
from tosa_tools.devices.ethos_u.remedies.copies import split_copy
from tosa_tools.devices.ethos_u.remedies.kernels import (
    WeightVariants,
    cover_stride,
    pad_excess,
    split_batch,
)
from tosa_tools.devices.ethos_u.scaling import UNIT, reduced
from tosa_tools.ir.bounds import Bounds, rescaled, scale_factors, zero_points
from tosa_tools.ir.builder import Builder, constant, filled, zero
from tosa_tools.ir.editing import Editor
from tosa_tools.ir.graph import Block, Operator, Value
from tosa_tools.passes.rewriting import rewrite
from tosa_tools.spec.shapes import sizes_around
from tosa_tools.spec.types import DType

_MOST_ROUNDS = 12  # One remedy can bring other operators together. The validator has the last word.


def copied(builder: Builder, x: Value) -> Value:
    """Emit an operator that changes nothing, and that Vela does not remove as it does IDENTITY.

    A CLAMP usually costs nothing, since it becomes the activation of the operation before it.
    """
    if x.dtype is DType.INT48:  # No operator copies it, so the validator will refuse the hazard.
        return x
    if x.dtype is DType.BOOL:
        return builder.emit("LOGICAL_AND", x, filled(True, x.dtype, x.rank))
    if x.dtype is DType.INT32:
        return builder.emit("MAXIMUM", x, filled(x.dtype.limits[0], x.dtype, x.rank))
    return builder.clamp(x, *x.dtype.limits)


def as_product(editor: Editor, bounds: Bounds, rescale: Operator) -> Value | None:
    """Write a RESCALE as the CAST and MUL that Vela would make of it, or return None."""
    x, about, dtype = rescale.inputs[0], rescale.attributes, rescale.output.dtype
    settings = zip(rescale.setting(1).tolist(), rescale.setting(2).tolist(), strict=True)
    scales = [reduced(*pair) for pair in settings]
    shift = max(own for _, own in scales)
    multipliers = [multiplier << (shift - own) for multiplier, own in scales]
    if about["input_unsigned"] or about["output_unsigned"] or x.dtype is DType.INT48:
        return None
    if shift > MAX_MUL_SHIFT or max(multipliers) > DType.INT32.limits[1]:
        return None
    if about["rounding_mode"] != "SINGLE_ROUND":
        return None
    before, after = zero_points(rescale)
    if dtype is not DType.INT32 and not rescaled(rescale, bounds[x]).moved(-after).is_within(
        RESCALABLE
    ):
        return None
    if before:
        x = editor.rescale(x, DType.INT16, zero_points=(before, 0))
    x = editor.cast(x, DType.INT32)
    if scales != [UNIT] or dtype is not DType.INT32:
        shape = (1,) * (x.rank - 1) + (-1,) if x.rank else ()
        x = editor.multiply(x, constant(np.reshape(multipliers, shape), DType.INT32), shift)
    return x if dtype is DType.INT32 else editor.rescale(x, dtype, zero_points=(0, after))


def _before_join(editor: Editor, rescale: Operator) -> Value | None:
    """Rescale the operands of the CONCAT, PAD or TILE that a RESCALE reads, or return None."""
    join = root(rescale.inputs[0]).made_by(*JOINS)
    if join is None or rescale.attributes["per_channel"] or rescale.attributes["output_unsigned"]:
        return None

    def apply(x: Value) -> Value:
        if x.data is None:
            return editor.copy(rescale, x)
        ((multiplier, shift),), (before, after) = scale_factors(rescale), zero_points(rescale)
        steps = ((x.data.astype(np.int64) - before) * multiplier + (1 << shift >> 1)) >> shift
        return constant((steps + after).clip(*rescale.output.dtype.limits), rescale.output.dtype)

    if rescale.attributes["rounding_mode"] != "SINGLE_ROUND":
        return None
    parts = {x: x if x.dtype is DType.SHAPE else apply(x) for x in dict.fromkeys(join.inputs)}
    joined = editor.emit(join.kind, *(parts[x] for x in join.inputs), **join.attributes)
    return editor.reshape(joined, rescale.output.shape)


def _without_zero_point(editor: Editor, convolution: Operator) -> Value | None:
    """Move the input zero point of an unpadded convolution into its bias, or return None."""
    x, weights, bias = convolution.inputs[:3]
    if weights.data is None or bias.data is None:
        return None
    steps = weights.data.astype(np.int64) - convolution.setting(4)[0]
    channels = convolution.output.shape[-1]
    is_depthwise = convolution.kind == "DEPTHWISE_CONV2D"
    rows = steps.reshape(-1, channels).T if is_depthwise else steps.reshape(channels, -1)
    moved = bias.data - int(convolution.setting(3)[0]) * rows.sum(1)
    if (np.abs(moved) + 128 * np.abs(rows).sum(1)).max() > DType.INT32.limits[1]:
        return None
    return editor.copy(convolution, x, weights, constant(moved, bias.dtype), zero(x.dtype))


def _before_rescale(editor: Editor, shuffle: Operator) -> Value | None:
    """Swap a RESHAPE or TRANSPOSE with the RESCALE that it reads, or return None."""
    rescale = shuffle.inputs[0].made_by("RESCALE")
    if rescale is None or shuffle.shuffle is None or rescale.attributes["per_channel"]:
        return None
    moved = editor.emit(shuffle.kind, rescale.inputs[0], *shuffle.inputs[1:], **shuffle.attributes)
    return editor.copy(rescale, moved)


def _before_reordering(editor: Editor, last: Operator) -> Value:
    """Move an activation, and the RESCALEs after it up to `last`, before a TRANSPOSE or REVERSE."""
    chain = [last]
    while chain[-1].kind not in ("TRANSPOSE", "REVERSE") or is_reshape(chain[-1]):
        assert chain[-1].inputs[0].producer
        chain.append(chain[-1].inputs[0].producer)
    shuffle = chain.pop()
    x = shuffle.inputs[0]
    for operator in reversed(chain):
        x = x if is_reshape(operator) else editor.copy(operator, x)
    moved = editor.emit(shuffle.kind, x, **shuffle.attributes)
    return editor.reshape(moved, last.output.shape)


def _copy_operand(editor: Editor, operator: Operator, operand: int) -> Value:
    x = operator.inputs[operand]
    is_fused = operator.kind == "RESCALE" and not operator.attributes["input_unsigned"]
    source = root(x) if is_fused else x  # Before any RESHAPE, a CLAMP joins its producer for free.
    copy = editor.reshape(copied(editor, source), x.shape)
    return editor.copy(operator, *operator.inputs[:operand], copy)


def _copy_output(editor: Editor, operator: Operator) -> Value:
    result = editor.copy(operator)
    copy = copied(editor, result)
    for index, output in enumerate(editor.block.outputs):
        if output is operator.output:
            editor.set_output(index, copy)
    return result


def _avoid(
    npu: Npu, editor: Editor, bounds: Bounds, variants: WeightVariants, hazard: Hazard
) -> Value | None:
    """Return what replaces the result of the hazard's operator, if anything does."""
    operator, result = hazard.operator, None
    match hazard.remedy:
        case Remedy.COPY_RESULT:
            return copied(editor, editor.copy(operator))
        case Remedy.MULTIPLY_OR_COPY_RESULT:
            return as_product(editor, bounds, operator) or copied(editor, editor.copy(operator))
        case Remedy.MULTIPLY_OR_COPY_OPERAND:
            result = as_product(editor, bounds, operator)
        case Remedy.RESCALE_LAST:
            return _before_rescale(editor, operator)
        case Remedy.COPY_OUTPUT:
            return _copy_output(editor, operator)
        case Remedy.SPLIT_COPY:
            return split_copy(editor, operator, npu.int32_copy_depth or MAX_AXIS)
        case Remedy.PAD_FIRST:
            pads = operator.attributes["pad"]
            x = copied(editor, pad(editor, operator.inputs[0], (0, 0, *pads), operator.inputs[3]))
            return editor.copy(operator, x, pad=(0,) * len(pads))
        case Remedy.LOWER_RANK:
            a, b = (
                editor.reshape(v, (prod(v.shape[:-3]), *v.shape[-3:])) for v in operator.inputs[:2]
            )
            return editor.reshape(editor.copy(operator, a, b), operator.output.shape)
        case Remedy.PAD_EXCESS:
            return pad_excess(editor, operator)
        case Remedy.VARY_WEIGHTS:
            return variants.emit(editor, operator, hazard.variant)
        case Remedy.COVER_STRIDE:
            return cover_stride(editor, operator)
        case Remedy.SPLIT_BATCH:
            return split_batch(editor, operator)
        case Remedy.SWAP_OPERANDS:
            return editor.copy(operator, operator.inputs[1], operator.inputs[0])
        case Remedy.REORDER_LAST:
            return _before_reordering(editor, operator)
        case Remedy.RESHAPE_AROUND_AXIS:
            x = operator.inputs[0]
            x = editor.reshape(x, sizes_around(x.shape, operator.attributes["axis"]))
            return editor.reshape(editor.copy(operator, x, axis=1), operator.output.shape)
        case Remedy.RESCALE_PARTS:
            result = _before_join(editor, operator)
        case Remedy.ADJUST_BIAS:
            result = _without_zero_point(editor, operator)
    return result or _copy_operand(editor, operator, hazard.operand)


def _copy_boolean_inputs(block: Block) -> None:
    """Give a BOOL input that is also an output an operator, which a remedy could not replace."""
    with Editor(block) as editor:
        for index, output in enumerate(block.outputs):
            if (
                output.dtype is DType.BOOL
                and output in block.inputs
                and editor.use_count(output) > 1
            ):
                editor.set_output(index, copied(editor, output))


def avoid_hazards(npu: Npu, block: Block) -> None:
    if any(operator.touches_floats for operator in block.operators):
        return
    _copy_boolean_inputs(block)
    for _ in range(_MOST_ROUNDS):
        if not (hazards := find_hazards(npu, block)):
            return
        _avoid_all(npu, block, {hazard.operator: hazard for hazard in hazards})


def _avoid_all(npu: Npu, block: Block, hazards: dict[Operator, Hazard]) -> None:
    bounds, variants = Bounds(), WeightVariants(block)

    def avoid(editor: Editor, operator: Operator) -> Value | None:
        hazard = hazards.get(operator)
        return _avoid(npu, editor, bounds, variants, hazard) if hazard else None

    rewrite(block, avoid)
