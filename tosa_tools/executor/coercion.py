"""Turns the data that a caller gives into the types of a graph's inputs."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from tosa_tools.errors import UsageError, nearest_hint
from tosa_tools.ir.graph import Graph, Value
from tosa_tools.spec.types import Array, DType, is_float, lost_by_cast

_TAKE_UNSIGNED = (DType.INT8, DType.INT16, DType.INT32)


def coerce_inputs(graph: Graph, inputs: Mapping[str, ArrayLike]) -> list[Array]:
    """One array for each input of the graph, in order."""
    if not isinstance(inputs, Mapping):
        raise UsageError(f"inputs must map names to arrays, but are a {type(inputs).__name__}")
    wanted = {value.name: value for value in graph.main.inputs}
    fixed = graph.record.constants if graph.record else {}
    for name in inputs:
        if name in wanted:
            continue
        if name not in fixed:
            raise UsageError(f"there is no input {name!r}; {nearest_hint(str(name), wanted)}")
        _check_fixed(name, inputs[name], fixed[name])
    if missing := [value for name, value in wanted.items() if name not in inputs]:
        listed = ", ".join(f"{v.name!r} ({v.type_text})" for v in missing)
        raise UsageError(f"no data is given for input {listed}")
    return [coerce(value, inputs[value.name]) for value in graph.main.inputs]


def coerce(value: Value, data: ArrayLike) -> Array:
    """`data` in the value's type, copied only if need be. A float may round, but not overflow."""
    array, dtype = _numbers(value.name, data, value.dtype), value.dtype
    if array.shape != value.shape:
        raise UsageError(
            f"input {value.name!r} has shape {list(array.shape)}, but needs {list(value.shape)}"
        )
    if array.dtype == dtype.numpy and dtype not in (DType.INT4, DType.INT48):
        return array
    if dtype in _TAKE_UNSIGNED and array.dtype.kind == "u" and 8 * array.itemsize == dtype.bits:
        return array.astype(dtype.numpy)
    with np.errstate(all="ignore"):
        if is_float(array.dtype) and array.itemsize < 8:
            array = array.astype(np.float64)
        result = array.astype(dtype.numpy)
        misfits = array[_misfits(array, result, dtype)]
    if misfits.size:
        raise UsageError(f"input {value.name!r} holds {misfits[0]}, which does not fit {dtype}")
    return result


def _misfits(array: Array, result: Array, dtype: DType) -> Any:
    lost = lost_by_cast(array, result)
    if dtype.is_float or dtype is DType.BOOL or array.dtype.kind == "b":
        return lost
    lowest, highest = dtype.limits  # numpy holds INT4 and INT48 in wider types.
    return lost | (array < lowest) | (array >= highest + 1)


def _numbers(name: str, data: ArrayLike, dtype: DType = DType.UNKNOWN) -> Array:
    try:
        array = np.asarray(data)
    except (ValueError, TypeError) as error:
        raise UsageError(f"input {name!r} is not an array: {error}") from None
    # A .npy file keeps the bits of bf16 and fp8, but not the name of the type.
    if dtype.numpy.kind == "V" and array.dtype == np.dtype(f"V{dtype.numpy.itemsize}"):
        return array.view(dtype.numpy)
    if array.dtype.name in ("int4", "uint4"):
        return array.astype(np.int8)
    if array.dtype.kind not in "biu" and not is_float(array.dtype):
        raise UsageError(f"input {name!r} must hold real numbers, but its type is {array.dtype}")
    return array


def _check_fixed(name: str, data: ArrayLike, fixed: Any) -> None:
    given, expected = _numbers(name, data).ravel(), np.ravel(fixed)
    # A float may have been rounded to the model's type on either side.
    if is_float(given.dtype) and is_float(expected.dtype):
        with np.errstate(all="ignore"):
            common = given.dtype if given.itemsize < 4 else np.dtype(np.float32)
            given, expected = given.astype(common), expected.astype(common)
    if given.size != expected.size or not np.array_equal(given, expected, equal_nan=True):
        raise UsageError(
            f"input {name!r} was fixed to {np.array2string(np.asarray(fixed), threshold=8)} "
            "when the model was converted, but the data given for it differs"
        )
