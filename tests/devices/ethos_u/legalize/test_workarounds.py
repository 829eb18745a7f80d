"""The rewrites for Vela's faults keep every result, and leave files that Vela compiles."""

import numpy as np
import pytest

from tests.support.hazards import ALL, CASES
from tests.support.integer_graphs import I8, I16, I32, adapted, built
from tests.support.vela import compile_for_npu, count_steps, vela_is_right
from tosa_tools.api.model import Model
from tosa_tools.devices.ethos_u.hazards.padding import kernel_spans
from tosa_tools.devices.registry import TARGETS
from tosa_tools.executor.program import Program
from tosa_tools.ir.builder import shape_constant
from tosa_tools.ir.finalize import finalize

U55 = "ethos-u55"


@pytest.mark.parametrize("name", CASES)
def test_the_fault_is_gone_from_velas_own_firmware(name):
    case = CASES[name]
    for target in case.targets:
        assert vela_is_right(adapted(*built(case.make), target).graph, target, case.flags)


@pytest.mark.parametrize(
    ("name", "target", "count"),
    [
        ("pool_then_widen", "ethos-u85", 2),
        ("pad_then_convolve", U55, 1),
        ("slice_then_enlarge", U55, 1),
        ("rescale_then_concat", U55, 2),
        ("concat_then_rescale", U55, 2),
    ],
)
def test_the_way_round_takes_few_operations(name, target, count):
    assert count_steps(adapted(*built(CASES[name].make), target).graph, target) <= count


@pytest.mark.parametrize(
    "name", ["pool_then_widen", "chained_abs_then_concat", "transpose_then_table"]
)
def test_another_npu_pays_nothing(name):
    graph, _ = built(CASES[name].make)
    before = list(graph.main.operators)
    TARGETS["ethos-u65"].avoid_hazards(graph)
    assert graph.main.operators == before


DEEP_COPIES = {
    "pad": lambda g, x: g.padded(x, (1, 0, 2, 2), 7),
    "concat": lambda g, x: g.emit("CONCAT", x, g.emit("ABS", x), axis=0),
    "tile": lambda g, x: g.emit("TILE", x, shape_constant((2, 2))),
    "reshape": lambda g, x: g.reshape(x, (2, 20000)),
}


@pytest.mark.parametrize("name", DEEP_COPIES)
def test_a_deep_int32_copy_moves_every_element(name):
    model = adapted(*built(lambda g: DEEP_COPIES[name](g, g.input(I32, 1, 40000))), U55)
    assert vela_is_right(model.graph, U55)


def test_wide_sums_are_thinned_out_after_their_rescale():
    def make(g):
        x = g.input(I16, 1, 13, 13, 40)
        return g.scaled(g.convolved(x, 3, 0, "DEPTHWISE_CONV2D", 1, stride=(5, 5)), I16, 0.01)

    assert vela_is_right(adapted(*built(make), U55).graph, U55)


def test_an_argmax_over_many_pixels_stays_a_few_operations(tmp_path):
    graph, sample = built(lambda g: g.emit("ARGMAX", g.input(I8, 1, 260, 260, 3), axis=3))
    adapted(graph, sample, U55).save(tmp_path / "case.tosa")
    assert compile_for_npu(tmp_path / "case.tosa", U55) < 20


def test_a_long_shift_of_a_mul_is_split_within_one_step():
    graph, _ = built(lambda g: g.multiply(g.input(I32, 2, 2), g.input(I32, 2, 2), 34))
    ends = np.array([[-(2**31), 2**31 - 1], [123456789, -987654321]], np.int32)
    exact = Program(finalize(graph)).run({"x0": ends, "x1": ends})["y0"]
    TARGETS[U55].avoid_hazards(graph)
    assert all(op.setting(2) <= 31 for op in graph.operators() if op.kind == "MUL")
    assert np.abs(Program(finalize(graph)).run({"x0": ends, "x1": ends})["y0"] - exact).max() <= 1


@pytest.mark.parametrize("kind", ["GATHER", "SCATTER"])
@pytest.mark.parametrize(("batch", "count"), [(1, 65536), (65536, 1)])
def test_a_long_lookup_is_split(kind, batch, count):
    def make(g):
        values, indices = g.input(I8, batch, count + 1, 1), g.input(I32, batch, count)
        g.sample[indices.name][:] = np.arange(count, 0, -1)
        return g.emit(kind, values, indices, *[g.input(I8, batch, count, 1)] * (kind == "SCATTER"))

    graph, sample = built(make)
    assert "at most 65535" in Model(finalize(graph)).validate(target=ALL[2]).errors[0].message
    parts = [op for op in adapted(graph, sample, ALL[2]).graph.operators() if op.kind == kind]
    assert [op.inputs[1].size for op in parts] == [65535, 1]


def test_shared_weights_move_with_their_zero_point_before_they_grow():
    model = adapted(*built(CASES["same_weights_other_bias"].make), U55)
    convolutions = [op for op in model.graph.operators() if op.kind == "CONV2D"]
    found = [(op.inputs[1].shape[2], int(op.setting(4)[0])) for op in convolutions]
    assert found == [(1, 0), (1, -1), (2, 0)]


@pytest.mark.parametrize("kind", ["CONV2D", "DEPTHWISE_CONV2D", "MAX_POOL2D", "AVG_POOL2D"])
def test_no_window_skips_input_after_its_producer(kind):
    def make(g):
        x, window = g.looked_up(g.input(I8, 1, 7, 8, 4)), {"stride": (3, 3), "pad": (1, 0, 0, 0)}
        return (
            g.pooled(x, kind, **window)
            if "POOL" in kind
            else g.convolved(x, 2, 9, kind, 1, **window)
        )

    (operator,) = (op for op in adapted(*built(make), U55).graph.operators() if op.kind == kind)
    assert kernel_spans(operator) == ([2, 2] if "POOL" in kind else [3, 3])
    assert operator.attributes["stride"] == ((1, 1) if "POOL" in kind else (3, 3))
