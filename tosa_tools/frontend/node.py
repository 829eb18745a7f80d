"""What a lowering may ask about its node and the conversion."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import onnx

from tosa_tools.frontend.containers import Item
from tosa_tools.targets.registry import Target

LONGEST_UNROLLED = 1024


@dataclass(frozen=True)
class LoweringOptions:
    target: Target
    rnn: str  # 'auto', 'unroll' or 'loop'.

    def prefers_loop(self, steps: int) -> bool:
        if self.rnn == "auto":
            return steps > LONGEST_UNROLLED and self.target.has_control_flow
        return self.rnn == "loop"


@dataclass(frozen=True)
class Node:
    op_type: str
    opset: int
    options: LoweringOptions
    readers: Sequence[set[str]]  # For each output, the operator types that read it; '' is the edge.
    # From a body, its inputs, and which of its outputs to compute (None for all), to those.
    lower_graph: Callable[[onnx.GraphProto, Sequence[Item], Sequence[int] | None], list[Item]]
    # Tries one way to lower a body. If that is refused, it gives None and leaves no trace.
    attempt: Callable[[Callable[[], list[Item]]], list[Item] | None]
    warn: Callable[[str], None]

    @property
    def output_count(self) -> int:
        return len(self.readers)

    @property
    def feeds_a_step(self) -> bool:
        """Whether a reader would turn a last-place error in a whole number into another number."""
        return bool(
            self.readers[0] & {"Floor", "Ceil", "Round", "Cast", "CastLike", "Equal", "Mod"}
        )

    def warn_unless_fp32(self, attribute: str, element_type: int) -> None:
        """Warns if an attribute asks for another type for the steps inside the node."""
        if element_type not in (onnx.TensorProto.UNDEFINED, onnx.TensorProto.FLOAT):
            self.warn(f"it is computed in fp32, although {attribute} asks for another type")

    def wants(self, output: int) -> bool:
        """Whether anything reads this output. A lowering may return None for one that is not."""
        return output < len(self.readers) and bool(self.readers[output])
