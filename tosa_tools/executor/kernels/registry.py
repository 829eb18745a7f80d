"""Registers the kernel of each operator.

A registered function takes an operator and returns its kernel. It may read the data of every
operand that the specification calls constant; the kernel gets the other operands, in order.
A kernel never writes to an operand, and returns one array, or a tuple of several.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

from tosa_tools.ir.graph import Operator
from tosa_tools.spec.types import DType
from tosa_tools.support.errors import ExecutionError, UnpredictableError

Kernel = Callable[..., Any]
Prepare = Callable[[Operator], Kernel]
Scratch = Callable[[Operator], int]


class KernelError(Exception):
    """Ends a run. The caller adds the operator's location, and raises it as the class `public`."""

    def __init__(self, message: str, public: type[ExecutionError] = ExecutionError) -> None:
        super().__init__(message)
        self.public = public


def unpredictable(reason: str) -> KernelError:
    return KernelError(f"the result is unpredictable: {reason}", UnpredictableError)


def usual_scratch(operator: Operator) -> int:
    """Return the bytes for a copy of the largest tensor, or two 64-bit ones if a kernel widens."""
    largest = max(v.size for v in (*operator.inputs, *operator.outputs) if v.data is None)
    plain = operator.inputs[0].dtype is DType.FP32 and operator.output.dtype is DType.FP32
    return largest * (4 if plain else 16)


def wide_scratch(operator: Operator) -> int:
    """Return the bytes for several 64-bit copies of the largest tensor."""
    return 32 * max(v.size for v in (*operator.inputs, *operator.outputs) if v.data is None)


def no_scratch(operator: Operator) -> int:
    return 0


class Entry(NamedTuple):
    prepare: Prepare
    scratch: Scratch  # An estimate of the bytes that the kernel needs besides its results.


KERNELS: dict[str, Entry] = {}


def kernel(*kinds: str, scratch: Scratch = usual_scratch) -> Callable[[Prepare], Prepare]:
    def register(prepare: Prepare) -> Prepare:
        KERNELS.update(dict.fromkeys(kinds, Entry(prepare, scratch)))
        return prepare

    return register
