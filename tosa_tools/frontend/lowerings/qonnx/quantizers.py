"""Lowers QONNX's quantisers, which round floats to floats.

For a float target they are plain arithmetic, which keeps QONNX's ties and rounding modes. For the
quantiser they become QUANTIZE and DEQUANTIZE, as a QDQ model's nodes do.
"""

import math
from collections.abc import Callable
from functools import partial

import numpy as np

from tosa_tools.frontend import tensors as t
from tosa_tools.frontend.errors import Unsupported, require
from tosa_tools.frontend.lowerings.math.arithmetic import divide_for_rounding, round_
from tosa_tools.frontend.lowerings.quantized.quantization import dequantize, quantize
from tosa_tools.frontend.node import Node
from tosa_tools.frontend.registry import QONNX, lowering
from tosa_tools.frontend.tensors import Tensor

_qonnx = partial(lowering, domain=QONNX)
_floor, _ceil = partial(t.apply, "FLOOR"), partial(t.apply, "CEIL")


def _by_magnitude(function: Callable[[Tensor], Tensor]) -> Callable[[Tensor], Tensor]:
    def rounded(x: Tensor) -> Tensor:
        size = function(t.absolute(x))
        return t.where(x < 0, -size, size)

    return rounded


_ROUNDINGS: dict[str, Callable[[Tensor], Tensor]] = {
    "ROUND": round_,
    "HALF_EVEN": round_,
    "HALF_UP": _by_magnitude(lambda x: _floor(x + 0.5)),
    "HALF_DOWN": _by_magnitude(lambda x: _ceil(x - 0.5)),
    "FLOOR": _floor,
    "CEIL": _ceil,
    "UP": _by_magnitude(_ceil),
    "DOWN": _by_magnitude(_floor),
}
# What to add, in steps, so that rounding to nearest does the job. It stays just short of a tie.
_ALMOST_HALF = 0.5 - 2.0**-10
_NUDGES = dict.fromkeys(("ROUND", "HALF_EVEN", "HALF_UP", "HALF_DOWN"), 0.0)
_NUDGES |= {"FLOOR": -_ALMOST_HALF, "CEIL": _ALMOST_HALF}


def _rounding(mode: str) -> Callable[[Tensor], Tensor]:
    require(mode.upper() in _ROUNDINGS, f"rounding_mode cannot be '{mode}'")
    return _ROUNDINGS[mode.upper()]


def _whole(x: Tensor, what: str, least: int = 1) -> int:
    number = x.item(what)
    require(least <= number <= 64 and number == int(number), f"{what} cannot be {number}")
    return int(number)


def _limits(bits: int, signed: int, narrow: int) -> tuple[int, int]:
    if signed:
        return -(1 << (bits - 1)) + bool(narrow), (1 << (bits - 1)) - 1
    return 0, (1 << bits) - 1 - bool(narrow)


def _as_integers(
    node: Node, x: Tensor, scale: Tensor, zero: Tensor, limits: tuple[int, int], nudge: float = 0
) -> Tensor | None:
    """Round to nearest by QUANTIZE and DEQUANTIZE, or return None if those are of no use here."""
    if not node.options.for_integers or x.data is not None or x.dtype != np.float32:
        return None
    if scale.data is None or zero.data is None or np.ptp(scale.data) or np.ptp(zero.data):
        return None
    step, point, (low, high) = float(scale.data.flat[0]), float(zero.data.flat[0]), limits
    for dtype in (np.int8, np.uint8, np.int16, np.uint16):
        least, most = np.iinfo(dtype).min, np.iinfo(dtype).max
        if step > 0 and point % 1 == 0 and least <= min(low, point) and max(high, point) <= most:
            parameters = t.constant(step, np.float32), t.constant(point, dtype)
            codes = quantize(x + nudge * step, *parameters)
            return dequantize(
                codes if limits == (least, most) else t.clamp(codes, *limits), *parameters
            )
    return None


def _on_its_steps(
    node: Node, y: Tensor, scale: Tensor, zero: Tensor, limits: tuple[int, int]
) -> Tensor:
    """Tell the quantiser the steps that `y` is already rounded to."""
    marked = _as_integers(node, y, scale, zero, limits)
    return y if marked is None else marked


def _bipolar(node: Node, is_high: Tensor, scale: Tensor, zero: Tensor) -> Tensor:
    y = t.where(is_high, (1 - zero) * scale, (-1 - zero) * scale)
    return _on_its_steps(node, y, scale, zero, (-128, 127))


