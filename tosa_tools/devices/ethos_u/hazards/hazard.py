"""Describes one place where Vela would go wrong, and the cheapest way round it."""

from dataclasses import dataclass
from enum import Enum, auto

from tosa_tools.ir.graph import Operator


class Remedy(Enum):
    COPY_OPERAND = auto()  # The operator reads that operand from a copy that Vela cannot remove.
    COPY_RESULT = auto()  # Whatever reads the operator's result does.
    COPY_OUTPUT = auto()  # Only the block's outputs do.
    MULTIPLY_OR_COPY_OPERAND = auto()  # The RESCALE is written as a MUL, where that is exact.
    MULTIPLY_OR_COPY_RESULT = auto()
    RESCALE_PARTS = auto()  # The RESCALE moves before the CONCAT, PAD or TILE that it reads.
    ADJUST_BIAS = auto()  # The convolution's input zero point moves into its bias.
    RESCALE_LAST = auto()  # The RESHAPE or TRANSPOSE moves before the RESCALE that it reads.
    SPLIT_COPY = auto()  # The operator moves its data in parts with a shorter last axis.
    PAD_FIRST = auto()  # The convolution's padding moves into a PAD.
    LOWER_RANK = auto()  # The elementwise operator works on tensors of rank 4.
    PAD_EXCESS = auto()  # Only the padding that the NPU cannot do moves into a PAD.
    VARY_WEIGHTS = auto()  # The same weights are stored in other bytes.
    COVER_STRIDE = auto()  # The windows grow, or move closer, until they leave no gaps.
    SPLIT_BATCH = auto()  # Each image of the batch gets its own operator.
    SWAP_OPERANDS = auto()
    REORDER_LAST = auto()  # The TRANSPOSE or REVERSE before the activation moves after it.
    RESHAPE_AROUND_AXIS = auto()  # The operator gets the three axes that Vela would give it.


@dataclass(frozen=True)
class Hazard:
    operator: Operator
    reason: str  # Completes a sentence that begins with "Vela".
    remedy: Remedy = Remedy.COPY_OPERAND
    operand: int = 0
    variant: int = 0  # Operators with different variants need different weights.
