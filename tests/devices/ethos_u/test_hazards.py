"""Valid graphs that Vela gets wrong: the validator reports each, and Vela still has the fault."""

import pytest

from tests.support.hazards import ALL, CASES, U55
from tests.support.integer_graphs import I8, I16, I32, built
from tests.support.vela import count_steps, vela_is_right
from tosa_tools.api.model import Model
from tosa_tools.ir.builder import constant, filled, zero
from tosa_tools.ir.finalize import finalize


def model_of(make):
    return Model(finalize(built(make)[0]))


@pytest.mark.parametrize("name", CASES)
def test_it_is_reported_where_vela_has_the_fault(name):
    case = CASES[name]
    model = model_of(case.make)
    assert model.validate(target="generic").ok
    for target in case.targets:
        errors = model.validate(target=target).errors
        assert {error.code for error in errors} == {"target"}
        assert any(case.words in error.message for error in errors)
        assert not vela_is_right(model.graph, target, case.flags)


def summed(dtype, *factors, kind="ADD"):
    def make(g):
        terms = (g.scaled(g.input(dtype, 4, 16), I32, f, (7 * (dtype is I8), 0)) for f in factors)
        return g.scaled(g.emit(kind, *terms), dtype, 0.6 / max(factors))

    return make


def multiplied(dtype):
    def make(g):
        factors = (g.scaled(g.input(dtype, 4, 16), I32, 1, (7 * (dtype is I8), 0)) for _ in "ab")
        return g.scaled(g.multiply(*factors), dtype, 1.3 / dtype.limits[1])

    return make


def sliced_sum_into_concat(g):
    x = g.input(I8, 4, 32)
    parts = (g.sliced(x, (0, start), (4, 16)) for start in (0, 16))
    terms = (g.scaled(part, I32, f) for part, f in zip(parts, (2**19, 1e5), strict=True))
    return g.emit("CONCAT", g.scaled(g.emit("ADD", *terms), I8, 1e-6), x, axis=1)


def convolutions_into_concat(g):
    x = g.input(I8, 1, 4, 4, 8)
    return g.emit("CONCAT", *(g.scaled(g.convolved(x), I8, 0.003) for _ in "ab"), axis=3)


def table(g):
    y = g.emit("TABLE", g.input(I16, 4, 16), constant(g.data(I16, 513) // 2))
    return g.scaled(y, I16, 2**-7)


def shifted(g):
    x = g.emit("LOGICAL_LEFT_SHIFT", g.emit("CLZ", g.input(I32, 4, 16)), filled(20, I32, 2))
    return g.emit("ARITHMETIC_RIGHT_SHIFT", x, filled(22, I32, 2), round=True)


def shortcut(g):
    x = g.looked_up(g.input(I8, 1, 5, 5, 4))
    return tuple(g.filtered(x, g.data(I8, (4, side, side, 4)), stride=(2, 2)) for side in (1, 3))


def shared_weights(g):
    x, weights = g.input(I8, 1, 2, 2, 4), g.data(I8, (4, 1, 1, 4))
    return g.filtered(g.filtered(x, weights), weights)


# Each has the number of operations that the U55 runs it in.
SAFE = {
    "int8 sum": (1, summed(I8, 2**19, 1e5)),
    "int16 difference": (1, summed(I16, 9000.5, 2**14, kind="SUB")),
    "equal whole factors": (1, summed(I8, 3, 3)),
    "int8 product": (1, multiplied(I8)),
    "int16 product": (1, multiplied(I16)),
    "table": (1, table),
    "average": (1, lambda g: g.pooled(g.input(I8, 1, 4, 4, 8), "AVG_POOL2D")),
    "shifts": (3, shifted),
    "sliced sum into concat": (2, sliced_sum_into_concat),
    "convolutions into concat": (2, convolutions_into_concat),
    "pool then widen": (2, lambda g: g.scaled(g.pooled(g.input(I8, 1, 4, 4, 8)), I16, 128, (5, 0))),
    "strided shortcut": (3, shortcut),
    "shared weights and bias": (2, shared_weights),
    "longest padding": (
        1,
        lambda g: g.filtered(
            g.input(I8, 1, 1, 9, 1), g.data(I8, (1, 1, 256, 1)), pad=(0, 0, 127, 255)
        ),
    ),
    "negation between rescales": (
        4,
        lambda g: g.scaled(
            g.emit("NEGATE", g.scaled(g.input(I8, 4), I32, 0.5), zero(I32), zero(I32)), I8, 0.8
        ),
    ),
    "pad of zeros": (
        1,
        lambda g: g.convolved(g.padded(g.input(I8, 1, 4, 4, 8), (0, 0, 1, 1, 1, 1, 0, 0))),
    ),
}


@pytest.mark.parametrize("name", SAFE)
def test_what_vela_fuses_rightly_is_not_reported(name):
    count, make = SAFE[name]
    model = model_of(make)
    assert [model.validate(target=target).errors for target in ALL] == [[], [], []]
    assert count_steps(model.graph, U55[0]) == count and vela_is_right(model.graph, U55[0])


@pytest.mark.parametrize(("fill", "is_folded"), [(0, True), (9, False)])
def test_vela_folds_a_pad_of_0_and_not_one_of_the_zero_point(fill, is_folded):
    def make(g):
        x = g.padded(g.input(I8, 1, 8, 8, 4), (0, 0, 2, 2, 2, 2, 0, 0), fill)
        return g.convolved(x, 4, 9, stride=(4, 4))

    model = model_of(make)
    messages = [error.message for error in model.validate(target=U55[0]).errors]
    assert any("stride" in message for message in messages) == is_folded
    assert vela_is_right(model.graph, U55[0]) != is_folded


@pytest.mark.parametrize("target", ALL)
def test_a_mul_with_a_shift_above_31_would_round_twice(target):
    model = model_of(lambda g: g.multiply(g.input(I32, 4, 8), g.input(I32, 4, 8), 33))
    (error,) = model.validate(target=target).errors
    assert "rounds twice" in error.message and not vela_is_right(model.graph, target)


def test_a_faulty_graph_is_not_searched_for_hazards():
    model = model_of(CASES["slice_then_rescale"].make)
    model.graph.main.operators[-1].inputs.pop()
    assert {error.code for error in model.validate(target=U55[0]).errors} == {"operand-count"}
