"""Tests nodes that convert without a lowering of their own, and the hints for those that do not."""

import ast

import numpy as np
import pytest

import tosa_tools
from tests.support.models import check, count_operators, random, refusal
from tests.support.onnx_text import parse

X = {"x": random((2, 3))}
LOCAL = '<domain: "local", opset_import: ["" : 19, "local" : 1]>'


def test_local_functions_nest_and_pass_attributes_on():
    model = parse(f"""g (float[2, 3] x) => (float[] y, float[] z) {{
            y = local.Outer<slope = 0.5>(x)
            z = local.Inner(x)
        }}
        {LOCAL} Outer <slope> (a) => (b) {{
            c = local.Inner<leak: float = @slope>(a)
            b = local.Inner<leak: float = @slope>(c)
        }}
        {LOCAL} Inner <leak: float = 0.125> (a) => (b) {{
            b = LeakyRelu<alpha: float = @leak>(a)
        }}""")
    x = X["x"]
    check(model, X, {"y": np.maximum(x, x / 4), "z": np.maximum(x, x / 8)})


def test_a_function_may_lack_inputs_and_attributes_and_hold_a_branch():
    model = parse(f"""g (float[2, 3] x, bool c) => (float[] y) {{ y = local.F(x, c) }}
        {LOCAL} F <leak> (a, flag, low) => (b) {{
            b = If(flag) <
                then_branch = t () => (float[] p) {{ p = LeakyRelu<alpha: float = @leak>(a) }},
                else_branch = e () => (float[] q) {{ q = Clip(a, low) }}
            >
        }}""")
    check(model, X | {"c": np.array(True)}, np.maximum(X["x"], X["x"] / 100))
    check(model, X | {"c": np.array(False)}, X["x"])


def test_a_function_that_calls_itself_is_refused():
    model = parse(f"""g (float[2, 3] x) => (float[] y) {{ y = local.F(x) }}
        {LOCAL} F (a) => (b) {{ b = local.F(a) }}""")
    assert "nest over" in str(refusal(model))


def test_onnxs_own_functions_expand():
    model = parse(
        """g (float[2, 3] x, int64[2] labels) => (float y) {
            y = NegativeLogLikelihoodLoss<reduction = "sum">(x, labels)
        }"""
    )
    check(model, X | {"labels": np.array([2, 0])})


def test_an_operator_without_a_lowering_folds_on_constants():
    model = parse(
        """g (float[2, 3] x) => (float[] y) {
            places = NonZero(mask)
            distinct = Unique(places)
            y = Gather<axis = 1>(x, distinct)
        }""",
        mask=[False, True, True],
    )
    assert "GATHER" not in count_operators(check(model, X))


def test_random_numbers_are_not_folded():
    model = parse("g () => (float[] y) { y = RandomUniform<shape = [2]>() }")
    assert refusal(model).errors[0].op_type == "RandomUniform"


SUPPRESSION = """
    kept = NonMaxSuppression(boxes, scores, most)
    which = Gather<axis = 1>(kept, two)"""
THRESHOLD = """
    good = Greater(scores, half)
    kept = NonZero(good)
    which = Gather(kept, two)"""
IN_A_BRANCH = f"""
    found = Greater(top, half)
    which = If(found) <
        then_branch = t () => (int64[] a) {{ {SUPPRESSION.replace("which", "a")} }},
        else_branch = e () => (int64[] b) {{ b = Identity(most) }}
    >"""


@pytest.mark.parametrize(
    ("selection", "cuts"),
    [
        (SUPPRESSION, {"top", "boxes", "scores"}),
        (THRESHOLD, {"top", "boxes", "good"}),
        (IN_A_BRANCH, {"top", "boxes", "scores", "found"}),
    ],
)
def test_following_the_hint_converts(selection, cuts):
    model = parse(
        f"""g (float[1, 6, 4] x, float[1, 1, 6] logits) => (float top, float[] y) {{
            boxes = Exp(x)
            scores = Sigmoid(logits)
            top = ReduceMax<keepdims = 0>(scores)
            {selection}
            chosen = Gather<axis = 1>(boxes, which)
            y = NonZero(chosen)
        }}""",
        most=[3], two=2, half=np.float32(0.5),
    )  # fmt: skip
    error = refusal(model).errors[0]
    assert "depends on run-time values" in error.message
    names = ast.literal_eval(error.hint.partition(" use outputs=")[2])
    assert set(names) == cuts
    assert [port.name for port in tosa_tools.convert(model, outputs=names).outputs] == names
