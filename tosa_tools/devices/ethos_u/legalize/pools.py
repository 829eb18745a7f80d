"""Rewrites pools into forms that an NPU has, each still with a single rounding."""

from math import prod

import numpy as np

from tosa_tools.devices.ethos_u.legalize.movement import swap_middle
from tosa_tools.devices.ethos_u.legalize.strides import exceeds_max_stride
from tosa_tools.devices.ethos_u.npus import Npu
from tosa_tools.executor.kernels.pooling import window_extents
from tosa_tools.ir.budget import check_allocation
from tosa_tools.ir.builder import constant, zero
from tosa_tools.ir.editing import Editor
from tosa_tools.ir.graph import Operator, Value
from tosa_tools.spec.profiles import LEVEL_8K
from tosa_tools.spec.types import Array


def _share_inside(operator: Operator, axis: int) -> Array:
    """Return the fraction of each window along the axis that is not padding."""
    starts, ends = window_extents(operator, axis)
    return np.asarray((ends - starts) / operator.attributes["kernel"][axis - 1])


def average_by_convolution(npu: Npu, editor: Editor, operator: Operator) -> Value | None:
    """Rewrite a padded float AVG_POOL2D that is too large for the NPU as a DEPTHWISE_CONV2D.

    A convolution counts the padding, so the windows at the border are scaled up after it.
    """
    if operator.kind != "AVG_POOL2D" or not (x := operator.inputs[0]).dtype.is_float:
        return None
    kernel = operator.attributes["kernel"]
    if npu.takes_avg_pool(kernel, operator.attributes["pad"]):
        return None
    for shape in (*kernel, x.shape[3]), operator.output.shape[1:3]:
        check_allocation(shape, x.dtype.numpy.itemsize)
    weights = constant(np.full((*kernel, x.shape[3], 1), 1 / prod(kernel)), x.dtype)
    window = {name: operator.attributes[name] for name in ("stride", "pad", "acc_type")}
    nothing = (zero(x.dtype) for _ in range(3))
    means = editor.emit("DEPTHWISE_CONV2D", x, weights, *nothing, dilation=(1, 1), **window)
    shares = np.outer(_share_inside(operator, 1), _share_inside(operator, 2))
    return editor.multiply(means, constant(1 / shares[None, :, :, None], x.dtype))


def pool_patches(npu: Npu, editor: Editor, operator: Operator) -> Value | None:
    """Rewrite a pool with a large stride whose windows tile the input.

    Each window becomes a row, which is pooled whole with a stride of 1.
    """
    if not exceeds_max_stride(operator, "AVG_POOL2D", "MAX_POOL2D"):
        return None
    x, (batch, rows, columns, channels) = operator.inputs[0], operator.output.shape
    height, width = operator.attributes["kernel"]
    stride = operator.attributes["stride"]
    abut = (rows == 1 or stride[0] == height) and (columns == 1 or stride[1] == width)
    if any(operator.attributes["pad"]) or not abut or height * width > LEVEL_8K.kernel:
        return None
    patches = swap_middle(editor, x, (batch * rows, height, columns, width * channels))
    patches = editor.reshape(patches, (1, batch * rows * columns, height * width, channels))
    pooled = editor.copy(operator, patches, kernel=(1, height * width), stride=(1, 1))
    return editor.reshape(pooled, operator.output.shape)
