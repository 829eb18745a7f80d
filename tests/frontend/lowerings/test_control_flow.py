import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.support.models import check, count_operators, make_graph, node, random, refusal, single
from tests.support.onnx_text import parse
from tosa_tools.devices.registry import TARGETS, Target
from tosa_tools.frontend.lowerings.control import loop
from tosa_tools.spec.profiles import ALL_FEATURES

X = {"x": random((5, 3))}
FORMS = st.sampled_from(["auto", "unroll", "loop"])


@pytest.fixture
def flat(monkeypatch):
    """Register a target without control flow, and return its name."""
    monkeypatch.setitem(TARGETS, "flat", Target("flat", ALL_FEATURES - {"EXT-CONTROLFLOW"}))
    return "flat"


def keras_loop(steps, trip_count=""):
    """Build a Loop whose condition holds the trip count, and whose weights are a state."""
    return parse(
        f"""g (float[5, 3] x) => (float[] h, float[] y) {{
            t, h, w, y = Loop({trip_count or '""'}, yes, zero, h0, w0) <body = b (
                int64 i, bool c, int64 t1, float[3] h1, float[3, 3] w1
            ) => (bool more, int64 t2, float[3] h2, float[3, 3] w2, float[3] out) {{
                one = Constant<value_int = 1>()
                t2 = Add(t1, one)
                more = Less(t2, steps)
                at = Mod(t1, five)
                row = Gather(x, at)
                recalled = MatMul(h1, w1)
                sum = Add(row, recalled)
                h2 = Tanh(sum)
                w2 = Identity(w1)
                out = Neg(h2)
            }}>
        }}""",
        yes=True, zero=0, five=5, three=3, steps=steps, h0=random((3,)), w0=random((3, 3)) / 4,
    )  # fmt: skip


@pytest.mark.parametrize("rnn", ["auto", "unroll", "loop"])
@pytest.mark.parametrize("trip_count", ["", "three"])
def test_a_condition_that_folds_gives_the_trip_count(rnn, trip_count):
    counts = count_operators(check(keras_loop(5, trip_count), X, rnn=rnn))
    assert counts["WHILE_LOOP"] == (rnn == "loop")
    assert counts["TANH"] == (1 if rnn == "loop" else 3 if trip_count else 5)


def test_a_long_loop_is_not_unrolled():
    assert count_operators(check(keras_loop(1100), X))["WHILE_LOOP"] == 1


def doubling(limit="", outputs="float[] y"):
    """Doubles until the sum is large. One iteration too many would gather out of range."""
    return parse(
        f"""g (float[2] x, bool go, int64 n) => ({outputs}) {{
            y, all = Loop({limit or '""'}, go, x) <body = b (int64 i, bool c, float[2] a)
                => (bool more, float[2] twice, float[2] seen) {{
                twice = Add(a, a)
                top = ReduceMax<keepdims = 0>(a)
                place = Cast<to = 7>(top)
                more = Gather(small, place)
                seen = Identity(a)
            }}>
        }}""",
        small=np.arange(16) < 8, six=6, endless=2**63 - 1,
    )  # fmt: skip


def doubling_inputs(go=True):
    return {"x": np.float32([1, 0.5]), "go": np.array(go), "n": np.array(2)}


@pytest.mark.parametrize("limit", ["", "n", "six", "endless"])
@pytest.mark.parametrize("go", [False, True])
def test_a_loop_that_ends_at_run_time(limit, go):
    assert count_operators(check(doubling(limit), doubling_inputs(go)))["WHILE_LOOP"] == 1


@pytest.mark.parametrize("go", [False, True])
def test_without_while_loop_a_bounded_loop_takes_every_iteration(flat, go):
    check(doubling("six"), doubling_inputs(go), target=flat)
    assert "has no WHILE_LOOP" in str(refusal(doubling("endless"), target=flat))


def test_a_shape_cannot_depend_on_when_a_loop_ends():
    model = doubling("n", "float[] all")
    assert "constants={'n': VALUE}" in str(refusal(model))
    assert "ends at run time" in str(refusal(model, constants={"n": 3, "go": True}))


def counting(count, body="b = Neg(a)"):
    return parse(
        f"""g (float[5, 3] x) => (float[] y) {{
            y = Loop(n, yes, x) <body = s (int64 i, bool c, float[] a) => (bool d, float[] b) {{
                d = Identity(c)
                {body}
            }}>
        }}""",
        n=count, yes=True,
    )  # fmt: skip


@pytest.mark.parametrize("count", [-1, 0, 1])
def test_a_loop_of_few_iterations(count):
    check(counting(count), X)


@pytest.mark.parametrize("condition", ["Less(i, one)", "Identity(c)"])
def test_the_bodys_condition_counts_though_the_node_has_none(condition):
    model = parse(
        f"""g (float[5, 3] x) => (float[] y) {{
            y = Loop(n, "", x) <body = s (int64 i, bool c, float[] a) => (bool d, float[] b) {{
                d = {condition}
                b = Add(a, a)
            }}>
        }}""",
        n=5,
        one=1,
    )
    check(model, X)


def test_a_growing_state_is_unrolled_whatever_the_flag():
    converted = check(counting(3, "b = Concat<axis = 0>(a, x)"), X, rnn="loop")
    assert "so it is unrolled" in converted.warnings[-1]


def test_a_huge_trip_count_is_never_unrolled(monkeypatch):
    assert "too many to unroll" in str(refusal(counting(2**40), rnn="unroll"))
    assert "too many to unroll" in str(refusal(counting(2**40), rnn="unroll", constants=X))
    monkeypatch.setattr(loop, "MAX_ITERATIONS", 50)
    assert "after 50 iterations" in str(refusal(keras_loop(2**30)))


