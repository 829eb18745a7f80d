"""Keeps the weights that many steps share in SRAM. A U85 otherwise fetches them for each step."""

from collections.abc import Iterator

import numpy as np

from tosa_tools.devices.ethos_u.npus import Npu
from tosa_tools.devices.ethos_u.remedies.remedies import as_product, copied
from tosa_tools.ir.bounds import Bounds, Interval, zero_points
from tosa_tools.ir.builder import constant
from tosa_tools.ir.graph import Value
from tosa_tools.quantizer.analysis.filters import is_dense
from tosa_tools.rewrites.exact.form import Form
from tosa_tools.rewrites.exact.layers import Layer
from tosa_tools.spec.types import DType

_FEWEST_STEPS = 3
_WIDER = 16  # The bits that a multiplier gains, from a RESCALE of INT48 to one of INT32.
_LONGEST_SHIFT = 62


def resident_forms(layer: Layer, npu: Npu) -> Iterator[Form]:
    convolution, x = layer.convolution, layer.input
    is_shared = layer.editor.use_count(convolution.inputs[1]) >= _FEWEST_STEPS
    is_vector = x.size == x.shape[3] and is_dense(convolution) and not convolution.setting(4)[0]
    if not (npu.is_u85 and is_shared and is_vector and layer.activations):
        return
    rows = np.abs(layer.weights.astype(np.int64)).sum((1, 2, 3))
    peak = int((rows * np.ptp(x.dtype.limits) + np.abs(convolution.setting(2))).max())
    shifts = layer.activations[0].setting(2).astype(int) + _WIDER * (x.dtype is DType.INT16)
    if peak.bit_length() < min(32, shifts.min()) and shifts.max() <= _LONGEST_SHIFT:
        yield layer.form("weights in SRAM", "", _resident, Interval(-peak, peak))


def _resident(layer: Layer, sums: Interval) -> Value:
    """Multiply a copy of the matrix by the vector. Vela would transpose a matrix on the right."""
    editor, x, (rescale, *others) = layer.editor, layer.input, layer.activations
    matrix = copied(editor, constant(layer.weights.reshape(1, -1, x.size), x.dtype))
    vector, none = editor.reshape(x, (1, x.size, 1)), constant([0], x.dtype)
    y = editor.emit("MATMUL", matrix, vector, none, layer.zero_point)
    if is_wide := y.dtype is DType.INT48:
        y = editor.rescale(y, DType.INT32, [1 << 14], [14])
    y = editor.reshape(y, layer.output.shape)
    if (bias := layer.convolution.setting(2)).any():
        y = editor.emit("ADD", y, copied(editor, constant(bias.reshape(1, 1, 1, -1), DType.INT32)))
    (bounds := Bounds()).assume(y, sums)
    multipliers, shifts = (rescale.setting(at).astype(np.int64) for at in (1, 2))
    scale = multipliers << _WIDER * is_wide, shifts + _WIDER * is_wide
    editor.inherit(rescale)
    y = editor.rescale(y, rescale.output.dtype, *scale, zero_points(rescale))
    if y.producer and multipliers.size > 1:  # A MUL needs no table of scales from flash.
        y = as_product(editor, bounds, y.producer) or y
    for operator in others:
        y = editor.copy(operator, y)
    return y
