"""Defines the context that a lowering gets about its node and the conversion."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import onnx

from tosa_tools.devices.target import Target
from tosa_tools.frontend.containers import Item
from tosa_tools.frontend.errors import Unsupported
from tosa_tools.support.diagnostics import Diagnostic

LONGEST_UNROLLED = 1024


@dataclass(frozen=True)
class LoweringOptions:
    target: Target
    rnn: str  # 'auto', 'unroll' or 'loop'.
    for_integers: bool = False  # Whether the graph will be quantised.
    unsuited: frozenset[str] = frozenset()  # The nodes that lower, but that the device lacks.

    @property
    def may_loop(self) -> bool:
        """Return whether a search may be a loop that ends early. An NPU leaves it to the CPU."""
        return self.target.has_control_flow or self.target.has_cpu

    def prefers_loop(self, steps: int) -> bool:
        if self.rnn == "auto":
            return steps > LONGEST_UNROLLED and self.target.has_control_flow
        return self.rnn == "loop"


@dataclass(frozen=True)
class Node:
    op_type: str
    opset: int
    options: LoweringOptions
    # For each output, the operator types that consume it. '' stands for a graph output.
    readers: Sequence[set[str]]
    # Lowers a subgraph, given its inputs and the indices of the outputs to return (None for all).
    lower_graph: Callable[[onnx.GraphProto, Sequence[Item], Sequence[int] | None], list[Item]]
    # Tries one way to lower a subgraph. If that is unsupported, it undoes it and returns None.
    attempt: Callable[[Callable[[], list[Item]]], list[Item] | None]
    warn: Callable[[str], None]
    # Describes a fault of this node, for when only later nodes can show whether it matters.
    diagnose: Callable[[Unsupported], Diagnostic]
    result_name: str | None  # The name of its first output, if the node is in the main graph.
    # The first outputs of the main graph's node that it belongs to, and of the node itself.
    place: tuple[str, str]

    @property
    def output_count(self) -> int:
        return len(self.readers)

    @property
    def feeds_discontinuous_op(self) -> bool:
        """Return whether a discontinuous operator, such as Floor, consumes the first output.

        It would turn a last-place error in a whole number into a different number.
        """
        return bool(
            self.readers[0] & {"Floor", "Ceil", "Round", "Cast", "CastLike", "Equal", "Mod"}
        )

    def warn_unless_fp32(self, attribute: str, element_type: int) -> None:
        """Warn if an attribute asks for the node to compute in a type other than fp32."""
        if element_type not in (onnx.TensorProto.UNDEFINED, onnx.TensorProto.FLOAT):
            self.warn(f"it is computed in fp32, although {attribute} asks for another type")

    def wants(self, output: int) -> bool:
        """Return whether anything reads this output. If not, a lowering may return None for it."""
        return output < len(self.readers) and bool(self.readers[output])
