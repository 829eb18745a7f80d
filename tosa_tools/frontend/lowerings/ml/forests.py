"""Follows every tree of a forest from its root to a leaf, one level at a time."""

from dataclasses import dataclass, fields, replace
from enum import IntEnum

import numpy as np

from tosa_tools.frontend import tensors as t
from tosa_tools.frontend.errors import require
from tosa_tools.frontend.lowerings.shape.indices import clamp_index
from tosa_tools.frontend.tensors import Tensor
from tosa_tools.spec.types import Array

_DEEPEST = 4096
_NEUTRAL = {"SUM": 0.0, "AVERAGE": 0.0, "MIN": np.inf, "MAX": -np.inf}


class Mode(IntEnum):
    """Has the numbers of TreeEnsemble's `nodes_modes`."""

    LEQ, LT, GTE, GT, EQ, NEQ, MEMBER = range(7)


@dataclass(frozen=True)
class Branches:
    """Has an entry for each branch. A child is a branch's index, or `~index` for a leaf."""

    mode: Array
    feature: Array
    threshold: Array
    if_true: Array
    if_false: Array
    is_nan_true: Array

    def __len__(self) -> int:
        return len(self.mode)

    def picked(self, which: Array) -> "Branches":
        return Branches(*(getattr(self, each.name)[which] for each in fields(self)))

    def followed_by(self, other: "Branches") -> "Branches":
        return Branches(
            *map(np.concatenate, zip(vars(self).values(), vars(other).values(), strict=True))
        )


@dataclass(frozen=True)
class Forest:
    branches: Branches
    roots: Array
    leaves: Array  # For each weight: the leaf that has it, the target that it is for, its value.
    targets: Array
    weights: Array


def _only_orderings(b: Branches) -> Branches:
    """Write each test for equality as two, for at least and at most."""
    is_other, is_split = b.mode == Mode.NEQ, b.mode >= Mode.EQ
    b = replace(
        b,
        if_true=np.where(is_other, b.if_false, b.if_true),
        if_false=np.where(is_other, b.if_true, b.if_false),
        is_nan_true=b.is_nan_true & ~is_other,
    )
    second = replace(b.picked(is_split), mode=np.full(is_split.sum(), Mode.LEQ))
    following = np.where(is_split, len(b) + np.cumsum(is_split) - 1, b.if_true)
    return replace(b, mode=np.where(is_split, Mode.GTE, b.mode), if_true=following).followed_by(
        second
    )


def _at_least(b: Branches) -> tuple[Branches, Array]:
    """Write each test as `x >= t` or `-x >= t`, which NaN fails. Also mark those with `-x`."""
    # Where NaN must pass, the opposite test serves, with the children swapped.
    is_negated = (b.mode <= Mode.LT) != b.is_nan_true
    is_strict = np.isin(b.mode, (Mode.LT, Mode.GT)) != b.is_nan_true
    # Rounded as a float64 input is, so that a value that equals its threshold still does.
    rounded = np.where(is_negated, -b.threshold, b.threshold).astype(np.float32)
    threshold = np.where(is_strict, np.nextafter(rounded, np.float32(np.inf)), rounded)
    # A device may take a denormal for zero.
    tiny = np.finfo(np.float32).tiny
    threshold = np.where((threshold > 0) & (threshold < tiny), tiny, threshold)
    passing, failing = np.where(b.is_nan_true, [b.if_false, b.if_true], [b.if_true, b.if_false])
    never = np.isnan(rounded) | (is_strict & (rounded == np.inf))
    threshold, passing = np.where(never, 0, threshold), np.where(never, failing, passing)
    return replace(b, threshold=threshold, if_true=passing, if_false=failing), is_negated


def _depth(b: Branches, roots: Array) -> int:
    level, depth = np.unique(roots[roots >= 0]), 0
    while level.size:
        children = np.concatenate([b.if_true[level], b.if_false[level]])
        level, depth = np.unique(children[children >= 0]), depth + 1
        require(depth <= min(_DEEPEST, len(b)), f"a tree has a cycle, or over {_DEEPEST} levels")
    return depth


def _table(entries: Array) -> Tensor:
    """Store whole numbers in as few bits as hold them."""
    fitting = (x for x in (np.int8, np.int16, np.int32) if (entries.astype(x) == entries).all())
    return t.constant(entries, np.float32 if entries.dtype.kind == "f" else next(fitting))


def _looked_up(entries: Array, index: Tensor) -> Tensor:
    return t.widen(t.take(_table(entries), index, 0))