def test_loops_in_loops_share_one_budget():
    inner = """b = Loop(n, yes, a) <body = t (int64 j, bool e, float[] p) => (bool f, float[] q) {
        f = Identity(e)
        q = Neg(p)
    }>"""
    check(counting(3, inner), X, rnn="loop")
    assert "expands to over 250," in str(refusal(counting(1000, inner)))


def running_sum(state, element):
    nodes = [node("Add", ["s", "e"], ["t"]), node("Sub", ["t", "f"], ["o"])]
    return make_graph(nodes, {"s": state, "e": element, "f": element}, ["t", "o"])


@given(st.integers(1, 4), FORMS, st.data())
def test_scan(steps, rnn, data):
    axes = [data.draw(st.integers(-3, 2)) for _ in range(3)]
    ways = [data.draw(st.integers(0, 1)) for _ in range(3)]
    a, b = (np.moveaxis(random((steps, 2, 3), seed=i), 0, axes[i]).copy() for i in (0, 1))
    inputs = {"first": random((2, 3)), "a": a, "b": b}
    model = single(
        "Scan", inputs, outputs="yz", body=running_sum(*[inputs["first"]] * 2), num_scan_inputs=2,
        scan_input_axes=axes[:2], scan_output_axes=axes[2:],
        scan_input_directions=ways[:2], scan_output_directions=ways[2:],
    )  # fmt: skip
    check(model, inputs, rnn=rnn)


@pytest.mark.parametrize("lengths", [None, [4, 2]])
def test_scan_of_opset_8(lengths):
    inputs = {"first": random((2, 3)), "a": random((2, 4, 3)), "b": random((2, 4, 3), seed=1)}
    model = single(
        "Scan", inputs, lengths and {"n": lengths}, order=["n" if lengths else "", *inputs],
        outputs="yz", opset=8, body=running_sum(*[random((3,))] * 2), num_scan_inputs=2,
        directions=[0, 1],
    )  # fmt: skip
    check(model, inputs)


def guarded_gather(otherwise="b = ReduceMax<keepdims = 0>(x, zero)"):
    return parse(
        f"""g (float[5, 3] x, int64 i) => (float[] y) {{
            inside = Less(i, five)
            y = If(inside) <
                then_branch = t () => (float[] a) {{ a = Gather(x, i) }},
                else_branch = e () => (float[] b) {{ {otherwise} }}
            >
        }}""",
        five=5, zero=[0],
    )  # fmt: skip


@pytest.mark.parametrize("index", [2, 9])
def test_the_branch_not_taken_does_no_harm(flat, index):
    inputs = X | {"i": np.array(index)}
    assert count_operators(check(guarded_gather(), inputs))["COND_IF"] == 1
    assert count_operators(check(guarded_gather(), inputs, target=flat))["COND_IF"] == 0


def test_branches_must_agree_in_shape(flat):
    for target in ("generic", flat):
        assert "must agree" in str(refusal(guarded_gather("b = Neg(x)"), target=target))


@pytest.mark.parametrize("rnn", ["auto", "loop"])
def test_a_list_grows_in_a_loop(rnn):
    model = parse(
        """g (float[5, 3] x) => (float[] y) {
            rows = SplitToSequence<keepdims = 0>(x)
            n = SequenceLength(rows)
            none = SequenceEmpty()
            all = Loop(n, yes, none) <body = b (int64 i, bool c, seq(float[3]) so_far)
                => (bool d, seq(float[3]) longer) {
                d = Identity(c)
                row = SequenceAt(rows, i)
                squashed = Tanh(row)
                longer = SequenceInsert(so_far, squashed)
            }>
            y = ConcatFromSequence<axis = -1, new_axis = 1>(all)
        }""",
        yes=True,
    )
    check(model, X, rnn=rnn)


@given(st.sampled_from([2, 5, [1, 4], [2, 0, 3]]), st.integers(-1, 1), st.integers(-2, 1))
def test_editing_a_list(split, insert_at, erase_at):
    model = parse(
        """g (float[5, 3] x, int64 i) => (float[] y, float[] z) {
            parts = SplitToSequence(x, split)
            more = SequenceInsert(parts, x, insert_at)
            fewer = SequenceErase(more, erase_at)
            y = ConcatFromSequence<axis = 0>(fewer)
            negative = Neg(x)
            pair = SequenceConstruct(x, negative)
            scaled = SequenceMap(pair, x) <body = b (float[5, 3] e, float[5, 3] f)
                => (float[5, 3] p) { p = Mul(e, f) }>
            z = SequenceAt(scaled, i)
        }""",
        split=split, insert_at=insert_at, erase_at=erase_at,
    )  # fmt: skip
    check(model, X | {"i": np.array(erase_at)})


def test_optionals_fold_away():
    model = parse("""g (float[5, 3] x) => (float[] y, bool full, bool empty) {
        some = Optional(x)
        none = Optional<type = float[5, 3]>()
        y = OptionalGetElement(some)
        full = OptionalHasElement(some)
        empty = OptionalHasElement(none)
    }""")
    check(model, X)


@pytest.mark.parametrize("last", ["y = Identity(s)", "y = Neg(s)", "y = SequenceLength(x)"])
def test_a_list_is_never_taken_for_a_tensor(last):
    model = parse(f"g (float[5, 3] x) => (float[] y) {{ s = SplitToSequence(x)\n {last} }}")
    assert "a sequence" in str(refusal(model))
