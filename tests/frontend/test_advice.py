import pytest

import tosa_tools
from tests.support.models import make_model, node, random, refusal
from tests.support.onnx_text import parse

W = random((8, 8))
PICKED = "k = Gather(scales, zero) e = MatMul(x, w) u = Unique(e) t = ReduceSum(u) y = Mul(t, k)"


def test_no_cut_is_advised_until_the_inputs_are_pinned():
    model = parse(f"g (float[n, 8] x, float[3] scales) => (y) {{ {PICKED} }}", w=W, zero=0)
    assert "outputs=" not in str(refusal(model))
    (error,) = refusal(model, dims={"n": 2}).errors
    assert "keeps 2 of its 5 nodes and 100% of its weights, use outputs=['e', 'k']" in error.hint


def test_a_cut_lists_all_of_its_tensors_once():
    names = [f"t{i}" for i in range(20)]
    nodes = [node("Elu", ["x"], [name], alpha=1.0 + i) for i, name in enumerate(names)]
    nodes += [node("Unique", ["t0"], ["u"]), node("Mystery", ["t1"], ["m"], domain="acme")]
    model = make_model([*nodes, node("Sum", ["u", "m", *names], ["y"])], {"x": W})
    assert str(refusal(model)).count(str(names)) == 1


def test_the_part_after_the_unsupported_nodes_is_advised_too():
    text = "g (float[8] x) => (y) { u = Unique(x) a = Relu(u) b = Add(a, u) y = MatMul(b, w) }"
    model = parse(text, w=W)
    assert "3 of its 4 nodes and 100% of its weights, use from_tensors=['u']" in str(refusal(model))


def test_repeated_reasons_share_a_line_and_stay_in_the_list():
    nodes = [node("Mystery", ["x"], [f"m{i}"], domain="acme") for i in range(21)]
    error = refusal(make_model(nodes, {"x": W}, [f"m{i}" for i in range(21)]))
    assert len(error.errors) == 21
    assert len(str(error).splitlines()) == 2 and "20 more: 'm1', 'm2', 'm3', ..." in str(error)


@pytest.mark.parametrize("op_type", ["NonZero", "Unique"])
def test_a_node_that_folds_once_shapes_are_pinned_is_not_blamed(op_type):
    model = parse(f"g (float[n] x) => (y) {{ s = Shape(x) y = {op_type}(s) }}")
    assert [error.code for error in refusal(model).errors] == ["unpinned"]
    assert tosa_tools.convert(model, dims={"n": 3}).outputs[0].name == "y"


@pytest.mark.parametrize(
    ("body", "is_advised"),
    [
        ("y = Tile(x, d)", True),
        ("e = Add(d, d) y = Tile(x, e)", True),
        ("n = ReduceSum<keepdims=0>(d) r = Range(zero, n, one) y = Gather(x, r)", False),
        ("p = MatMul(x, w) s = Cast<to=7>(p) r = Reshape(s, flat) y = Expand(x, r)", False),
        ("r = Reshape(x, flat) c = Greater(r, half) y = Compress(r, c)", False),
    ],
)
def test_only_a_setting_is_advised_to_be_fixed(body, is_advised):
    constants = {"w": W, "zero": 0, "one": 1, "flat": [-1], "half": W[0, 0]}
    model = parse(f"g (float[1, 8] x, int64[2] d) => (y) {{ {body} }}", **constants)
    assert ("constants=" in str(refusal(model))) == is_advised


def test_a_fault_in_a_run_time_branch_names_the_input_that_chooses_it():
    text = """g (float[2, 8] x, int64 rate) => (y) {
        c = Equal(rate, wanted)
        y = If(c) <
            then_branch = a () => (p) { p = MatMul(x, w) },
            else_branch = b () => (q) { q = MatMul(w, x) }>
    }"""
    (error,) = refusal(parse(text, w=W, wanted=16000)).errors
    assert "constants={'rate': VALUE}" in error.hint
