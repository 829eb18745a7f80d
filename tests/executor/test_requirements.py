"""Breaks each REQUIRE of the specification, and then meets it exactly at its limit."""

import numpy as np
import pytest

from tests.executor.graphs import (
    INT_MAX,
    INT_MIN,
    compute,
    convolve,
    f32,
    i8,
    i16,
    i32,
    like,
    rescale,
)
from tosa_tools.executor.program import Program
from tosa_tools.ir.builder import Builder, constant, zero
from tosa_tools.ir.graph import MAIN, Block, Graph
from tosa_tools.ir.provenance import Origin
from tosa_tools.spec.types import DType
from tosa_tools.support.errors import UnpredictableError

ROWS = np.zeros((1, 3, 1), np.int8)
STEEP = constant(np.r_[-32768, np.full(512, 32767)], DType.INT16)
NO_POINTS = zero(DType.INT32), zero(DType.INT32)

BROKEN = [
    ("ADD", (i32(INT_MAX), i32(1)), {}, "2147483648, which overflows INT32"),
    ("ADD", (np.full(5000, INT_MIN, np.int32), i32(-1)), {}, "-2147483649, which overflows"),
    ("SUB", (i32(0), i32(INT_MIN)), {}, "overflows INT32"),
    ("ABS", (i32(INT_MIN),), {}, "negation overflows"),
    ("NEGATE", (i32(INT_MIN), *NO_POINTS), {}, "negation overflows"),
    ("MUL", (i32(INT_MAX), i32(4), i8(1)), {}, "shifted product"),
    ("MUL", (i32(1), i32(1), i8(64)), {}, "shift is 64"),
    ("MUL", (f32(1), f32(1), i8(1)), {}, "shift is 1"),
    ("INTDIV", (i32(1), i32(0)), {}, "divisor is 0"),
    ("INTDIV", (i32(INT_MIN), i32(-1)), {}, "quotient"),
    ("POW", (f32(-1), f32(2)), {}, "must not be negative"),
    ("POW", (f32(0), f32(0)), {}, "exponent is not positive"),
    ("POW", (f32(np.nan), f32(2)), {}, "infinite or NaN"),
    ("POW", (f32(1), f32(np.inf)), {}, "infinite or NaN"),
    ("LOGICAL_LEFT_SHIFT", (i8(1), i8(8)), {}, "shift is 8"),
    ("LOGICAL_RIGHT_SHIFT", (i16(1), i16(-1)), {}, "shift is -1"),
    ("ARITHMETIC_RIGHT_SHIFT", (i32(1), i32(32)), {"round": True}, "shift is 32"),
    ("TABLE", (i16(-32768), STEEP), {}, "step between two table entries is 65535"),
    ("CAST", (f32(1, np.nan),), {"dtype": DType.INT8}, "NaN"),
    ("REDUCE_SUM", (i32(INT_MAX, 1, -1),), {"axis": 0}, "partial sum"),
    ("GATHER", (ROWS, i32([3])), {}, "index is 3"),
    ("GATHER", (ROWS, i32([-1])), {}, "index is -1"),
    ("SCATTER", (ROWS, i32([0, 1, 3]), ROWS), {}, "index is 3"),
    ("SCATTER", (ROWS, i32([2, 0, 2]), ROWS), {}, "index 2 is written more than once"),
]

MET = [
    ("ADD", (i32(INT_MAX, INT_MIN), i32(INT_MIN, 0)), {}, [-1, INT_MIN]),
    ("SUB", (i32(-1), i32(INT_MIN)), {}, [INT_MAX]),
    ("MUL", (i32(INT_MAX), i32(2), i8(0)), {}, [-2]),
    ("MUL", (i32(INT_MIN), i32(INT_MIN), i8(63)), {}, [1]),
    ("INTDIV", (i32(INT_MIN, -7, INT_MAX - 1), i32(1, 2, INT_MAX)), {}, [INT_MIN, -3, 0]),
    ("POW", (f32(0, 2), f32(1, 0)), {}, [0, 1]),
    ("LOGICAL_LEFT_SHIFT", (i8(3), i8(7)), {}, [-128]),
    ("TABLE", (i16(0), STEEP), {}, [32767 << 7]),
    ("CAST", (f32(np.inf, -3e9, 2.5),), {"dtype": DType.INT32}, [INT_MAX, INT_MIN, 2]),
    ("REDUCE_SUM", (i32(INT_MAX, -1, 1),), {"axis": 0}, [INT_MAX]),
]


