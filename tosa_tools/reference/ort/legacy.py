"""Restates operators from before opset 7 in that opset, the oldest that onnxruntime runs."""

from dataclasses import replace
from typing import Any

import numpy as np
from onnx import TensorProto

from tosa_tools.reference.ort.runtime import NodeCall
from tosa_tools.support.errors import NoReferenceError

_BROADCASTING = ("Add", "And", "Div", "Equal", "Greater", "Less", "Mul", "Or", "Pow", "Sub", "Xor")


def in_opset_7(call: NodeCall) -> NodeCall:
    """Return the call as opset 7 would state it, or unchanged if it is not older."""
    if call.domain or call.opset >= 7:
        return call
    can_train = call.op_type in ("BatchNormalization", "Dropout") and call.get("ratio") != 0
    if can_train and not call.get("is_test"):
        raise NoReferenceError("it is in training mode")
    x, inputs, changed = call.input(0), list(call.inputs), dict[str, Any]()
    match call.op_type:
        case name if name in _BROADCASTING:
            if "axis" in call.attributes and inputs[1].size > 1:
                later = x.ndim - call.get("axis") % x.ndim - inputs[1].ndim
                inputs[1] = inputs[1].reshape(inputs[1].shape + (1,) * later)
            changed = {"axis": None}
        case "PRelu" if inputs[1].ndim == 1:  # One slope for each channel.
            inputs[1] = inputs[1].reshape(inputs[1].shape + (1,) * (x.ndim - 2))
        case "Cast" if call.opset < 6:
            changed = {"to": dict(TensorProto.DataType.items()).get(call.get("to"))}
        case "Concat":
            changed = {"axis": call.get("axis", 1)}
        case "Pad" if call.opset < 2:
            changed = {"pads": call.get("paddings"), "paddings": None}
        case "Reshape" if call.opset < 5:
            inputs, changed = [x, np.array(call.get("shape", []), np.int64)], {"shape": None}
        case "Selu" if call.opset < 6:
            changed = {"alpha": call.get("alpha", 1.6732), "gamma": call.get("gamma", 1.0507)}
        case "Split" if len(inputs) > 1:
            inputs, changed = [x], {"split": inputs[1].astype(int).tolist()}
        case "Tile" if len(inputs) == 3:
            is_tiled = np.arange(x.ndim) == inputs[2].item() % x.ndim
            inputs = [x, np.where(is_tiled, inputs[1].item(), 1).astype(np.int64)]
        case "Upsample":
            changed = dict.fromkeys(sizes := ("height_scale", "width_scale"))
            changed["scales"] = [1.0, 1.0, *map(call.get, sizes)]
            changed["mode"] = call.get("mode", "nearest").removeprefix("bi")
    dropped = dict.fromkeys(("broadcast", "consumed_inputs", "is_test", "output_sequence"))
    return replace(call, opset=7, inputs=inputs).with_attributes(**dropped, **changed)
