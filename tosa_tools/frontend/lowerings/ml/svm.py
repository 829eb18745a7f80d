"""Lowers the support-vector models."""

from collections.abc import Sequence
from itertools import combinations

import numpy as np

from tosa_tools.frontend import tensors as t
from tosa_tools.frontend.errors import Unsupported, require
from tosa_tools.frontend.lowerings.math.powers import power
from tosa_tools.frontend.lowerings.ml.features import as_rows
from tosa_tools.frontend.lowerings.ml.linear import (
    CLASSIFIER_NOTE,
    labels_at,
    matrix,
    refuse_transform,
    transform,
)
from tosa_tools.frontend.node import Node
from tosa_tools.frontend.registry import ML, lowering
from tosa_tools.frontend.tensors import Tensor

# libsvm's limits on a pair's probability, on the sweeps that couple the pairs, and on their error.
_LEAST_PROBABILITY, _MOST_SWEEPS, _COUPLING_ERROR = 1e-7, 100, 0.005
_MOST_UNROLLED_CLASSES = 16


def _kernel(x: Tensor, vectors: Tensor, name: str, parameters: Sequence[float]) -> Tensor:
    """Return the kernel of each sample with each column of `vectors`."""
    require(len(parameters) in (0, 3), "kernel_params must hold gamma, coef0 and the degree")
    gamma, offset, degree = parameters or (0.0, 0.0, 0.0)
    if name == "RBF":  # Expanding the square would cancel where features are far from zero.
        apart = t.unsqueeze(x, 2) - vectors
        return t.apply("EXP", t.squeeze(t.reduce("SUM", apart * apart, [1]), 1) * -gamma)
    if name == "POLY":
        return power(x @ vectors * gamma + offset, degree)
    if name == "SIGMOID":
        return t.apply("TANH", x @ vectors * gamma + offset)
    require(name == "LINEAR", f"kernel_type cannot be '{name}'")
    return x @ vectors


@lowering("SVMRegressor", domain=ML, note="No `post_transform`.")
def svm_regressor(
    x: Tensor,
    *,
    coefficients: Sequence[float] = (),
    support_vectors: Sequence[float] = (),
    n_supports: int = 0,
    rho: Sequence[float] = (),
    kernel_type: str = "LINEAR",
    kernel_params: Sequence[float] = (),
    one_class: int = 0,
    post_transform: str = "NONE",
) -> Tensor:
    refuse_transform(post_transform)
    require(rho, "it needs rho")
    terms = as_rows(x)
    if n_supports:
        vectors = matrix(support_vectors, n_supports, terms, "support_vectors")
        terms = _kernel(terms, vectors, kernel_type, kernel_params)
    y = terms @ matrix(coefficients, 1, terms, "coefficients") + rho[0]
    return t.where(y > 0, t.constant(1, np.float32), -1) if one_class else y


@lowering("SVMClassifier", domain=ML, note=f"{CLASSIFIER_NOTE} It needs support vectors.")
def svm_classifier(
    node: Node,
    x: Tensor,
    *,
    coefficients: Sequence[float] = (),
    support_vectors: Sequence[float] = (),
    vectors_per_class: Sequence[int] = (),
    rho: Sequence[float] = (),
    kernel_type: str = "LINEAR",
    kernel_params: Sequence[float] = (),
    prob_a: Sequence[float] = (),
    prob_b: Sequence[float] = (),
    classlabels_ints: Sequence[int] = (),
    classlabels_strings: Sequence[str] = (),
    post_transform: str = "NONE",
) -> tuple[Tensor | None, Tensor | None]:
    rows, classes = as_rows(x), len(classlabels_strings or classlabels_ints)
    if not any(vectors_per_class):
        raise Unsupported("it has no support vectors; export a linear model as LinearClassifier")
    fits = len(vectors_per_class) == classes > 1 and min(vectors_per_class) >= 0
    require(fits, "vectors_per_class needs a count for each of two or more classes")
    require(
        len(rho) == classes * (classes - 1) // 2, "rho needs one entry for each pair of classes"
    )
    require(len(prob_a) == len(prob_b) in (0, len(rho)), "prob_a and prob_b must be as long as rho")
    vectors = matrix(support_vectors, sum(vectors_per_class), rows, "support_vectors")
    kernels = _kernel(rows, vectors, kernel_type, kernel_params)
    scores = kernels @ _pair_weights(coefficients, vectors_per_class) + np.array(rho)
    first, second = np.triu_indices(classes, 1)
    to_first, to_second = (np.eye(classes, dtype=np.float32)[side] for side in (first, second))
    votes = t.cast(scores > 0, np.float32) @ t.constant(to_first - to_second) + to_second.sum(0)
    labels = labels_at(t.argmax(votes, 1), () if classlabels_strings else classlabels_ints)
    if not node.wants(1):
        return labels, None
    if prob_a:
        odds = t.apply("SIGMOID", -(scores * np.array(prob_a) + np.array(prob_b)))
        scores = _couple(node, t.clamp(odds, _LEAST_PROBABILITY, 1 - _LEAST_PROBABILITY), classes)
    elif classes == 2:
        refuse_transform(post_transform)
        scores = t.concat([-scores, scores], 1)
    return labels, transform(scores, post_transform)


