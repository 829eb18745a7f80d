"""Lowers the operators that prepare features, and those that name the results."""

from collections.abc import Sequence
from functools import partial
from math import isnan

import numpy as np

from tosa_tools.frontend import tensors as t
from tosa_tools.frontend.errors import Unsupported, require
from tosa_tools.frontend.lowerings.shape.gather import from_start
from tosa_tools.frontend.lowerings.shape.indices import clamp_index
from tosa_tools.frontend.registry import ML, lowering
from tosa_tools.frontend.tensors import Tensor
from tosa_tools.spec.types import Array

_ml = partial(lowering, domain=ML)
_SPARSEST = 16  # Entries of a table for each key, beyond which the keys are searched.


def as_rows(x: Tensor) -> Tensor:
    """Return one row of fp32 features for each sample. A vector is one sample."""
    require(x.rank in (1, 2), f"the input must have rank 1 or 2, not {x.rank}")
    return t.cast(x, np.float32).with_rank(2)


def _per_feature(values: Sequence[float], x: Tensor, what: str) -> Tensor:
    features = x.shape[min(1, x.rank - 1)] if x.rank else 1
    require(len(values) in (1, features), f"{what} needs 1 or {features} entries")
    if len(values) > 1 and x.rank > 2:
        raise Unsupported(f"ONNX does not say which axis of rank {x.rank} {what} runs along")
    return t.constant(values if len(values) > 1 else values[0], x.dtype)


@_ml("Scaler")
def scaler(
    x: Tensor, *, offset: Sequence[float] = (0.0,), scale: Sequence[float] = (1.0,)
) -> Tensor:
    x = t.cast(x, np.float32)
    return (x - _per_feature(offset, x, "offset")) * _per_feature(scale, x, "scale")


@_ml("Normalizer", note="As in onnxruntime, L1 sums magnitudes, and L2 keeps signs.")
def normalizer(x: Tensor, *, norm: str = "MAX") -> Tensor:
    require(norm in ("MAX", "L1", "L2"), f"norm cannot be '{norm}'")
    rows = as_rows(x)
    if norm == "MAX":
        size = t.reduce("MAX", rows, [1])
    else:
        size = t.reduce("SUM", t.absolute(rows) if norm == "L1" else rows * rows, [1])
    factor = t.apply("RSQRT" if norm == "L2" else "RECIPROCAL", t.where(t.equal(size, 0), 1, size))
    return (rows * factor).reshape(*x.shape)


@_ml("Binarizer")
def binarizer(x: Tensor, *, threshold: float = 0.0) -> Tensor:
    return t.cast(t.cast(x, np.float32) > threshold, x.dtype)


@_ml("Imputer")
def imputer(
    x: Tensor,
    *,
    imputed_value_floats: Sequence[float] = (),
    imputed_value_int64s: Sequence[int] = (),
    replaced_value_float: float = 0.0,
    replaced_value_int64: int = 0,
) -> Tensor:
    values = imputed_value_floats if x.is_float else imputed_value_int64s
    marker = replaced_value_float if x.is_float else replaced_value_int64
    is_missing = t.is_nan(x) if isnan(marker) else t.equal(x, marker)
    return t.where(is_missing, _per_feature(values, x, "the imputed value"), x)


@_ml("ArrayFeatureExtractor")
def array_feature_extractor(x: Tensor, indices: Tensor) -> Tensor:
    require(x.rank, "the input cannot be a scalar")
    places = from_start(indices.reshape(indices.size), x.shape[-1])
    return t.take(x.with_rank(2), places, -1)


@_ml("FeatureVectorizer")
def feature_vectorizer(*parts: Tensor, inputdimensions: Sequence[int] = ()) -> Tensor:
    require(len(inputdimensions) == len(parts), "inputdimensions needs one entry for each input")
    columns = []
    for part, width in zip(parts, inputdimensions, strict=True):
        require(width >= 0, "inputdimensions cannot be negative")
        rows = t.slice_axis(as_rows(part), 1, 0, width)
        columns.append(t.pad_axis(rows, 1, 0, width - rows.shape[1]))
    return t.concat(columns, 1)


@_ml("OneHotEncoder", note="Integer categories only, and with `zeros=1`.")
def one_hot_encoder(
    x: Tensor, *, cats_int64s: Sequence[int] = (), cats_strings: Sequence[str] = (), zeros: int = 1
) -> Tensor:
    if cats_strings:
        raise Unsupported("TOSA has no strings")
    if not zeros:
        raise Unsupported("zeros=0 makes an unknown category an error, and TOSA cannot raise one")
    require(len(set(cats_int64s)) == len(cats_int64s) > 0, "it needs distinct categories")
    categories = t.constant(cats_int64s, np.int64)
    return t.cast(t.equal(t.unsqueeze(t.cast(x, np.int64), -1), categories), np.float32)


@_ml("LabelEncoder", since=2, note="From numbers to numbers.")
def label_encoder(
    x: Tensor,
    *,
    keys_int64s: Sequence[int] = (),
    keys_floats: Sequence[float] = (),
    keys_strings: Sequence[str] = (),
    keys_tensor: Array | None = None,
    values_int64s: Sequence[int] = (),
    values_floats: Sequence[float] = (),
    values_strings: Sequence[str] = (),
    values_tensor: Array | None = None,
    default_int64: int = -1,
    default_float: float = -0.0,
    default_string: str = "",
    default_tensor: Array | None = None,
) -> Tensor:
    keys = (
        np.array(keys_int64s or keys_floats, x.dtype)
        if keys_tensor is None
        else keys_tensor.ravel()
    )
    listed = np.array(values_floats, np.float32) if values_floats else np.array(values_int64s)
    values = listed if values_tensor is None else values_tensor.ravel()
    if keys_strings or values_strings or "O" in (keys.dtype.kind, values.dtype.kind):
        raise Unsupported("TOSA has no strings")
    require(0 < len(keys) == len(values), "it needs one value for each key")
    if len(np.unique(keys)) < len(keys) or np.isnan(keys).any():
        raise Unsupported("onnxruntime and ONNX disagree on a key that repeats or is NaN")
    default = default_float if values.dtype.kind == "f" else default_int64
    default = default if default_tensor is None else default_tensor.item()
    if x.is_float or int(keys.max()) - int(keys.min()) > _SPARSEST * len(keys):
        hits = t.cast(t.equal(t.unsqueeze(x, -1), keys), np.int32) * (t.positions(len(keys)) + 1)
        places = clamp_index(t.reduce("SUM", hits, [-1]).reshape(*x.shape), 0, len(keys))
        return t.take(t.constant(np.append(default, values), values.dtype), places, 0)
    # The two ends of the table stand for all keys beyond them.
    low, high = int(keys.min()) - 1, int(keys.max()) + 1
    table = np.full(high - low + 1, default, values.dtype)
    table[keys - low] = values
    return t.take(t.constant(table), clamp_index(x, low, high) - low, 0)


@_ml("ZipMap", note="Its output is the tensor that went into it.")
def zip_map(
    scores: Tensor,
    *,
    classlabels_int64s: Sequence[int] = (),
    classlabels_strings: Sequence[str] = (),
) -> Tensor:
    return scores
