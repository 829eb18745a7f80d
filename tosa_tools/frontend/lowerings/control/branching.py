"""Lowers If."""

from collections.abc import Sequence

from onnx import GraphProto

from tosa_tools.frontend import tensors as t
from tosa_tools.frontend.containers import Item, only_tensors
from tosa_tools.frontend.errors import Unsupported, require
from tosa_tools.frontend.node import Node
from tosa_tools.frontend.registry import lowering
from tosa_tools.frontend.tensors import Tensor


def scalar_condition(condition: Item) -> Tensor:
    """Check that a condition is a single bool, and return it at rank 0."""
    (truth,) = only_tensors([condition], "the condition")
    require(truth.dtype.kind == "b" and truth.size == 1, "the condition must be one bool")
    return truth.reshape()


def select_all(
    condition: Tensor, some: Sequence[Tensor], others: Sequence[Tensor], what: str
) -> list[Tensor]:
    """Select each tensor of `some` if the condition holds, or else its partner in `others`."""
    for a, b in zip(some, others, strict=True):
        if a.shape != b.shape:
            shapes = f"{list(a.shape)} and {list(b.shape)}"
            raise Unsupported(f"{what} must agree for TOSA, but have shapes {shapes}")
    return [a if a is b else t.where(condition, a, b) for a, b in zip(some, others, strict=True)]


@lowering(
    "If",
    note="On a run-time value, both branches must give tensors of the same shapes. "
    "A target without COND_IF computes both.",
)
def if_(
    node: Node, condition: Tensor, *, then_branch: GraphProto, else_branch: GraphProto
) -> list[Item | None]:
    condition = scalar_condition(condition)
    wanted = [index for index in range(node.output_count) if node.wants(index)]

    def lower(branch: GraphProto) -> list[Tensor]:
        return only_tensors(node.lower_graph(branch, (), wanted), "the result of a run-time branch")

    results: Sequence[Item]
    if condition.data is not None:
        results = node.lower_graph(then_branch if condition.data else else_branch, (), wanted)
    elif node.options.target.has_control_flow:
        results = t.branch(condition, lambda: lower(then_branch), lambda: lower(else_branch))
    else:
        first = t.speculate(condition, lambda: lower(then_branch))
        second = t.speculate(~condition, lambda: lower(else_branch))
        results = select_all(condition, first, second, "the results of the two branches")
    return [*map(dict(zip(wanted, results, strict=True)).get, range(node.output_count))]