def _descend(x: Tensor, branches: Branches, roots: Array, may_loop: bool) -> Tensor:
    """Return the leaf that each row reaches in each tree, as `~index`."""
    b, is_negated = _at_least(_only_orderings(branches))
    start = t.constant(np.tile(roots, (x.shape[0], 1)), np.int32)
    if not (depth := _depth(b, roots)):
        return start
    require(0 <= b.feature.min() <= b.feature.max() < x.shape[1], "a feature is not in the input")
    signs = [x] * (not is_negated.all()) + [-x for _ in range(int(is_negated.any()))]
    values, columns = (
        t.unsqueeze(t.concat(signs, 1), 2),
        b.feature + is_negated * x.shape[1] * (len(signs) - 1),
    )

    def step(node: Tensor) -> list[Tensor]:
        at = t.maximum(node, 0)
        value = t.gather_rows(values, _looked_up(columns, at)).reshape(*node.shape)
        passes = value >= _looked_up(b.threshold, at)
        child = t.where(passes, _looked_up(b.if_true, at), _looked_up(b.if_false, at))
        return [t.where(node >= 0, child, node)]

    if may_loop and x.data is None:
        return t.while_loop(lambda node: t.reduce("MAX", node >= 0, [0, 1]), step, [start])[0]
    for _ in range(depth):
        (start,) = step(start)
    return start


def _tree_of_each_leaf(forest: Forest, count: int) -> Array:
    """Return -1 for a leaf that no tree reaches, and -2 for one that several do."""
    b, found = forest.branches, np.full(count, -1)
    nodes, trees = forest.roots, np.arange(len(forest.roots))
    for _ in range(_depth(b, forest.roots) + 1):
        nodes, trees = np.unique([nodes, trees], axis=1)
        leaves, inner = ~nodes[nodes < 0], nodes >= 0
        is_shared = ((found[leaves] != -1) & (found[leaves] != trees[~inner])) | (
            np.bincount(leaves, minlength=count)[leaves] > 1
        )
        found[leaves] = np.where(is_shared, -2, trees[~inner])
        nodes, trees = (
            np.append(b.if_true[nodes[inner]], b.if_false[nodes[inner]]),
            np.tile(trees[inner], 2),
        )
    return found


def _by_target(forest: Forest, count: int, targets: int) -> Array | None:
    """List the trees for each target, if each has only one, as in boosting. -1 fills the rows."""
    trees, own = _tree_of_each_leaf(forest, count)[forest.leaves], np.zeros(len(forest.roots), int)
    own[trees[trees >= 0]] = forest.targets[trees >= 0]
    if (trees == -2).any() or (own[trees] != forest.targets)[trees >= 0].any():
        return None
    rows = np.full((targets, np.bincount(own).max()), -1)
    for target, row in enumerate(rows):
        row[: (own == target).sum()] = np.flatnonzero(own == target)
    return rows


def predict(x: Tensor, forest: Forest, targets: int, aggregate: str, may_loop: bool) -> Tensor:
    """Return [rows, targets]. A target that no leaf has a weight for gets 0."""
    require(aggregate in _NEUTRAL, f"aggregate_function cannot be '{aggregate}'")
    require(((forest.targets >= 0) & (forest.targets < targets)).all(), "a target does not exist")
    b, roots, neutral = forest.branches, forest.roots, _NEUTRAL[aggregate]
    # One more leaf has no weights.
    count = int(max(x.max(initial=0) for x in (~roots, ~b.if_true, ~b.if_false, forest.leaves))) + 2
    grouped = _by_target(forest, count, targets) if targets > 1 else None
    t.check_folded((count, width := targets if grouped is None else 1))
    weights, name = np.full((count, width), neutral), "SUM" if neutral == 0 else aggregate
    combine: np.ufunc = {"SUM": np.add, "MIN": np.minimum, "MAX": np.maximum}[name]
    combine.at(weights, (forest.leaves, forest.targets % width), forest.weights)
    rows, shared = np.unique(weights.astype(np.float32), axis=0, return_inverse=True)

    def merged(children: Array) -> Array:
        return np.where(children < 0, ~shared.ravel()[np.maximum(~children, 0)], children)

    if grouped is not None:
        roots = np.append(roots, ~(count - 1))[grouped.ravel()]
    b = replace(b, if_true=merged(b.if_true), if_false=merged(b.if_false))
    leaves = clamp_index(-1 - _descend(x, b, merged(roots), may_loop), 0, len(rows) - 1)
    found = t.take(t.constant(rows), leaves, 0).reshape(x.shape[0], targets // width, -1, width)
    total = t.reduce(name, found, [2]).reshape(x.shape[0], targets)
    if aggregate == "AVERAGE":
        return total / len(forest.roots)
    return total if name == "SUM" else t.where(t.equal(total, neutral), 0, total)
