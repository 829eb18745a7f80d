"""Lowers the linear models, and the transforms of scores that all models share."""

from collections.abc import Sequence

import numpy as np

from tosa_tools.frontend import tensors as t
from tosa_tools.frontend.errors import Unsupported, require
from tosa_tools.frontend.lowerings.ml.features import as_rows
from tosa_tools.frontend.lowerings.nn.softmax import softmax
from tosa_tools.frontend.registry import ML, lowering
from tosa_tools.frontend.tensors import Tensor

CLASSIFIER_NOTE = "Labels that are strings must be cut off. Not `post_transform=PROBIT`."
_COUNTS_AS_ZERO = 1e-7


def matrix(values: Sequence[float], rows: int, x: Tensor, what: str) -> Tensor:
    """Return an attribute that lists `rows` vectors of features, with one in each column."""
    features = x.shape[1]
    require(len(values) == rows * features > 0, f"{what} needs {rows} times {features} entries")
    return t.constant(np.reshape(values, (rows, features)).T, np.float32)


def transform(scores: Tensor, name: str) -> Tensor:
    """Apply `post_transform` to two or more scores for each sample."""
    if name == "LOGISTIC":
        return t.apply("SIGMOID", scores)
    if name == "SOFTMAX":
        return softmax(scores, 1)
    if name == "SOFTMAX_ZERO":
        powers = t.apply("EXP", scores - t.reduce("MAX", scores, [1]))
        powers = t.where(t.absolute(scores) > _COUNTS_AS_ZERO, powers, 0)
        return powers / t.reduce("SUM", powers, [1])
    if name != "NONE":
        raise Unsupported(f"post_transform '{name}' is not supported")
    return scores


def refuse_transform(name: str) -> None:
    if name != "NONE":
        raise Unsupported(
            f"ONNX applies post_transform '{name}' to a single score, and onnxruntime does not"
        )


def labels_at(places: Tensor, numbers: Sequence[int]) -> Tensor | None:
    """Return the label of each sample's class, or None if the labels are not numbers."""
    places = places.reshape(-1)
    if list(numbers) == list(range(len(numbers))):
        return t.cast(places, np.int64) if numbers else None
    return t.take(t.constant(numbers, np.int64), places, 0)


@lowering("LinearRegressor", domain=ML, note="One target cannot have a `post_transform`.")
def linear_regressor(
    x: Tensor,
    *,
    coefficients: Sequence[float] = (),
    intercepts: Sequence[float] = (),
    targets: int = 1,
    post_transform: str = "NONE",
) -> Tensor:
    require(len(intercepts) in (0, targets), "intercepts needs one entry for each target")
    if targets == 1:
        refuse_transform(post_transform)
    rows = as_rows(x)
    scores = rows @ matrix(coefficients, targets, rows, "coefficients")
    return transform(scores + np.array(intercepts or 0), post_transform)


@lowering("LinearClassifier", domain=ML, note=CLASSIFIER_NOTE)
def linear_classifier(
    x: Tensor,
    *,
    coefficients: Sequence[float],
    intercepts: Sequence[float] = (),
    classlabels_ints: Sequence[int] = (),
    classlabels_strings: Sequence[str] = (),
    multi_class: int = 0,
    post_transform: str = "NONE",
) -> tuple[Tensor | None, Tensor]:
    rows, classes = as_rows(x), len(classlabels_strings or classlabels_ints)
    count, numbers = len(intercepts) or classes, () if classlabels_strings else classlabels_ints
    scores = rows @ matrix(coefficients, count, rows, "coefficients") + np.array(intercepts or 0)
    if count > 1:
        require(count == classes, "it needs one label for each row of coefficients")
        return labels_at(t.argmax(scores, 1), numbers), transform(scores, post_transform)
    require(classes == 2, "one row of coefficients needs two labels")
    refuse_transform(post_transform)
    return labels_at(t.cast(scores > 0, np.int32), numbers), t.concat([1 - scores, scores], 1)
