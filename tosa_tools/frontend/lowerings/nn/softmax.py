"""Lowers Softmax and LogSoftmax."""

from math import prod

from tosa_tools.frontend import tensors as t
from tosa_tools.frontend.node import Node
from tosa_tools.frontend.registry import lowering
from tosa_tools.frontend.tensors import Tensor


def softmax(x: Tensor, *axes: int) -> Tensor:
    """Emit a softmax over the axes, in the pattern that the quantiser recognises."""
    powers = t.apply("EXP", x - t.reduce("MAX", x, axes))
    return powers * t.apply("RECIPROCAL", t.reduce("SUM", powers, axes))


def _log_softmax(x: Tensor, axis: int) -> Tensor:
    shifted = x - t.reduce("MAX", x, [axis])
    return shifted - t.apply("LOG", t.reduce("SUM", t.apply("EXP", shifted), [axis]))


@lowering("Softmax", "LogSoftmax", since=13, precise=True)
def along_one_axis(node: Node, x: Tensor, *, axis: int = -1) -> Tensor:
    return softmax(x, axis) if node.op_type == "Softmax" else _log_softmax(x, axis)


@lowering("Softmax", "LogSoftmax", precise=True)
def along_trailing_axes(node: Node, x: Tensor, *, axis: int = 1) -> Tensor:
    """Lower the form before opset 13, which treats `axis` and all later axes as one."""
    axis = x.axis(axis)
    long = [at for at in range(axis, x.rank) if x.shape[at] != 1] or [axis]
    if len(long) == 1:
        return along_one_axis(node, x, axis=long[0])
    rows = x.reshape(*x.shape[:axis], prod(x.shape[axis:]))
    return along_one_axis(node, rows).reshape(*x.shape)
