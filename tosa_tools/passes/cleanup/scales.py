"""Folds constant scales and shifts, such as batch normalisation, into the weights beside them."""

import numpy as np

from tosa_tools.ir.builder import constant
from tosa_tools.ir.editing import Editor
from tosa_tools.ir.graph import Block, Operator, Value
from tosa_tools.passes.rewriting import rewrite
from tosa_tools.spec.declaration import Trait
from tosa_tools.spec.types import Array, DType

_WEIGHTED = ("CONV2D", "DEPTHWISE_CONV2D", "CONV3D", "TRANSPOSE_CONV2D", "MATMUL")
# The weight axes that an operator sums over. For other kinds, they are all but axis 0.
_SUMMED_AXES = {"DEPTHWISE_CONV2D": (0, 1), "MATMUL": (1,)}
_MODERATE = 2.0**20  # Larger factors may be kept apart on purpose, to stay within range.


def _along_outputs(operator: Operator, per_channel: Array) -> Array:
    """Reshape one factor per output channel, or a single one, to broadcast against the weights."""
    weights = operator.inputs[1]
    if per_channel.size == 1 or operator.kind == "MATMUL":
        return per_channel.ravel()
    if operator.kind == "DEPTHWISE_CONV2D":
        return per_channel.reshape(weights.shape[2:])
    return per_channel.reshape(-1, *(1,) * (weights.rank - 1))


def _operands(operator: Operator) -> tuple[Value, Value]:
    """Return the two operands, with a constant in second place if the operator is commutative."""
    first, second = operator.inputs[:2]
    return (second, first) if first.data is not None and operator.kind != "SUB" else (first, second)


def _channel_constant(operator: Operator) -> Array | None:
    """Return the second operand if it is a finite constant that varies only along the last axis."""
    source, other = _operands(operator)
    if other.data is None or source.shape != operator.output.shape or not source.dtype.is_float:
        return None
    if other.size != (other.shape or (1,))[-1] or not np.isfinite(other.data).all():
        return None
    return other.data.astype(np.float32).ravel()


def _rounded(exact: Array, like: Value, within: tuple[int, ...] | None = None) -> Value | None:
    """Return `exact` as a constant with the type of `like`.

    Return None if that overflows, or if a whole channel underflows. `within` names the axes that
    one channel spans.
    """
    stored = exact.astype(like.dtype.numpy, copy=False)
    if not np.isfinite(stored).all():
        return None
    if stored is not exact:
        error, peak = np.abs(stored - exact).max(within), np.abs(exact).max(within)
        if (error > peak * 2.0**-8).any():
            return None
    return constant(stored, like.dtype)


def _scaled(editor: Editor, operator: Operator, factor: Array) -> Value | None:
    """Return the operator's weights times `factor`, or None if they cannot be scaled."""
    weights = operator.inputs[1]
    if weights.data is None or editor.use_count(weights) > 1:  # Shared weights stay shared.
        return None
    summed_over = _SUMMED_AXES.get(operator.kind, tuple(range(1, weights.rank)))
    return _rounded(weights.data * _along_outputs(operator, factor), weights, summed_over)


def _fold_after(editor: Editor, operator: Operator) -> Value | None:
    """Fold a constant MUL, ADD or SUB into the convolution or MATMUL before it."""
    weighted = editor.sole_use(_operands(operator)[0], *_WEIGHTED)
    if weighted is None or (number := _channel_constant(operator)) is None:
        return None
    source, weights, bias = weighted.inputs[:3]
    if weighted.kind == "MATMUL":
        scaled = _scaled(editor, weighted, number) if operator.kind == "MUL" else None
        return scaled and editor.copy(weighted, source, scaled)
    if bias.data is None:
        return None
    if operator.kind == "MUL":
        scaled, moved = _scaled(editor, weighted, number), _rounded(bias.data * number, bias)
    else:
        scaled, moved = (
            weights,
            _rounded(bias.data + (number if operator.kind == "ADD" else -number), bias),
        )
    return scaled and moved and editor.copy(weighted, source, scaled, moved)


def _fold_before(editor: Editor, operator: Operator) -> Value | None:
    """Fold a MUL by a constant scalar into the weights of the convolution after it."""
    scale = editor.sole_use(operator.inputs[0], "MUL")
    if scale is None or (number := _channel_constant(scale)) is None or number.size > 1:
        return None
    scaled = _scaled(editor, operator, number)
    return scaled and editor.copy(operator, _operands(scale)[0], scaled)


def _merge_factors(editor: Editor, operator: Operator) -> Value | None:
    earlier = editor.sole_use(_operands(operator)[0], "MUL")
    if earlier is None or operator.kind != "MUL" or operator.output.dtype is not DType.FP32:
        return None
    first, second = _channel_constant(earlier), _channel_constant(operator)
    if first is None or second is None:
        return None
    sizes = np.abs(np.concatenate([first, second]))
    if sizes.min() < 1 / _MODERATE or sizes.max() > _MODERATE:
        return None
    source = _operands(earlier)[0]
    factor = (first * second).reshape([*(1,) * (source.rank - 1), -1][: source.rank])
    return editor.copy(operator, source, constant(factor, source.dtype))


def _fold(editor: Editor, operator: Operator) -> Value | None:
    if operator.kind in ("MUL", "ADD", "SUB"):
        return _fold_after(editor, operator) or _merge_factors(editor, operator)
    return _fold_before(editor, operator) if operator.has(Trait.CONVOLUTION) else None


def fold_scales(block: Block) -> None:
    with np.errstate(over="ignore"):
        rewrite(block, _fold)