def _pair_weights(coefficients: Sequence[float], counts: Sequence[int]) -> Tensor:
    """Return each support vector's weight in the score of each pair of classes."""
    classes, owners = len(counts), np.repeat(np.arange(len(counts)), counts)
    wanted = (classes - 1) * len(owners)
    require(len(coefficients) == wanted, f"coefficients needs {wanted} entries")
    t.check_size((classes, classes, len(owners)))
    against = np.reshape(coefficients, (classes - 1, -1))  # A vector's own class has no row.
    columns = [
        against[second - 1] * (owners == first) + against[first] * (owners == second)
        for first, second in combinations(range(classes), 2)
    ]
    return t.constant(np.stack(columns, 1), np.float32)


def _couple(node: Node, pairwise: Tensor, classes: int) -> Tensor:
    """Turn the probabilities within pairs into one for each class, by libsvm's iteration.

    It stops early, so solving the equations exactly would give other numbers than onnxruntime's.
    """
    samples, pairs = pairwise.shape
    first, second = np.triu_indices(classes, 1)
    places = np.full((classes, classes), 2 * pairs)
    places[first, second], places[second, first] = np.arange(2 * pairs).reshape(2, pairs)
    wins = t.take(t.pad_axis(t.concat([pairwise, 1 - pairwise], 1), 1, 0, 1), places, 1)
    losses = t.transpose(wins, (0, 2, 1))
    diagonal = t.reduce("SUM", losses * losses, [2])
    quadratic = diagonal * np.eye(classes) - wins * losses

    def residuals(p: Tensor) -> Tensor:
        gradient = quadratic @ p
        return t.reduce("SUM", p * gradient, [1]) - gradient

    def is_open(p: Tensor) -> Tensor:
        return t.reduce("MAX", t.absolute(residuals(p)), [1]) >= _COUPLING_ERROR / classes

    def sweep(p: Tensor) -> Tensor:
        moved = p
        for index in range(classes):
            step = t.slice_axis(residuals(moved) / diagonal, 1, index, index + 1)
            moved = (moved + step * np.eye(classes)[:, index, None]) / (step + 1)
        return t.where(is_open(p), moved, p)

    p = t.full((samples, classes, 1), 1 / classes, np.float32)
    if node.options.target.has_control_flow:
        _, p = t.while_loop(
            lambda done, p: (done < _MOST_SWEEPS) & t.reduce("MAX", is_open(p), [0]).reshape(),
            lambda done, p: [done + 1, sweep(p)],
            [t.constant(0, np.int32), p],
            t.constant(_MOST_SWEEPS),
        )
    elif node.options.for_integers or classes > _MOST_UNROLLED_CLASSES:
        hint = "keep only the labels, or train the model without probabilities"
        raise Unsupported("its probabilities need a loop in floating point", hint)
    else:
        for _ in range(_MOST_SWEEPS):
            p = sweep(p)
    return p.reshape(samples, classes)
