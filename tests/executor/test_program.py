"""Ownership, watching, run-time operands, control flow, variables and limits."""

import tracemalloc
from dataclasses import replace

import numpy as np
import pytest

from tests.executor.graphs import block, convolve, f32, i8, i32, like, program
from tosa_tools.executor.program import Program, evaluate
from tosa_tools.ir.builder import Builder, constant, shape_constant
from tosa_tools.ir.finalize import finalize
from tosa_tools.ir.graph import MAIN, Graph, Operator, Value, Variable
from tosa_tools.spec.types import DType
from tosa_tools.support.errors import ExecutionError, UnpredictableError


def number():
    return Value(DType.INT32, (1,))


def free_form(builder, kind, inputs, outputs, **attributes):
    return builder.append(Operator(kind, inputs, outputs, attributes)).outputs


def test_outputs_belong_to_the_caller():
    built = program(lambda b, x: [x, b.reshape(x, (1, 1)), constant(i32(7))], number())
    given = i32(1)
    for output in built.execute([given]):
        output[...] = 0
    assert [output.item() for output in built.execute([given])] == [1, 1, 7]


def test_a_working_graph_and_its_finalized_form_agree():
    x = Value(DType.INT32, (2,), "x")
    strided = constant(np.broadcast_to(np.int32(3), (2,)))
    working = Graph([block(MAIN, lambda b, x: b.multiply(x, strided), x)])
    assert Program(working).execute([i32(1, 2)])[0].tolist() == [3, 6]
    assert Program(finalize(replace(working, output_names=["y"]))).run({"x": [1, 2]})[
        "y"
    ].tolist() == [3, 6]


def test_watch_sees_and_replaces_results():
    seen = []

    def watch(value, array):
        seen.append((value.producer.kind, array.item()))
        return i32(10) if value.made_by("ABS") else None

    built = program(lambda b, x: b.emit("ADD", b.emit("ABS", x), x), number())
    assert built.execute([i32(-3)], watch=watch)[0].item() == 7
    assert seen == [("ABS", 3), ("ADD", 7)]


def test_evaluate_takes_elementwise_operands_of_any_shape():
    operator = Builder().rescale(Value(DType.INT8, ()), DType.INT16, shifts=[29]).producer
    settings = [value.data for value in operator.inputs[1:]]
    assert evaluate(operator, [i8(1, -2, 3), *settings])[0].tolist() == [2, -4, 6]


def test_evaluate_names_the_operator():
    operator = Builder().emit("INTDIV", number(), number()).producer
    with pytest.raises(UnpredictableError, match=r"INTDIV: .* divisor is 0"):
        evaluate(operator, [i32(1), i32(0)])


def test_constant_operands_can_arrive_at_run_time():
    def build(builder, x, start, size):
        return free_form(builder, "SLICE", [x, start, size], [number()])

    built = program(build, like(i32(5, 6)), Value(DType.SHAPE, (1,)), Value(DType.SHAPE, (1,)))

    def sliced(start, size):
        return built.execute([i32(5, 6), np.array([start]), np.array([size])])[0].tolist()

    assert [sliced(0, 1), sliced(1, 1), sliced(0, 1)] == [[5], [6], [5]]
    with pytest.raises(ExecutionError, match="passes the end"):
        sliced(2, 1)
    with pytest.raises(ExecutionError, match=r"shape \[2\], but the output is declared as \[1\]"):
        sliced(0, 2)


def count_up(builder, x, body="step"):
    return free_form(builder, "WHILE_LOOP", [x], [number()], cond_graph="below", body_graph=body)


BELOW_TEN = block("below", lambda b, x: b.emit("GREATER", constant(i32(10)), x), number())
STEP = block("step", lambda b, x: b.emit("ADD", x, constant(i32(1))), number())


def test_a_loop_runs_until_its_condition_fails():
    built = program(count_up, number(), regions=[BELOW_TEN, STEP])
    assert [built.execute([i32(start)])[0].item() for start in (0, 10, 12)] == [10, 10, 12]


def test_nested_regions_share_one_budget_for_each_run():
    inner = block("inner", count_up, number())
    built = program(
        lambda b, x: count_up(b, x, "inner"), number(), regions=[BELOW_TEN, STEP, inner]
    )
    for _ in range(2):
        assert built.execute([i32(0)], loop_limit=24)[0].item() == 10
    with pytest.raises(ExecutionError, match=r"WHILE_LOOP: .* more than 23 calls"):
        built.execute([i32(0)], loop_limit=23)


def test_an_endless_loop_meets_the_default_limit():
    forever = block("below", lambda b, x: constant([True]), number())
    built = program(count_up, number(), regions=[forever, block("step", lambda b, x: x, number())])
    with pytest.raises(ExecutionError, match="raise the loop limit"):
        built.execute([i32(0)])


def choose(builder, condition, x, then, otherwise):
    inputs = [condition, x]
    return free_form(builder, "COND_IF", inputs, [number()], then_graph=then, else_graph=otherwise)


