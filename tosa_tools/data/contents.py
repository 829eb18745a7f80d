"""Describes what a data file holds, before its values are read."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from tosa_tools.data.coercion import Expected
from tosa_tools.spec.types import Array, Shape, is_float
from tosa_tools.support.errors import UsageError


@dataclass(frozen=True)
class LazyArray:
    """Describes an array that has not been read yet, and how to read it whole or by rows."""

    shape: Shape
    dtype: np.dtype[Any]
    whole: Callable[[], Array]
    rows: Callable[[], Iterator[Array]]
    preprocessing: str = ""  # How the file became this array, in words.
    warnings: Sequence[str] = ()
    # What all files for one input must have in common, such as "is sampled at 16000 Hz".
    must_agree: Mapping[str, str] = field(default_factory=dict)
    # The keywords of `Dataset` that would read another file for this model in the same way.
    settings: Mapping[str, Any] = field(default_factory=dict)
    missing_scale: str = ""  # The message that asks for the values' scale, if nothing gave it.
    labels: Sequence[Array] = ()  # One for each sample, from a table's column.

    @staticmethod
    def of(array: Array) -> "LazyArray":
        return LazyArray(array.shape, array.dtype, lambda: array, lambda: map(np.asarray, array))


@dataclass(frozen=True)
class SingleArray:
    """Holds a file's only array. Some formats have no shape or type until the input is known."""

    open: Callable[[Expected], LazyArray]
    name: str = ""
    position: int | None = None


# An array is opened only if it is wanted, so a spare one may hold anything.
NamedArrays = dict[str, Callable[[], LazyArray]]
Contents = SingleArray | list[NamedArrays]


def real_form(port: Expected, source: object) -> Expected:
    """Return the form of an input that takes real values, as a recording or a picture has them."""
    form = next((form for form in (port, *port.forms) if is_float(form.dtype)), port)
    if form.is_quantized:
        raise UsageError(f"{source} holds real values, but {port} takes quantised ones")
    return form
