"""Bounds the work that a model can ask for, since a tiny file can stand for endless work.

`Builder.append` counts each operator, and the making of a constant counts its bytes. To be refused
before the work, call `check_allocation` ahead of a large array, and take a long loop in `turns`.
"""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from math import inf, prod
from typing import NoReturn, TypeVar
from weakref import WeakValueDictionary

import numpy as np

from tosa_tools.ir.provenance import Origin
from tosa_tools.spec.types import Array
from tosa_tools.support.diagnostics import Diagnostic
from tosa_tools.support.errors import cannot_convert
from tosa_tools.support.messages import Message, Option, Placeholder

# Each limit has a fixed part, and a part that grows with the model.
_OPERATORS, _OPERATORS_PER_GIVEN = 250_000, 16
_IN_ALL, _IN_ALL_PER_STORED = 512 << 20, 64
_AT_ONCE, _AT_ONCE_PER_STORED = 64 << 20, 8
_REPEATED = 4  # A constant that repeats its elements takes no memory until it is read.
_TERMS_PER_BYTE = 16  # A sum of products takes time, however small its result is.
_SMALL = 256  # Bytes. The limit on operators bounds how many such constants there are.

Item = TypeVar("Item")


@dataclass
class Limits:
    """Holds what all the stages of one conversion share."""

    factor: float = 1.0
    stored: int = 0  # The bytes of the model's own constants.


@dataclass
class Budget:
    """Counts the work of one stage, such as a walk of the ONNX graph or a build."""

    limits: Limits
    most_operators: float = inf
    node: Origin | None = None  # The one that a refusal names.
    operators: int = 0
    _bytes: float = 0
    _counted: WeakValueDictionary[int, Array] = field(default_factory=WeakValueDictionary)

    def count_operator(self) -> None:
        self.check_operators(1)
        self.operators += 1

    def count_constant(self, data: Array) -> None:
        """Count the memory behind an array, once for all its views. A file's bytes are free."""
        if data.nbytes > _SMALL:
            self.check_bytes(data.nbytes, _REPEATED)
            owner = data.base if isinstance(data.base, np.ndarray) else data
            if owner.flags.owndata and id(owner) not in self._counted:
                self._counted[id(owner)] = owner
                self.count_terms(owner.nbytes * _TERMS_PER_BYTE)

    def count_terms(self, terms: int) -> None:
        """Count elements that folding reads, or products that it sums."""
        self._bytes += terms / _TERMS_PER_BYTE
        if self._bytes > (most := self._limit(_IN_ALL, _IN_ALL_PER_STORED)):
            self._refuse(f"the constants take more work than making {int(most) >> 20:,} MiB")

    def check_operators(self, count: int) -> None:
        if self.operators + count > self.most_operators:
            self._refuse(f"the model expands to over {self.most_operators:,.0f} operators")

    def check_bytes(self, size: int, times: int = 1) -> None:
        if size > (most := self._limit(_AT_ONCE, _AT_ONCE_PER_STORED) * times):
            self._refuse(
                f"it needs {size >> 20:,} MiB at once, and the most is {int(most) >> 20:,}"
            )

    def _limit(self, fixed: int, per_stored: int) -> float:
        return (fixed + per_stored * self.limits.stored) * self.limits.factor

    def _refuse(self, message: str) -> NoReturn:
        hint = Message(
            "if that is meant, raise the limits with ", Option("budget", Placeholder("FACTOR"))
        )
        place = vars(self.node) if self.node else {}
        raise cannot_convert([Diagnostic("over-budget", message, hint=hint, **place)])


_UNLIMITED = Budget(Limits(inf))
_budget = ContextVar("budget", default=_UNLIMITED)
_limits = ContextVar[Limits]("limits")
budget = _budget.get


@contextmanager
def limited(limits: Limits) -> Iterator[None]:
    """Set the limits for the stages inside the `with` block."""
    token = _limits.set(limits)
    try:
        yield
    finally:
        _limits.reset(token)


@contextmanager
def counting(given: Iterable[object]) -> Iterator[None]:
    """Count a stage from zero. It starts from the `given` nodes or operators."""
    limits = _limits.get(Limits())
    most = (_OPERATORS + _OPERATORS_PER_GIVEN * sum(1 for _ in given)) * limits.factor
    token = _budget.set(Budget(limits, most))
    try:
        yield
    finally:
        _budget.reset(token)


def check_allocation(shape: Sequence[int], itemsize: int) -> None:
    """Refuse an array of this shape, before it is made."""
    budget().check_bytes(prod(shape) * itemsize)


def counted(items: Iterable[Item]) -> Iterator[Item]:
    """Yield the items. One for which no operator is made counts as one, since it takes time."""
    current = budget()
    for item in items:
        before = current.operators
        yield item
        if current.operators == before:
            current.count_operator()


def turns(items: Sequence[Item]) -> Iterator[Item]:
    """Yield the items of a loop, and refuse once the turns that are left would expand too far."""
    current, left = budget(), len(items)
    current.check_operators(left)
    for item in counted(items):
        before, left = current.operators, left - 1
        yield item
        current.check_operators((current.operators - before) * left)