def test_only_the_branch_taken_runs():
    fault = block("fault", lambda b, x: b.emit("INTDIV", x, x), number())
    inputs = Value(DType.BOOL, ()), number()
    built = program(lambda b, *v: choose(b, *v, "step", "fault"), *inputs, regions=[STEP, fault])
    assert built.execute([np.array(True), i32(0)])[0].item() == 1
    with pytest.raises(UnpredictableError, match=r"^block 'fault', operator 0, INTDIV"):
        built.execute([np.array(False), i32(0)])


def test_the_deepest_nesting_and_a_long_chain_need_no_deep_stack():
    def chain(builder, x):
        for _ in range(3000):
            x = builder.emit("ADD", x, constant(i32(1)))
        return x

    blocks = [block("0", chain, number())]
    for depth in range(256):
        inner = constant(True), (x := number()), str(depth), str(depth)
        blocks.insert(0, block(str(depth + 1), lambda b, x, inner=inner: choose(b, *inner), x))
    assert Program(Graph(blocks)).execute([i32(0)])[0].item() == 3000


def accumulator(initial, read, write):
    state = Value(DType.FP32, (1,), variable=Variable("total", initial))

    def build(builder, x):
        free_form(builder, "VARIABLE", [], [])
        (before,) = free_form(builder, read, [state], [like(f32(0))])
        free_form(builder, write, [builder.emit("ADD", before, x)], [state])
        builder.cast(x, DType.INT8)  # Fails for NaN.
        return [before, state]

    return program(build, like(f32(0)))


@pytest.mark.parametrize("kinds", [("IDENTITY",) * 2, ("VARIABLE_READ", "VARIABLE_WRITE")])
def test_a_variable_keeps_its_state_until_reset(kinds):
    built = accumulator(f32(100), *kinds)
    for expected in ([100, 101], [101, 102]):
        outputs = built.execute([f32(1)])
        assert [output.item() for output in outputs] == expected
        outputs[1][...] = 0
    built.reset()
    assert built.execute([f32(5)])[1].item() == 105


def test_a_failed_run_leaves_variables_as_they_were():
    built = accumulator(f32(100), "IDENTITY", "IDENTITY")
    with pytest.raises(UnpredictableError):
        built.execute([f32(np.nan)])
    assert built.execute([f32(1)])[1].item() == 101


def test_an_unwritten_variable_cannot_be_read():
    with pytest.raises(UnpredictableError, match="'total' is read before it is written"):
        accumulator(None, "VARIABLE_READ", "VARIABLE_WRITE").execute([f32(1)])


def test_custom_is_refused():
    names = {"operator_name": "warp", "domain_name": "acme"}
    built = program(lambda b, x: free_form(b, "CUSTOM", [x], [number()], **names), number())
    with pytest.raises(ExecutionError, match="CUSTOM: 'warp' of domain 'acme' cannot be run"):
        built.execute([i32(0)])


def tiled(builder, x, count):
    return builder.emit("TILE", x, shape_constant([count]))


def test_the_memory_limit_is_checked_before_anything_is_allocated():
    built = program(lambda b, x: tiled(b, x, 1 << 40), number())
    with pytest.raises(ExecutionError, match=r"TILE: .* memory limit is 2,147,483,648"):
        built.execute([i32(0)])


def test_the_memory_limit_counts_regions_and_padding():
    large = block("step", lambda b, x: b.emit("REDUCE_MAX", tiled(b, x, 1 << 40), axis=0), number())
    with pytest.raises(ExecutionError, match=r"WHILE_LOOP: .* memory limit"):
        program(count_up, number(), regions=[BELOW_TEN, large]).execute([i32(0)])
    x = np.ones((1, 1, 1, 1000), np.float32)
    with pytest.raises(ExecutionError, match="memory limit"):
        convolve("CONV2D", x, x, pad=(8192,) * 4, stride=(8192, 8192))


def traced(action):
    """The action's result, and the most bytes that it held."""
    tracemalloc.start()
    try:
        return action(), tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


def test_tensors_are_freed_and_constants_do_not_count():
    megabyte = 1 << 20

    def build(builder, x):
        weights = constant(np.ones(4 * megabyte, np.float32))
        x = builder.emit("SLICE", weights, shape_constant([0]), shape_constant([megabyte // 4]))
        for _ in range(30):
            x = builder.emit("ABS", x)
        return x

    built = program(build, number())
    assert traced(lambda: built.execute([i32(0)], memory_limit=4 * megabyte))[1] < 4 * megabyte
    with pytest.raises(ExecutionError, match="memory limit"):
        built.execute([i32(0)], memory_limit=megabyte)


@pytest.mark.parametrize("zero_points", [[3] * 40, range(40)])
def test_shared_weights_are_not_kept_once_for_each_use(zero_points):
    weights = constant(np.ones((1, 512, 512), np.int8))

    def build(builder, x):
        points = ((constant(i8(0)), constant(i8(point))) for point in zero_points)
        return [builder.emit("MATMUL", x, weights, *pair) for pair in points]

    x = np.ones((1, 1, 512), np.int8)
    outputs, peak = traced(lambda: program(build, like(x)).execute([x]))
    assert [output[0, 0, 0] for output in outputs] == [512 * (1 - z) for z in zero_points]
    assert peak < 10 * 4 * weights.size