@pytest.mark.parametrize(("kind", "operands", "attributes", "reason"), BROKEN)
def test_a_broken_requirement_is_reported(kind, operands, attributes, reason):
    with pytest.raises(UnpredictableError, match=f"{kind}.*{reason}"):
        compute(kind, *operands, **attributes)


@pytest.mark.parametrize(("kind", "operands", "attributes", "expected"), MET)
def test_the_limit_of_a_requirement_runs(kind, operands, attributes, expected):
    assert compute(kind, *operands, **attributes).tolist() == expected


def test_the_message_gives_the_place_and_the_source_node():
    builder, x = Builder(Origin("layer\x1b/div", "Div")), like(i32(0))
    result = builder.emit("INTDIV", x, builder.emit("ABS", x))
    with pytest.raises(UnpredictableError) as caught:
        Program(Graph([Block(MAIN, [x], [result], builder.operators)])).execute([i32(0)])
    assert str(caught.value).startswith(
        r"block 'main', operator 1, INTDIV (from Div node 'layer\x1b/div'): "
    )


@pytest.mark.parametrize(
    ("operands", "reason"),
    [
        ((i32(512), DType.INT8, i32(1), i8(10)), "is 512, but a shift of 10"),
        ((i32([0, -513]), DType.INT8, i32(1, 1), i8(2, 10)), "is -513, but a shift of 10"),
        ((i8(127), DType.INT8, i32(1), i8(8), (-1, 0)), "is 128, but a shift of 8"),
        ((i32(INT_MAX), DType.INT8, i16(5), i8(2)), "scaled value is"),
        ((i32(INT_MAX), DType.INT8, i16(4), i8(2), (0, 1)), "plus output_zp"),
        ((i32(0), DType.INT8, i32(-1), i8(10)), "multiplier is -1"),
        ((i32(0), DType.INT8, i32(1), i8(63)), "shift is 63"),
    ],
)
def test_rescale_out_of_range(operands, reason):
    with pytest.raises(UnpredictableError, match=reason):
        rescale(*operands)


def test_each_channel_of_a_rescale_has_its_own_range():
    assert rescale(i32([1, -512]), DType.INT8, i32(4, 4), i8(2, 10)).tolist() == [[1, -2]]


def dot_product(kind, x, w):
    points = constant(i8(-128)), zero(DType.INT8)
    if kind == "MATMUL":
        return compute(kind, x.reshape(1, 1, -1), w.reshape(1, -1, 1), *points)
    return convolve(kind, x.reshape(1, 1, 1, -1), w.reshape(1, 1, 1, -1), None, (-128, 0))


@pytest.mark.parametrize("kind", ["MATMUL", "CONV2D", "TRANSPOSE_CONV2D"])
def test_partial_sums_count_in_the_order_of_the_specification(kind):
    x, rising = np.full(140_000, 127, np.int8), i8(127, -127).repeat(70_000)
    with pytest.raises(UnpredictableError, match="partial sum"):
        dot_product(kind, x, rising)
    alternating = np.tile(i8(127, -126), 70_000)
    assert dot_product(kind, x, alternating).item() == 255 * 70_000


def test_a_depthwise_sum_can_overflow():
    x = np.full((1, 182, 182, 1), 127, np.int8)
    with pytest.raises(UnpredictableError, match="partial sum"):
        convolve("DEPTHWISE_CONV2D", x, x.reshape(182, 182, 1, 1), None, (-128, -128))


def test_a_bias_can_overflow():
    one = np.ones((1, 1, 1, 1), np.int8)
    assert convolve("CONV2D", one, one, [INT_MAX - 1]).item() == INT_MAX
    with pytest.raises(UnpredictableError, match="plus its bias"):
        convolve("CONV2D", one, one, [INT_MAX])


def test_the_sum_of_an_average_can_overflow():
    window = {"kernel": (300, 300), "stride": (1, 1), "pad": (0,) * 4, "acc_type": DType.INT32}
    x, point = np.full((1, 300, 300, 1), 32767, np.int16), zero(DType.INT16)
    with pytest.raises(UnpredictableError, match="partial sum"):
        compute("AVG_POOL2D", x, point, point, **window)
    x[:, :, ::2] = -32765
    assert compute("AVG_POOL2D", x, point, point, **window).item() == 1
