"""If."""

from onnx import GraphProto

from tosa_tools.converter import tensors as t
from tosa_tools.converter.node import Node
from tosa_tools.converter.refusal import require
from tosa_tools.converter.registry import lowering
from tosa_tools.converter.tensors import Tensor


@lowering("If", note="On a run-time value, both branches must give the same shapes.")
def if_(
    node: Node, condition: Tensor, *, then_branch: GraphProto, else_branch: GraphProto
) -> list[Tensor]:
    require(condition.dtype.kind == "b" and condition.size == 1, "the condition must be one bool")
    if condition.data is not None or not node.options.target.has_control_flow:
        return node.lower_graph(then_branch if condition.item("the condition") else else_branch, ())
    return t.branch(
        condition,
        lambda: node.lower_graph(then_branch, ()),
        lambda: node.lower_graph(else_branch, ()),
    )
