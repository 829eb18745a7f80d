"""Bounds the work that a model can ask for, since a tiny file can stand for endless work."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from math import prod

from tosa_tools.ir.graph import Operator
from tosa_tools.ir.provenance import Origin
from tosa_tools.support.diagnostics import Diagnostic
from tosa_tools.support.errors import cannot_convert
from tosa_tools.support.messages import Message, Option, Placeholder

OPERATORS = 250_000
# Folding may make so many bytes, and so many times the bytes of the model's own constants.
_IN_ALL, _IN_ALL_PER_STORED = 512 << 20, 64
_AT_ONCE, _AT_ONCE_PER_STORED = 64 << 20, 8
_REPEATED = 4  # A constant that repeats its elements takes no memory until it is read.
_TERMS_PER_BYTE = 16  # A sum of products takes time, however small its result is.


@dataclass
class Budget:
    """Each limit is multiplied by `factor`."""

    factor: float = 1.0
    node: Origin | None = None  # The one that is being lowered.
    stored: int = 0  # The bytes of the model's own constants.
    _folded: float = 0
    operators: int = 0  # Those that expansion has made.

    def _refuse(self, message: str) -> None:
        hint = Message(
            "if that is meant, raise the limits with ", Option("budget", Placeholder("FACTOR"))
        )
        place = vars(self.node) if self.node else {}
        raise cannot_convert([Diagnostic("over-budget", message, hint=hint, **place)])

    def check_constant(self, size: int, is_repeated: bool = False) -> None:
        """Refuse a constant of so many bytes, before it is computed or its repeats are copied."""
        self._check_bytes("it folds to a constant", size, _REPEATED if is_repeated else 1)

    def check_trial(self, size: int) -> None:
        """Refuse to run operators on a tensor of so many bytes."""
        self._check_bytes("its integer form must be tried on a tensor", size)

    def _check_bytes(self, what: str, size: int, times: int = 1) -> None:
        if size > (most := (_AT_ONCE + _AT_ONCE_PER_STORED * self.stored) * self.factor * times):
            self._refuse(f"{what} of {size >> 20:,} MiB, and the most is {int(most) >> 20:,}")

    def fold(self, size: int, terms: int = 0) -> None:
        """Count a folded constant of so many bytes, whose elements add up so many terms in all."""
        self.check_constant(size)
        self._folded += size + terms / _TERMS_PER_BYTE
        if self._folded > (most := (_IN_ALL + _IN_ALL_PER_STORED * self.stored) * self.factor):
            self._refuse(f"folding constants takes more work than making {int(most) >> 20:,} MiB")

    def check_operators(self, count: int) -> None:
        """Refuse so many more operators, before they are made."""
        if self.operators + count > (most := int(OPERATORS * self.factor)):
            self._refuse(f"the model expands to over {most:,} operators")

    def expand(self, count: int) -> None:
        self.check_operators(count)
        self.operators += count

    def turns(self, count: int) -> Iterator[int]:
        """Count up to `count`, and refuse once the turns that are left would expand too far."""
        for number in range(count):
            before = self.operators
            yield number
            self.check_operators((self.operators - before) * (count - number - 1))


_budget = ContextVar[Budget]("budget")


def budget_for(node: Origin | None) -> Budget:
    """Return the budget, and have it name this node if it refuses."""
    found = budget()
    found.node = node
    return found


def check_average_as_convolution(pool: Operator) -> None:
    """Refuse an AVG_POOL2D whose weights, or factors for each window, would be too large."""
    x = pool.inputs[0]
    largest = max(prod(pool.attributes["kernel"]) * x.shape[3], prod(pool.output.shape[1:3]))
    budget_for(pool.origin).check_constant(largest * x.dtype.numpy.itemsize)


def budget() -> Budget:
    return _budget.get(None) or Budget()


@contextmanager
def spending(given: Budget) -> Iterator[None]:
    token = _budget.set(given)
    try:
        yield
    finally:
        _budget.reset(token)
