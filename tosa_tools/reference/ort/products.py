"""Rewrites quantised convolutions and matrix products to use uint8 weights.

On x86 without VNNI, onnxruntime adds pairs of uint8 by int8 products in 16 bits, which saturate.
Its uint8 by uint8 products are exact everywhere.
"""

from dataclasses import replace

import numpy as np

from tosa_tools.reference.ort.runtime import NodeCall
from tosa_tools.spec.types import Array

# The positions of each operator's weights and of their zero point.
WEIGHTS = {
    "ConvInteger": ((1, 3),),
    "DynamicQuantizeLSTM": ((1, 9), (2, 11)),
    "DynamicQuantizeMatMul": ((1, 3),),
    "MatMulInteger": ((1, 3),),
    "MatMulIntegerToFloat": ((1, 5),),
    "QAttention": ((1, 7),),
    "QGemm": ((3, 5),),
    "QLinearConv": ((3, 5),),
    "QLinearMatMul": ((3, 5),),
}


def without_saturation(call: NodeCall) -> NodeCall:
    if call.op_type not in WEIGHTS or _is_signed(call.input(0)):
        return call
    inputs = list(call.inputs)
    for weights, zero in WEIGHTS[call.op_type]:
        if _is_signed(call.input(weights)):
            inputs += [None] * (zero + 1 - len(inputs))
            inputs[weights] = _unsigned(inputs[weights])
            inputs[zero] = _unsigned(
                np.zeros((), np.int8) if inputs[zero] is None else inputs[zero]
            )
    return replace(call, inputs=inputs)


def at_full_accuracy(call: NodeCall) -> NodeCall:
    """Drop MatMulNBits' `accuracy_level`, which only permits a runtime to round its input."""
    return call.with_attributes(accuracy_level=None) if call.op_type == "MatMulNBits" else call


def _is_signed(x: object) -> bool:
    return isinstance(x, np.ndarray) and x.dtype == np.int8


def _unsigned(x: Array) -> Array:
    return np.asarray(x.astype(np.int16) + 128, np.uint8)