@_qonnx(
    "IntQuant",
    "Quant",
    note="The bit width must be a constant. Integer targets need one scale and zero point for an "
    "activation, and may round a tie the other way.",
)
def int_quant(
    node: Node,
    x: Tensor,
    scale: Tensor,
    zero: Tensor,
    bit_width: Tensor,
    *,
    signed: int = 1,
    narrow: int = 0,
    rounding_mode: str = "ROUND",
) -> Tensor:
    scale, zero = t.cast(scale, x.dtype), t.cast(zero, x.dtype)
    bits, rounding = _whole(bit_width, "the bit width"), _rounding(rounding_mode)
    if bits == 1 and signed:
        return _bipolar(node, x / scale + zero >= 0, scale, zero)
    limits, nudge = _limits(bits, signed, narrow), _NUDGES.get(rounding_mode.upper())
    if nudge is not None and (y := _as_integers(node, x, scale, zero, limits, nudge)) is not None:
        return y.with_rank(max(scale.rank, zero.rank))
    codes = rounding(t.clamp(divide_for_rounding(x, scale) + zero, *limits))
    return _on_its_steps(node, (codes - zero) * scale, scale, zero, limits)


@_qonnx("BipolarQuant")
def bipolar_quant(node: Node, x: Tensor, scale: Tensor) -> Tensor:
    return _bipolar(node, x >= 0, t.cast(scale, x.dtype), t.constant(0, x.dtype))


@_qonnx("Trunc", note="Both versions. The bit widths must be constants.")
def trunc(
    node: Node,
    x: Tensor,
    scale: Tensor,
    zero: Tensor,
    input_bits: Tensor,
    *output: Tensor,
    rounding_mode: str = "FLOOR",
    signed: int = 1,
    narrow: int = 0,
) -> Tensor:
    """Lower either version. The second has an output scale before the output's bit width."""
    require(len(output) in (1, 2), "it needs five or six inputs")
    scale, zero = t.cast(scale, x.dtype), t.cast(zero, x.dtype)
    bits, rounding = _whole(output[-1], "the output's bit width"), _rounding(rounding_mode)
    codes = round_(divide_for_rounding(x, scale) + zero)
    if len(output) == 1:
        dropped = _whole(input_bits, "the input's bit width") - bits
        return (rounding(codes * 2.0**-dropped) - zero) * scale
    coarse = t.cast(output[0], x.dtype)
    factor = 2 ** -np.rint(np.log2(coarse.known("the output's scale") / scale.known("the scale")))
    limits, zero = _limits(bits, signed, narrow), zero * factor
    y = (rounding(t.clamp(codes * factor, *limits)) - zero) * coarse
    return _on_its_steps(node, y, coarse, zero, limits)


@_qonnx("FloatQuant", note="The format must be constant. Only with `saturation`.")
def float_quant(
    x: Tensor,
    scale: Tensor,
    exponent_bits: Tensor,
    mantissa_bits: Tensor,
    exponent_bias: Tensor,
    max_val: Tensor,
    *,
    rounding_mode: str = "ROUND",
    saturation: int = 1,
    has_inf: int = 0,
    has_nan: int = 0,
    has_subnormal: int = 0,
) -> Tensor:
    if not saturation:
        raise Unsupported(f"overflow to {'infinity' if has_inf else 'NaN'} is not supported")
    width, digits = (
        _whole(exponent_bits, "the exponent's width"),
        _whole(mantissa_bits, "the mantissa's width", 0),
    )
    lowest = 1 - _whole(exponent_bias, "the exponent's bias", -64)
    if width > 6:
        raise Unsupported("an exponent of more than 6 bits is not supported")
    highest = lowest + (1 << width) - 2
    largest = min((2 - 2.0**-digits) * 2.0**highest, max_val.item("max_val"))
    steps = 2.0 ** np.arange(lowest - digits, highest - digits + 1)
    scale = t.cast(scale, x.dtype)
    given = divide_for_rounding(x, scale)
    size = t.clamp(t.where(t.is_nan(given), 0, t.absolute(given)), 2.0**lowest, 2.0**highest)
    binade = t.cast(_floor(t.apply("LOG", size) / math.log(2)), np.int32) - lowest
    step = t.take(t.constant(steps, x.dtype), t.clamp(binade, 0, len(steps) - 1), 0)
    return t.clamp(_rounding(rounding_mode)(given / step) * step, -largest, largest) * scale


@_qonnx("MultiThreshold")
def multi_threshold(
    x: Tensor,
    thresholds: Tensor,
    *,
    out_scale: float = 1.0,
    out_bias: float = 0.0,
    data_layout: str = "NCHW",
    out_dtype: str = "",
) -> Tensor:
    axis = x.axis(-1 if data_layout.endswith("C") else 1)
    fits = thresholds.rank == 2 and thresholds.shape[0] in (1, x.shape[axis])
    require(fits, "the thresholds need one row, or one for each channel")
    rows = thresholds.reshape(thresholds.shape[0], *(1,) * (x.rank - axis - 1), -1)
    passed = t.cast(t.unsqueeze(x, -1) >= t.cast(rows, x.dtype), x.dtype)
    return t.squeeze(t.reduce("SUM", passed, [-1]), -1) * out_scale + out_bias
