"""What a lowering may ask about its node and the conversion."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import onnx

from tosa_tools.converter.tensors import Tensor
from tosa_tools.spec.targets import Target


@dataclass(frozen=True)
class Options:
    target: Target
    rnn: str  # 'auto', 'unroll' or 'loop'.


@dataclass(frozen=True)
class Node:
    op_type: str
    opset: int
    options: Options
    readers: Sequence[set[str]]  # For each output, the operator types that read it; '' is the edge.
    lower_graph: Callable[[onnx.GraphProto, Sequence[Tensor]], list[Tensor]]
    warn: Callable[[str], None]

    @property
    def output_count(self) -> int:
        return len(self.readers)

    def wants(self, output: int) -> bool:
        """Whether anything reads this output. A lowering may return None for one that is not."""
        return output < len(self.readers) and bool(self.readers[output])
