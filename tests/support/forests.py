"""Builds seeded tree ensembles."""

import numpy as np

from tests.support.models import make_model, node

_BRANCHES, _NODES = 7, 15  # Of a full tree with three levels of tests.


def forest(x, trees=6, width=1, modes=("LEQ",), is_boosted=False, is_positive=False, **attributes):
    """With `n_targets` it is a regressor. A boosted tree has weights for only one target."""
    rng, ids = np.random.default_rng(0), np.tile(np.arange(_NODES), trees)
    owners, is_branch = np.repeat(np.arange(trees), _NODES), ids < _BRANCHES
    weighted = [
        (tree, leaf, target)
        for tree, leaf in zip(owners[~is_branch], ids[~is_branch], strict=True)
        for target in ([tree % width] if is_boosted else range(width))
    ]
    weights = rng.random(len(weighted)) / trees if is_positive else rng.normal(size=len(weighted))
    kind, prefix = ("Regressor", "target") if "n_targets" in attributes else ("Classifier", "class")
    lists = {
        "nodes_treeids": owners,
        "nodes_nodeids": ids,
        "nodes_featureids": rng.integers(x.shape[1], size=len(ids)),
        "nodes_values": rng.integers(-2, 3, len(ids)).astype(float),
        "nodes_modes": np.where(is_branch, rng.choice([f"BRANCH_{x}" for x in modes]), "LEAF"),
        "nodes_truenodeids": (2 * ids + 1) * is_branch,
        "nodes_falsenodeids": (2 * ids + 2) * is_branch,
        "nodes_missing_value_tracks_true": rng.integers(2, size=len(ids)),
        f"{prefix}_weights": weights,
    }
    names = (f"{prefix}_{name}" for name in ("treeids", "nodeids", "ids"))
    lists |= dict(zip(names, np.transpose(weighted), strict=True))
    attributes |= {name: values.tolist() for name, values in lists.items()}
    outputs = ["y"] if kind == "Regressor" else ["label", "y"]
    nodes = [node(f"TreeEnsemble{kind}", ["x"], outputs, "trees", None, "ai.onnx.ml", **attributes)]
    return make_model(nodes, {"x": x}, outputs)
