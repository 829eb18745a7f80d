"""Tree ensembles, against onnxruntime."""

import numpy as np
import pytest

import tosa_tools
from tests.support.c import sanitized
from tests.support.forests import forest
from tests.support.models import assert_close, check, random, refusal, run_onnxruntime

# Whole numbers meet the thresholds exactly.
X = np.rint(random((12, 5)) * 2)
X[random((12, 5), seed=1) > 1] = np.nan
X[0, :2] = np.inf, -np.inf


@pytest.mark.parametrize("mode", ["LEQ", "LT", "GTE", "GT", "EQ", "NEQ"])
@pytest.mark.parametrize("target", ["generic", "vulkan"])
def test_each_comparison_with_missing_values(mode, target):
    check(forest(X, modes=[mode], n_targets=1), {"x": X}, target=target)


@pytest.mark.parametrize("aggregate", ["SUM", "AVERAGE", "MIN", "MAX"])
@pytest.mark.parametrize("is_boosted", [False, True])
def test_several_targets(aggregate, is_boosted):
    attributes = {"aggregate_function": aggregate, "base_values": [1.0, 2.0, 3.0], "n_targets": 3}
    check(forest(X, width=3, is_boosted=is_boosted, **attributes), {"x": X})


@pytest.mark.parametrize(
    ("labels", "width", "attributes"),
    [
        ([4, 7, 9], 3, {"post_transform": "SOFTMAX", "is_boosted": True}),
        ([4, 7, 9], 3, {"is_positive": True}),
        ([0, 1], 1, {"post_transform": "LOGISTIC", "base_values": [0.3]}),
        ([2, 5], 1, {"is_positive": True}),
    ],
)
def test_classifiers_as_their_libraries_export_them(labels, width, attributes):
    model = forest(X, width=width, classlabels_int64s=labels, **attributes)
    got = sanitized(check(model, {"x": X}).graph).run({"x": X})
    for name, wanted in run_onnxruntime(model, {"x": X}).items():
        assert_close(got[name], wanted)


def test_a_tied_vote_falls_as_in_onnxruntime():
    model = forest(X[:1], trees=20, classlabels_int64s=[0, 1])
    (weights,) = (x for x in model.graph.node[0].attribute if x.name == "class_weights")
    weights.floats[:] = np.repeat(np.arange(20) % 2 / 20, len(weights.floats) // 20)
    assert check(model, {"x": X[:1]}).run({"x": X[:1]})["label"] == 1  # Ten twentieths exceed 0.5.


def test_500_trees_are_one_loop_that_follows_one_path_through_each():
    converted = check(forest(X[:1], trees=500, n_targets=1), {"x": X[:1]})
    code = tosa_tools.compile(converted, accelerator="cpu", verify=False).files["model_run.c"]
    assert len(list(converted.graph.operators())) < 100
    assert code.count(b"for (;;)") == 1 and b"index_below" not in code


def test_a_cycle_is_refused():
    model = forest(X, trees=1, n_targets=1)
    (children,) = (x for x in model.graph.node[0].attribute if x.name == "nodes_truenodeids")
    children.ints[1] = 0
    assert "cycle" in str(refusal(model))
