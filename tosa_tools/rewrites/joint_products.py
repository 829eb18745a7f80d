"""Turns the sum of two dense layers, as in one step of a recurrent cell, into one layer.

An NPU reads 10 bytes of bias and scale for each result, which is much beside a few coarse weights.
"""

from collections.abc import Sequence
from functools import partial

import numpy as np

from tosa_tools.ir.builder import constant, filled
from tosa_tools.ir.editing import Editor
from tosa_tools.ir.graph import Block, Operator, Value
from tosa_tools.passes.rewriting import rewrite
from tosa_tools.quantizer.analysis.filters import has_constant_weights, is_dense
from tosa_tools.quantizer.calibration.channels import ChannelStatistics
from tosa_tools.spec.types import DType

_FEWEST_RESULTS = 128  # For fewer, joining the inputs costs more than it saves.
_WIDEST_PEAKS = 32  # The ratio beyond which one input would leave too few bits to the other.


def _product(editor: Editor, x: Value) -> Operator | None:
    while reshape := editor.sole_use(x, "RESHAPE"):
        x = reshape.inputs[0]
    found = editor.sole_use(x, "CONV2D")
    if not (found and has_constant_weights(found) and is_dense(found) and x.dtype is DType.FP32):
        return None
    is_own = editor.use_count(found.inputs[1]) == 1 and found.inputs[2].data is not None
    return found if is_own and x.size == x.shape[3] >= _FEWEST_RESULTS else None


def find_sums(block: Block) -> dict[Operator, list[Operator]]:
    """Map each ADD of two products of a vector to those products."""
    editor, found = Editor(block), {}
    for total in (operator for operator in block.operators if operator.kind == "ADD"):
        products = [product for x in total.inputs if (product := _product(editor, x))]
        if [product.output.size for product in products] == [total.output.size] * 2:
            found[total] = products
    return found


def balance(seen: Sequence[ChannelStatistics]) -> float | None:
    """Return the factor for the first input with which the weights of both want the same step."""
    first, second = (float(np.sqrt(each.variance.mean())) for each in seen)
    if not (first and second):
        return None
    peaks = [max(each.high.max(), -each.low.min()) for each in seen]
    ratio = peaks[0] * second / first / peaks[1]
    return second / first if 1 / _WIDEST_PEAKS <= ratio <= _WIDEST_PEAKS else None


def join_products(block: Block, factors: Sequence[float | None]) -> None:
    """Join the products of each sum that has a factor, in the order of `find_sums`."""
    sums = zip(find_sums(block).items(), factors, strict=True)
    chosen = {total: partial(_joined, products, x) for (total, products), x in sums if x}
    rewrite(block, lambda editor, op: chosen[op](editor, op) if op in chosen else None)


def _joined(products: Sequence[Operator], factor: float, editor: Editor, total: Operator) -> Value:
    first, second = products
    editor.inherit(first)
    x = editor.multiply(first.inputs[0], filled(factor, DType.FP32, 4))
    x = editor.emit("CONCAT", x, second.inputs[0], axis=3)
    weights = np.concatenate([first.setting(1) / factor, second.setting(1)], 3)
    operands = constant(weights, DType.FP32), constant(first.setting(2) + second.setting(2))
    return editor.reshape(editor.copy(first, x, *operands), total.output.shape)
