import numpy as np
import pytest

import tosa_tools
from tests.support.models import check, make_model, node, random, refusal, single

ML = {"domain": "ai.onnx.ml"}
X = {"x": random((6, 4))}
BOTH = {"outputs": ["label", "scores"], **ML}


def floats(*shape, seed=0):
    return random(shape, seed=seed).ravel().tolist()


@pytest.mark.parametrize(
    ("op_type", "attributes"),
    [
        ("Scaler", {"offset": floats(4), "scale": floats(4, seed=1)}),
        ("Scaler", {"offset": [1.0], "scale": [2.0]}),
        *(("Normalizer", {"norm": norm}) for norm in ("MAX", "L1", "L2")),
        ("Binarizer", {"threshold": 0.5}),
        ("Imputer", {"imputed_value_floats": floats(4)}),
        ("OneHotEncoder", {"cats_int64s": [1, -1, 0]}),
        ("FeatureVectorizer", {"inputdimensions": [6]}),
        ("LinearRegressor", {"coefficients": floats(4), "intercepts": [2.0]}),
        (
            "LinearRegressor",
            {"coefficients": floats(3, 4), "targets": 3, "post_transform": "SOFTMAX"},
        ),
    ],
)
def test_features_and_regression(op_type, attributes):
    inputs = {"x": X["x"] * np.float32([1, 1, 0, 1, 1, 2])[:, None]}
    check(single(op_type, inputs, **attributes, **ML), inputs)


def test_missing_values_and_columns():
    inputs = {"x": np.float32([[1, np.nan], [np.nan, 4]])}
    attributes = {"imputed_value_floats": [7.0, 8.0], "replaced_value_float": np.nan}
    check(single("Imputer", inputs, **attributes, **ML), inputs)
    vector = {"x": np.int64([5, 6, 7])}
    check(single("ArrayFeatureExtractor", vector, {"i": np.int64([[2], [0]])}, **ML), vector)


@pytest.mark.parametrize(
    ("rows", "transform"),
    [(1, "NONE"), (2, "LOGISTIC"), (3, "NONE"), (3, "SOFTMAX"), (3, "SOFTMAX_ZERO")],
)
def test_linear_classifier(rows, transform):
    weights = {"coefficients": floats(rows, 4), "intercepts": floats(rows)}
    labels = [7, 3, 5][: max(rows, 2)]
    model = single(
        "LinearClassifier", X, classlabels_ints=labels, post_transform=transform, **weights, **BOTH
    )
    check(model, X)


def machine(classes, kernel):
    counts = [2, 3, 1, 2][:classes]
    return {
        "support_vectors": floats(sum(counts), 4),
        "coefficients": floats(classes - 1, sum(counts)),
        "vectors_per_class": counts,
        "rho": floats(classes * (classes - 1) // 2),
        "kernel_type": kernel,
        "kernel_params": [0.3, 0.5, 3.0],
        "classlabels_ints": [4, 2, 9, 1][:classes],
    }


@pytest.mark.parametrize(
    ("classes", "kernel"), [(2, "RBF"), (3, "POLY"), (4, "SIGMOID"), (2, "LINEAR")]
)
def test_svm_classifier(classes, kernel):
    check(single("SVMClassifier", X, **machine(classes, kernel), **BOTH), X)


@pytest.mark.parametrize(("classes", "target"), [(2, "vulkan"), (4, "generic")])
def test_svm_probabilities_stop_where_libsvm_does(classes, target):
    pairs = classes * (classes - 1) // 2
    attributes = machine(classes, "RBF") | {"prob_a": [-3.0] * pairs, "prob_b": floats(pairs)}
    check(single("SVMClassifier", X, **attributes, **BOTH), X, target=target)


@pytest.mark.parametrize(("supports", "one_class"), [(5, 0), (5, 1), (0, 0)])
def test_svm_regressor(supports, one_class):
    attributes = {"coefficients": floats(supports or 4), "rho": [0.1], "one_class": one_class}
    attributes |= {"kernel_type": "RBF", "kernel_params": [0.2, 0.0, 3.0], "n_supports": supports}
    if supports:
        attributes["support_vectors"] = floats(supports, 4)
    check(single("SVMRegressor", X, **attributes, **ML), X)


def test_a_transform_that_the_oracles_disagree_on_is_refused():
    model = single("LinearRegressor", X, coefficients=floats(4), post_transform="LOGISTIC", **ML)
    assert "onnxruntime does not" in str(refusal(model))


def with_zip_map(**labels):
    weights = {"coefficients": floats(2, 4), "intercepts": floats(2)}
    nodes = [
        node("LinearClassifier", ["x"], ["label", "p"], **weights, **labels, **ML),
        node("ZipMap", ["p"], ["y"], classlabels_int64s=[0, 1], **ML),
    ]
    return make_model(nodes, X, ["label", "y"])


def test_a_zip_map_gives_the_tensor_that_went_into_it():
    converted = tosa_tools.convert(model := with_zip_map(classlabels_ints=[0, 1]))
    assert [(x.name, x.dtype) for x in converted.outputs] == [("label", "INT32"), ("y", "FP32")]
    assert tosa_tools.diff(model, converted).ok


def test_labels_that_are_words_get_a_cut_that_converts():
    model, cut = with_zip_map(classlabels_strings=["a", "b"]), ["y"]
    assert f"outputs={cut}" in refusal(model).errors[-1].hint
    assert tosa_tools.diff(model, tosa_tools.convert(model, outputs=cut)).ok
