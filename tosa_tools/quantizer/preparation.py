"""Rewrites float operators into those that have the best integer form."""

from math import prod

import numpy as np

from tosa_tools.devices.ethos_u.cheap_forms import MAX_WINDOW
from tosa_tools.executor.kernels.pooling import window_extents
from tosa_tools.ir.budget import check_allocation
from tosa_tools.ir.builder import constant, zero
from tosa_tools.ir.editing import Editor
from tosa_tools.ir.graph import Block, Operator, Value
from tosa_tools.passes.layout.shuffles import before_reshapes
from tosa_tools.passes.rewriting import rewrite
from tosa_tools.quantizer.analysis.consumers import find_consumer_params
from tosa_tools.quantizer.planning.rules import before_steep_functions, is_recurrent
from tosa_tools.spec.declaration import Trait
from tosa_tools.spec.types import Array, DType, Shape

_PREPARED = ("MATMUL", "REDUCE_SUM", "AVG_POOL2D", "MUL")
_LARGEST_AVERAGE = 1 << 15  # Elements, so that a sum of INT16 fits INT32.
_FEWEST_PIXELS = 16  # For fewer, a filter's table of scales takes longer to read than the factors.


def _dequantized_from(value: Value) -> Operator | None:
    while value.producer and (value.producer.has(Trait.MOVEMENT) or value.made_by("REDUCE_SUM")):
        value = value.producer.inputs[0]
    return value.made_by("DEQUANTIZE")


def _filter(
    editor: Editor,
    kind: str,
    x: Value,
    weights: Value,
    bias: Value | None = None,
    **geometry: tuple[int, ...],
) -> Value:
    none = zero(x.dtype)
    settings = {"pad": (0, 0, 0, 0), "stride": (1, 1), "dilation": (1, 1)} | geometry
    return editor.emit(
        kind, x, weights, bias or none, none, none, dtype=x.dtype, acc_type=DType.FP32, **settings
    )


def _as_convolution(editor: Editor, operator: Operator) -> Value | None:
    """Write a MATMUL with constant weights as a CONV2D.

    Only CONV2D takes int8 weights with 16-bit data and a bias, and NPUs run it much faster.
    """
    x, weights = operator.inputs[:2]
    if x.data is not None and weights.data is None and x.shape[0] == 1:  # Swap the two, transposed.
        x, weights = (editor.transpose(value, (0, 2, 1)) for value in (weights, x))
        product = _dense(editor, x, weights, operator.output.dtype)
        return editor.transpose(product, (0, 2, 1))
    if weights.data is None or weights.shape[0] > 1:
        return None
    return _dense(editor, x, weights, operator.output.dtype)


def _dense(editor: Editor, x: Value, weights: Value, dtype: DType) -> Value:
    assert weights.data is not None
    kernel = constant(weights.data[0].T[:, None, None, :])
    y = _filter(editor, "CONV2D", editor.reshape(x, (1, *x.shape)), kernel)
    return editor.cast(editor.reshape(y, y.shape[1:]), dtype)


def _window_sums(editor: Editor, x: Value, kernel: Shape, **geometry: tuple[int, ...]) -> Value:
    ones = constant(np.ones((*kernel, x.shape[3], 1)), x.dtype)
    return _filter(editor, "DEPTHWISE_CONV2D", x, ones, None, **geometry)


def _by_channel(operator: Operator) -> tuple[Value, Array] | None:
    """Return the tensor and the constant, if that is finite and varies only along the last axis."""
    for x, other in (operator.inputs[:2], operator.inputs[1::-1]):
        is_vector = (
            other.rank and other.size == other.shape[-1] and x.shape == operator.output.shape
        )
        if (
            is_vector
            and x.data is None
            and other.data is not None
            and np.isfinite(other.data).all()
        ):
            return x, other.data.ravel()
    return None


