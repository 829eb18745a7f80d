"""Computes QONNX's quantisers, for which onnxruntime has no kernels, from their definitions."""

from collections.abc import Callable
from typing import Any

import numpy as np

from tosa_tools.reference.ort.runtime import NodeCall
from tosa_tools.spec.types import Array
from tosa_tools.support.errors import NoReferenceError

DOMAINS = ("qonnx.custom_op.general", "finn.custom_op.general", "onnx.brevitas")


def _round(x: Array, call: NodeCall, default: str = "ROUND") -> Any:
    below, mode = np.floor(x), call.get("rounding_mode", default).upper()
    rest, is_negative = x - below, x < 0
    goes_up = {
        "FLOOR": False,
        "CEIL": rest > 0,
        "UP": (rest > 0) & ~is_negative,
        "DOWN": (rest > 0) & is_negative,
        "HALF_UP": np.where(is_negative, rest > 0.5, rest >= 0.5),
        "HALF_DOWN": np.where(is_negative, rest >= 0.5, rest > 0.5),
    }
    if mode in ("ROUND", "HALF_EVEN"):
        return np.rint(x)
    if mode not in goes_up:
        raise NoReferenceError(f"QONNX has no rounding mode '{mode}'")
    return below + goes_up[mode]


def _saturate(x: Array, bits: Array, call: NodeCall) -> Any:
    count, spare = 2.0 ** bits.item(), bool(call.get("narrow", 0))
    if call.get("signed", 1):
        return np.clip(x, spare - count / 2, count / 2 - 1)
    return np.clip(x, 0, count - 1 - spare)


def _sign(x: Array) -> Array:
    return np.where(x >= 0, 1, -1).astype(x.dtype)


def _int_quant(call: NodeCall) -> Any:
    x, scale, zero, bits = call.inputs
    steps = x / scale + zero
    is_bipolar = bits.item() == 1 and call.get("signed", 1)
    codes = _sign(steps) if is_bipolar else _round(_saturate(steps, bits, call), call)
    return (codes - zero) * scale


def _trunc(call: NodeCall) -> Any:
    x, scale, zero, given_bits, *_, bits = call.inputs
    codes = np.rint(x / scale + zero)
    if len(call.inputs) == 5:
        return (_round(codes / 2.0 ** (given_bits - bits).item(), call, "FLOOR") - zero) * scale
    coarse = call.inputs[4]
    ratio = np.exp2(np.rint(np.log2(coarse / scale)))
    return (_round(_saturate(codes / ratio, bits, call), call, "FLOOR") - zero / ratio) * coarse


def _float_quant(call: NodeCall) -> Any:
    if not call.get("saturation", 1):
        raise NoReferenceError("it does not saturate")
    x, scale = call.inputs[:2]
    width, digits, bias, limit = (item.item() for item in call.inputs[2:])
    exponents = np.maximum(np.frexp(x / scale)[1] - 1, 1 - bias)
    step = np.exp2(exponents - digits).astype(x.dtype)
    largest = min(limit, (2 - 0.5**digits) * 2.0 ** (2**width - 1 - bias))
    return np.clip(_round(x / scale / step, call) * step, -largest, largest) * scale


def _multi_threshold(call: NodeCall) -> Any:
    x, thresholds = call.inputs
    axis = -1 if call.get("data_layout", "NCHW").endswith("C") else 1
    counts = (np.moveaxis(x, axis, -1)[..., None] >= thresholds).sum(-1).astype(x.dtype)
    return np.moveaxis(counts, -1, axis) * call.get("out_scale", 1) + call.get("out_bias", 0)


QUANTIZERS: dict[str, Callable[[NodeCall], Any]] = {
    "BipolarQuant": lambda call: _sign(call.inputs[0]) * call.inputs[1],
    "FloatQuant": _float_quant,
    "IntQuant": _int_quant,
    "MultiThreshold": _multi_threshold,
    "Quant": _int_quant,
    "Trunc": _trunc,
}


def run_quantizer(call: NodeCall) -> list[Any]:
    try:
        with np.errstate(all="ignore"):
            return [np.asarray(QUANTIZERS[call.op_type](call), call.inputs[0].dtype)]
    except (AttributeError, IndexError, TypeError, ValueError) as error:
        raise NoReferenceError(f"its inputs do not fit QONNX's definition ({error})") from None
