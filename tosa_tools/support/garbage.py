"""Keeps Python's garbage collector from rescanning a large graph while it is being built."""

import gc
from collections.abc import Iterator
from contextlib import contextmanager

_ALLOCATIONS_BETWEEN_PASSES = 200_000


@contextmanager
def rare_collections() -> Iterator[None]:
    """Make garbage collections rare for the duration of the context.

    Nearly all that is allocated stays alive, so frequent collections free nothing and cost a fifth
    of the time.
    """
    usual = gc.get_threshold()
    if not 0 < usual[0] < _ALLOCATIONS_BETWEEN_PASSES:
        yield
        return
    gc.set_threshold(_ALLOCATIONS_BETWEEN_PASSES, *usual[1:])
    try:
        yield
    finally:
        gc.set_threshold(*usual)