def _scale_by_filter(editor: Editor, operator: Operator, everything: bool) -> Value | None:
    """Write a factor for each channel as a filter. A MUL would fetch it again for each pixel."""
    if not (found := _by_channel(operator)) or operator.output.dtype is not DType.FP32:
        return None
    (x, factors), offsets = found, np.zeros(1, np.float32)
    if x.size // x.shape[-1] < _FEWEST_PIXELS or not np.ptp(factors) or is_recurrent(operator):
        return None
    if (
        (shift := editor.sole_use(x, "ADD", "SUB"))
        and (found := _by_channel(shift))
        and found[0] is shift.inputs[0]
    ):
        x, offsets = found[0], found[1] * factors * (1 if shift.kind == "ADD" else -1)
    # A filter reads at most 16 bits, and a MUL can take the unrounded result of another.
    source = before_reshapes(x)
    is_narrow = (
        source.made_by("CLAMP", "DEQUANTIZE", "MAX_POOL2D", "CONCAT")
        or not source.producer
        or editor.use_count(x) > 1
    )
    if not (is_narrow and (everything or _dequantized_from(x))):
        return None
    rows = editor.reshape(x, x.shape if x.rank == 4 else (1, 1, x.size // x.shape[-1], x.shape[-1]))
    weights = constant(factors.reshape(1, 1, -1, 1))
    y = _filter(editor, "DEPTHWISE_CONV2D", rows, weights, constant(offsets))
    return editor.reshape(y, operator.output.shape)


def _average_as_sum(editor: Editor, operator: Operator) -> Value:
    """Write an average as an exact sum times one over the count, so that it rounds only once."""
    x, about = operator.inputs[0], operator.attributes
    area = prod(about["kernel"])
    if area > MAX_WINDOW and about["kernel"] == x.shape[1:3] and not any(about["pad"]):
        rows = editor.reshape(x, (x.shape[0], 1, area, x.shape[3]))
        total = editor.emit("REDUCE_SUM", rows, axis=2)
    else:
        for shape in (*about["kernel"], x.shape[3]), operator.output.shape[1:3]:
            check_allocation(shape, x.dtype.numpy.itemsize)
        total = _window_sums(editor, x, about["kernel"], pad=about["pad"], stride=about["stride"])
    counts = [ends - starts for starts, ends in (window_extents(operator, axis) for axis in (1, 2))]
    shares = 1 / np.outer(*counts)
    shares = shares if np.ptp(shares) else shares[:1, :1]
    return editor.multiply(total, constant(shares[None, :, :, None], x.dtype))


def _continued_sums(block: Block) -> set[Value]:
    """Find the sums that are only summed further, over a neighbouring axis."""
    return {
        value
        for value, (reader, *others) in block.users().items()
        if (first := value.made_by("REDUCE_SUM"))
        and reader.kind == "REDUCE_SUM"
        and abs(first.attributes["axis"] - reader.attributes["axis"]) == 1
        and not (others or value in block.outputs)
    }


def _sum_by_window(editor: Editor, operator: Operator, continued: set[Value]) -> Value | None:
    """Write a sum over neighbouring axes before the channels as a convolution."""
    x, axes = operator.inputs[0], [operator.attributes["axis"]]
    while x in continued and (inner := x.producer):
        x, axes = inner.inputs[0], sorted([*axes, inner.attributes["axis"]])
    before, window = prod(x.shape[: axes[0]]), x.shape[axes[0] : axes[-1] + 1]
    channels = x.size // (before * prod(window))
    if channels == 1 or prod(window) > MAX_WINDOW:
        return None
    kernel = window if before == 1 and len(window) == 2 else (1, prod(window))
    rows = editor.reshape(x, (1, before * kernel[0], kernel[1], channels))
    return editor.reshape(_window_sums(editor, rows, kernel), operator.output.shape)


def prepare(block: Block, everything: bool) -> None:
    """Rewrite all operators if `everything` becomes integer, else those on dequantised data."""
    consumer_params, wide = find_consumer_params(block), before_steep_functions(block.operators)
    continued = _continued_sums(block)

    def rule(editor: Editor, operator: Operator) -> Value | None:
        if operator.kind not in _PREPARED or not operator.output.dtype.is_float:
            return None
        if operator.kind == "MUL":
            return (
                None if operator.output in wide else _scale_by_filter(editor, operator, everything)
            )
        source = _dequantized_from(operator.inputs[operator.inputs[0].data is not None])
        if not (everything or source):
            return None
        if operator.kind == "MATMUL":
            return _as_convolution(editor, operator)
        if operator.kind == "REDUCE_SUM":
            is_kept = operator.output in wide or operator.output in continued
            return None if is_kept else _sum_by_window(editor, operator, continued)
        too_coarse = False
        if source and (wanted := consumer_params.get(operator.output)):
            given = source.quant_params  # AVG_POOL2D rounds at this step, or at 1/128 for INT8.
            too_coarse = given.scale / (128 if given.dtype is DType.INT8 else 1) > wanted.scale
        too_large = prod(operator.attributes["kernel"]) > _LARGEST_AVERAGE
        return _average_as_sum(editor, operator) if too_coarse or too_large else None

    rewrite(block, rule)
