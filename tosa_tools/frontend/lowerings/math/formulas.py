"""Tells the range checks what the several steps of a lowering amount to."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager

import numpy as np

from tosa_tools.frontend import tensors as t
from tosa_tools.frontend.facts import Formula, Range
from tosa_tools.frontend.tensors import Tensor
from tosa_tools.frontend.tensors.core import builder


def with_result_range(
    compute: Callable[..., Tensor], operands: Sequence[Tensor], result_range: Callable[..., Range]
) -> Tensor:
    """Call `compute` on the operands in 32 bits, and return its result in the first one's type.

    The range checks then ask `result_range`, and skip the steps in between.
    """
    dtype, narrow = operands[0].dtype, [*map(_in_32_bits, operands)]
    result = compute(*narrow)
    if result.source is not None and all(result.source is not x.source for x in narrow):
        values = tuple(x.source or x.reshape(-1).value for x in narrow)
        t.facts().formulas[result.source] = Formula(values, result_range)
        if dtype.itemsize == 8:
            t.facts().wide.add(result.source)
    return t.cast(result, dtype)


def _in_32_bits(x: Tensor) -> Tensor:
    dtype = np.float32 if x.is_float else np.int32
    if x.source is None and x.size and x.dtype.itemsize == 8:
        # Unlike a cast, this refuses a constant that does not fit.
        return t.wrap(x.reshape(-1).value, dtype).reshape(*x.shape)
    return t.cast(x, dtype)


@contextmanager
def correcting() -> Iterator[None]:
    """Note that the operators of the `with` block only mend the last digit of a result."""
    first = len(builder().operators)
    yield
    t.facts().corrections.update(operator.output for operator in builder().operators[first:])
