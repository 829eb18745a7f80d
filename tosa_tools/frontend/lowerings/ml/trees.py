"""Lowers the tree ensembles: random forests, boosted trees and isolation forests."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from tosa_tools.frontend import tensors as t
from tosa_tools.frontend.errors import Unsupported, require
from tosa_tools.frontend.lowerings.ml.features import as_rows
from tosa_tools.frontend.lowerings.ml.forests import Branches, Forest, Mode, predict
from tosa_tools.frontend.lowerings.ml.linear import (
    CLASSIFIER_NOTE,
    labels_at,
    refuse_transform,
    transform,
)
from tosa_tools.frontend.node import Node
from tosa_tools.frontend.registry import ML, lowering
from tosa_tools.frontend.tensors import Tensor
from tosa_tools.spec.types import Array

Ints = Sequence[int]
Floats = Sequence[float]
_LEAF = -1
_MODES = {"LEAF": _LEAF} | {f"BRANCH_{mode.name}": mode for mode in Mode if mode != Mode.MEMBER}
_AGGREGATES = "AVERAGE", "SUM", "MIN", "MAX"
_TRANSFORMS = "NONE", "SOFTMAX", "LOGISTIC", "SOFTMAX_ZERO", "PROBIT"


def _reals(listed: Floats, tensor: Array | None) -> Array:
    return np.array(listed if tensor is None else tensor, np.float64).ravel()


def _columns(what: str, *lists: Ints | Array) -> list[Array]:
    require(len({*map(len, lists)}) == 1, f"the attributes of its {what} differ in length")
    return [np.asarray(x, None if len(x) else np.int64) for x in lists]


def _forest(
    nodes: Sequence[Ints],
    modes: Sequence[str],
    thresholds: Array,
    weighted: Sequence[Ints],
    weights: Array,
) -> Forest:
    """Read the form in which a tree and a number name each node, and leaves are nodes too."""
    require({*modes} <= _MODES.keys() and modes, "nodes_modes has an unknown mode, or none")
    *listed, missing = nodes
    trees, ids, features, trues, falses, nans, mode, thresholds = _columns(
        "nodes", *listed, missing or [0] * len(modes), [_MODES[x] for x in modes], thresholds
    )
    keys = trees << 32 | ids
    order, is_leaf = np.argsort(keys, kind="stable"), mode == _LEAF
    require(np.diff(keys[order]).all(), "two nodes have the same number")
    codes = np.where(is_leaf, ~(np.cumsum(is_leaf) - 1), np.cumsum(~is_leaf) - 1)

    def found(tree: Array, number: Array) -> Array:
        at = order[np.searchsorted(keys, wanted := tree << 32 | number, sorter=order) % len(keys)]
        require((keys[at] == wanted).all(), "it names a node that does not exist")
        return np.asarray(codes[at])

    children = (found(trees[~is_leaf], x[~is_leaf]) for x in (trues, falses))
    tests = (x[~is_leaf] for x in (mode, features, thresholds))
    branches = Branches(
        next(tests), next(tests), next(tests), next(children), next(children), nans[~is_leaf] != 0
    )
    tree, number, targets, weights = _columns("leaves", *weighted, weights)
    leaves = ~found(tree, number)
    # A tree's first node is its root.
    roots, used = codes[np.sort(np.unique(trees, return_index=True)[1])], leaves >= 0
    return Forest(branches, roots, leaves[used], targets[used], weights[used])


def _transformed(scores: Tensor, name: str) -> Tensor:
    if scores.shape[1] == 1:
        refuse_transform(name)
    return transform(scores, name)


@lowering("TreeEnsembleRegressor", domain=ML, note="One target cannot have a `post_transform`.")
def tree_ensemble_regressor(
    node: Node,
    x: Tensor,
    *,
    nodes_treeids: Ints,
    nodes_nodeids: Ints,
    nodes_featureids: Ints,
    nodes_truenodeids: Ints,
    nodes_falsenodeids: Ints,
    nodes_modes: Sequence[str],
    target_treeids: Ints,
    target_nodeids: Ints,
    target_ids: Ints,
    n_targets: int,
    nodes_missing_value_tracks_true: Ints = (),
    nodes_values: Floats = (),
    nodes_values_as_tensor: Array | None = None,
    nodes_hitrates: Floats = (),
    nodes_hitrates_as_tensor: Array | None = None,
    target_weights: Floats = (),
    target_weights_as_tensor: Array | None = None,
    base_values: Floats = (),
    base_values_as_tensor: Array | None = None,
    aggregate_function: str = "SUM",
    post_transform: str = "NONE",
) -> Tensor:
    nodes = nodes_treeids, nodes_nodeids, nodes_featureids, nodes_truenodeids, nodes_falsenodeids
    forest = _forest(
        (*nodes, nodes_missing_value_tracks_true),
        nodes_modes,
        _reals(nodes_values, nodes_values_as_tensor),
        (target_treeids, target_nodeids, target_ids),
        _reals(target_weights, target_weights_as_tensor),
    )
    base = _reals(base_values, base_values_as_tensor)
    require(len(base) in (0, n_targets) and n_targets > 0, "base_values needs one for each target")
    scores = predict(as_rows(x), forest, n_targets, aggregate_function, node.options.may_loop)
    return _transformed(scores + base if base.any() else scores, post_transform)


@lowering("TreeEnsembleClassifier", domain=ML, note=CLASSIFIER_NOTE)
def tree_ensemble_classifier(
    node: Node,
    x: Tensor,
    *,
    nodes_treeids: Ints,
    nodes_nodeids: Ints,
    nodes_featureids: Ints,
    nodes_truenodeids: Ints,
    nodes_falsenodeids: Ints,
    nodes_modes: Sequence[str],
    class_treeids: Ints,
    class_nodeids: Ints,
    class_ids: Ints,
    classlabels_int64s: Ints = (),
    classlabels_strings: Sequence[str] = (),
    nodes_missing_value_tracks_true: Ints = (),
    nodes_values: Floats = (),
    nodes_values_as_tensor: Array | None = None,
    nodes_hitrates: Floats = (),
    nodes_hitrates_as_tensor: Array | None = None,
    class_weights: Floats = (),
    class_weights_as_tensor: Array | None = None,
    base_values: Floats = (),
    base_values_as_tensor: Array | None = None,
    post_transform: str = "NONE",
) -> tuple[Tensor | None, Tensor]:
    nodes = nodes_treeids, nodes_nodeids, nodes_featureids, nodes_truenodeids, nodes_falsenodeids
    forest = _forest(
        (*nodes, nodes_missing_value_tracks_true),
        nodes_modes,
        _reals(nodes_values, nodes_values_as_tensor),
        (class_treeids, class_nodeids, class_ids),
        _reals(class_weights, class_weights_as_tensor),
    )
    base, count = (
        _reals(base_values, base_values_as_tensor),
        len(classlabels_strings or classlabels_int64s),
    )
    numbers, rows = () if classlabels_strings else classlabels_int64s, as_rows(x)
    require(count >= 2 and len(base) <= count, "it needs two classes, and at most a base for each")
    if count > 2:
        scores = predict(rows, forest, count, "SUM", node.options.may_loop)
        scores = scores + np.pad(base, (0, count - len(base))) if base.any() else scores
        return labels_at(t.argmax(scores, 1), numbers), transform(scores, post_transform)
    is_second, scores = _two_classes(rows, forest, base, post_transform, node.options.may_loop)
    if forest.targets.any() and list(numbers) not in ([], [0, 1]):
        raise Unsupported("with weights for both classes, onnxruntime ignores labels but 0 and 1")
    return labels_at(t.cast(is_second, np.int32), numbers), scores


def _two_classes(
    rows: Tensor, forest: Forest, base: Array, name: str, may_loop: bool
) -> tuple[Tensor, Tensor]:
    """Return where the second class wins, and both scores, by the rules of onnxruntime."""
    if forest.targets.any():
        if len(base) or not (forest.targets == 0).any():
            raise Unsupported("ONNX does not say what these weights mean for two classes")
        scores = predict(rows, forest, 2, "SUM", may_loop)
        return t.slice_axis(scores, 1, 1, 2) > 0, transform(scores, name)
    if len(base) == 2 or name not in ("NONE", "LOGISTIC"):
        raise Unsupported("ONNX does not say how one score for two classes takes these attributes")
    score = predict(rows, forest, 1, "SUM", may_loop)
    score = score + base if base.any() else score
    if (forest.weights >= 0).all():
        refuse_transform(name)
        return score > 0.5, t.concat([1 - score, score], 1)
    return score > 0, transform(t.concat([-score, score], 1), name)


def _with_members(b: Branches, members: Array) -> Branches:
    """Write each test for a set as a chain of tests for equality. A NaN ends each set."""
    tests, ends = np.flatnonzero(b.mode == Mode.MEMBER), np.flatnonzero(np.isnan(members))
    if not tests.size:
        return b
    require(len(ends) >= len(tests) - 1, "membership_values needs a set for each BRANCH_MEMBER")
    sets = [x[~np.isnan(x)] for x in np.split(members, ends + 1)[: len(tests)]]
    sizes = np.array([len(x) for x in sets])
    owners, firsts = np.repeat(tests, sizes), len(b) + np.cumsum(sizes) - sizes
    chain = replace(
        b.picked(owners), mode=np.full(len(owners), Mode.EQ), threshold=np.concatenate(sets)
    )
    is_last = np.diff(owners, append=-1) != 0
    chain = replace(
        chain, if_false=np.where(is_last, chain.if_false, len(b) + 1 + np.arange(len(owners)))
    )
    # The test itself now only leads into its chain: no number is less than minus infinity.
    mode, threshold, if_false = b.mode.copy(), b.threshold.copy(), b.if_false.copy()
    mode[tests], threshold[tests], if_false[tests[sizes > 0]] = Mode.LT, -np.inf, firsts[sizes > 0]
    return replace(b, mode=mode, threshold=threshold, if_false=if_false).followed_by(chain)


@lowering("TreeEnsemble", domain=ML, since=5, note="One target cannot have a `post_transform`.")
def tree_ensemble(
    node: Node,
    x: Tensor,
    *,
    tree_roots: Ints,
    nodes_featureids: Ints,
    nodes_splits: Array,
    nodes_modes: Array,
    nodes_truenodeids: Ints,
    nodes_trueleafs: Ints,
    nodes_falsenodeids: Ints,
    nodes_falseleafs: Ints,
    leaf_targetids: Ints,
    leaf_weights: Array,
    n_targets: int,
    nodes_missing_value_tracks_true: Ints = (),
    nodes_hitrates: Array | None = None,
    membership_values: Array | None = None,
    aggregate_function: int = 1,
    post_transform: int = 0,
) -> Tensor:
    known = 0 <= aggregate_function < len(_AGGREGATES) and 0 <= post_transform < len(_TRANSFORMS)
    require(known and tree_roots and n_targets > 0, "it needs trees, targets and known functions")
    missing = nodes_missing_value_tracks_true or [0] * len(nodes_featureids)
    links = nodes_truenodeids, nodes_trueleafs, nodes_falsenodeids, nodes_falseleafs
    mode, feature, splits, nans, *ends = _columns(
        "nodes", nodes_modes.ravel(), nodes_featureids, _reals((), nodes_splits), missing, *links
    )
    targets, weights = _columns("leaves", leaf_targetids, _reals((), leaf_weights))
    if_true, if_false = (np.where(ends[at + 1], ~ends[at], ends[at]) for at in (0, 2))
    every = np.concatenate([if_true, if_false, tree_roots])
    are_sound = (
        -len(weights) <= every.min() <= every.max() < len(mode) and mode.max() <= Mode.MEMBER
    )
    require(are_sound, "it names a node, a leaf or a mode that does not exist")
    branches = Branches(mode, feature, splits, if_true, if_false, nans != 0)
    branches = _with_members(branches, _reals((), membership_values))
    forest = Forest(branches, np.array(tree_roots), np.arange(len(weights)), targets, weights)
    scores = predict(
        as_rows(x), forest, n_targets, _AGGREGATES[aggregate_function], node.options.may_loop
    )
    return t.cast(_transformed(scores, _TRANSFORMS[post_transform]), x.dtype)
