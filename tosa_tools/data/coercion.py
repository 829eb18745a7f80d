"""Turns given data into an input's type and shape, or says why it does not fit."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from tosa_tools.spec.types import Array, DType, Shape, is_float, lost_by_cast
from tosa_tools.support.errors import UsageError


@dataclass(frozen=True, eq=False)
class Expected:
    """Describes an input, or a saved output, that data is read for."""

    name: str
    dtype: np.dtype[Any]
    shape: Shape
    # The value that conversion fixed it to. Data for it is optional, and must agree.
    fixed: Array | None = None
    either_sign: bool = False  # Accept the other signedness too, as the same bits.
    role: str = "input"
    stored_as: DType | None = None  # TOSA's type, which may be narrower than `dtype`.
    # Other types and shapes that it may be given in. Such data is left in that form.
    forms: tuple["Expected", ...] = ()
    is_quantized: bool = False  # It takes stored values, which have a scale.

    @staticmethod
    def constant(name: str, value: Any, dtype: np.dtype[Any] | None = None) -> "Expected":
        fixed = np.asarray(value, dtype)
        return Expected(name, fixed.dtype, fixed.shape, fixed)

    def __str__(self) -> str:
        return f"{self.role} '{self.name}' ({self.stored_as or self.dtype.name} {list(self.shape)})"

    def form_for(self, dtype: np.dtype[Any], shape: Shape) -> "Expected":
        """Return the first form that fits this shape, preferring the data's kind: float or not."""
        fitting = [form for form in (self, *self.forms) if _fits(shape, form.shape)]
        alike = [form for form in fitting if is_float(form.dtype) == is_float(dtype)]
        return (*alike, *fitting, self)[0]


def as_array(value: Any, source: str) -> Array:
    try:
        return np.asarray(value)
    except ValueError:
        raise UsageError(f"{source} is not an array: its rows differ in length") from None


def count_samples(shape: Shape, expected: Expected, source: str) -> int | None:
    """Return the length of the data's axis of samples, or None if it is a single sample."""
    if shape and shape[1:] == expected.shape:
        return shape[0]
    if _without_leading_ones(shape) == _without_leading_ones(expected.shape):
        return None
    if _is_batch(shape, expected.shape):
        return shape[0]
    hint = ""
    if sorted(shape) == sorted(expected.shape) or sorted((1, *shape[1:])) == sorted(expected.shape):
        hint = "; its axes are in another order"
    elif shape and _without_leading_ones(shape[1:]) == _without_leading_ones(expected.shape):
        # The first axis could be channels, as when a colour picture is given for a grey one.
        hint = f"; to give {shape[0]} samples, save them as {[shape[0], *expected.shape[1:]]}"
    raise UsageError(f"{source} has shape {list(shape)}, which does not fit {expected}{hint}")


def _is_batch(shape: Shape, wanted: Shape) -> bool:
    """Return whether the samples are stacked along the input's own first axis, of size 1."""
    return bool(shape) and (1, *shape[1:]) == wanted


def _fits(shape: Shape, wanted: Shape) -> bool:
    is_single = _without_leading_ones(shape) == _without_leading_ones(wanted)
    return is_single or shape[1:] == wanted or _is_batch(shape, wanted)


def _without_leading_ones(shape: Shape) -> Shape:
    while shape[:1] == (1,):
        shape = shape[1:]
    return shape


def coerce(array: Array, expected: Expected, source: str) -> Array:
    """Return one sample in the input's own type and shape. Only floats may be rounded.

    The result may be a view of `array`.
    """
    array, wanted = _numbers(array, expected, source).reshape(expected.shape), expected.dtype
    kinds = {array.dtype.kind, wanted.kind}
    if expected.either_sign and kinds == {"i", "u"} and array.itemsize == wanted.itemsize:
        return array.astype(wanted)
    with np.errstate(all="ignore"):
        result = array.astype(wanted, copy=False)
        lost = np.False_ if result is array else lost_by_cast(array, result)
    if expected.stored_as in (DType.INT4, DType.INT48):  # numpy holds these in wider types.
        lost = lost | (result != result.clip(*expected.stored_as.limits))
    if lost.any():
        raise UsageError(f"{source} holds {array[lost][0]}, which does not fit {expected}")
    return result


def _numbers(array: Array, expected: Expected, source: str) -> Array:
    dtype = array.dtype
    if dtype == expected.dtype or dtype.kind in "biuf":
        return array
    if is_float(dtype):
        return array.astype(np.float32)
    if dtype.name in ("int4", "uint4"):
        return array.astype(np.int8)
    # numpy saves the types of ml_dtypes as plain bytes.
    plain_bytes = dtype.kind == "V" and not dtype.names
    if plain_bytes and expected.dtype.kind == "V" and dtype.itemsize == expected.dtype.itemsize:
        return array.view(expected.dtype)
    kinds = {"U": "text", "S": "text", "c": "complex numbers", "O": "a null or other object"}
    what = kinds.get(dtype.kind, f"values of type {dtype}")
    raise UsageError(f"{source} holds {what}, but {expected} takes real numbers only")


def check_fixed(array: Array, expected: Expected, source: str, may_repeat: bool) -> None:
    """Require data for a fixed input to be the fixed value, perhaps once for each sample."""
    assert expected.fixed is not None
    given, fixed = _numbers(array, expected, source).ravel(), expected.fixed.ravel()
    if is_float(fixed.dtype):
        # Either value may have been rounded to the model's float type.
        types = [x.dtype for x in (given, fixed) if is_float(x.dtype) and x.itemsize < 4]
        narrowest = types[0] if types else np.dtype(np.float32)
        with np.errstate(over="ignore"):
            given, fixed = given.astype(narrowest), fixed.astype(narrowest)
    repeats = max(1, given.size // max(1, fixed.size)) if may_repeat else 1
    if not np.array_equal(given, np.tile(fixed, repeats), equal_nan=True):
        raise UsageError(
            f"{source} gives {_brief(array)} for input '{expected.name}', but the model was "
            f"converted with it fixed to {_brief(expected.fixed)}"
        )


def _brief(array: Array) -> str:
    return " ".join(np.array2string(array, threshold=8, separator=", ").split())
