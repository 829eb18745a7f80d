"""The validator's verdicts for the integer targets, held against those of Vela."""

import numpy as np
import pytest

from tests.support.models import random
from tests.support.vela import vela_takes
from tosa_tools.api.model import Model
from tosa_tools.devices.registry import TARGETS
from tosa_tools.ir.builder import Builder, constant, filled, shape_constant, zero
from tosa_tools.ir.finalize import finalize
from tosa_tools.ir.graph import MAIN, Block, Graph, Value
from tosa_tools.ir.provenance import Origin
from tosa_tools.spec.types import DType

I8, I16, I32, I48 = DType.INT8, DType.INT16, DType.INT32, DType.INT48
U55, U65, U85 = NPUS = ("ethos-u55", "ethos-u65", "ethos-u85")
ALL, ONLY_U85, NONE = set(NPUS), {U85}, set()


def model_of(make, *inputs):
    builder = Builder(Origin("tested", "Op"))
    values = [Value(dtype, shape, f"x{at}") for at, (dtype, shape) in enumerate(inputs)]
    result = make(builder, *values)
    return Model(
        finalize(Graph([Block(MAIN, values, [result], builder.operators)], output_names=["y"]))
    )


def op(kind, *operands, **attributes):
    return lambda b, *inputs: b.emit(kind, *inputs, *operands, **attributes)


def conv(weights, kind="CONV2D", bias=0, rescaled=True, **window):
    """`weights` is their shape, their data, or None for the second input."""

    def make(b, x, given=None):
        summed, rank = I48 if x.dtype is I16 else I32, x.rank - 2
        data = random(weights, np.int8) if isinstance(weights, tuple) else weights
        sides = {"pad": (0, 0) * rank, "dilation": (1,) * rank}
        usual = {"stride": (1,) * rank} | ({"out_pad": (0,) * 4} if "TRANSPOSE" in kind else sides)
        operands = given or constant(data), constant([bias], summed), zero(x.dtype), zero(I8)
        y = b.emit(kind, x, *operands, acc_type=summed, **usual | window)
        return b.rescale(y, x.dtype, [20000], [24]) if rescaled else y

    return make


def pool(kind, side, step=1, pad=0):
    window = {"kernel": (side,) * 2, "stride": (step,) * 2, "pad": (pad,) * 4}
    if kind == "MAX":
        return op("MAX_POOL2D", **window)
    return op("AVG_POOL2D", zero(I8), zero(I8), acc_type=I32, **window)


def resize(unit, step, offset, border):
    settings = (unit, step) * 2, (offset,) * 2, (border,) * 2
    return op("RESIZE", *map(shape_constant, settings), mode="NEAREST")


def padded_first(b, x):
    padded = b.emit("PAD", x, shape_constant([0, 0, 2, 2, 2, 2, 0, 0]), zero(I8))
    return conv((2, 4, 4, 4), stride=(4, 4))(b, padded)


def rescaled_twice(b, x):
    total = conv((2, 1, 1, 4), rescaled=False)(b, x)
    return b.emit("ADD", *(b.rescale(total, I32, [20000], [shift]) for shift in (20, 22)))


def matmul16(b, x, y):
    return b.rescale(b.emit("MATMUL", x, y, zero(I16), zero(I16)), I16, [20000], [24])


DEPTHWISE, TRANSPOSED = "DEPTHWISE_CONV2D", "TRANSPOSE_CONV2D"
IMAGE, IMAGE16, ROWS = (I8, (1, 8, 8, 4)), (I16, (1, 8, 8, 4)), (I32, (3, 5))
CASES = {
    "float": (NONE, op("ABS"), (DType.FP32, (4,))),
    "16-bit convolution": (ALL, conv((2, 3, 3, 4)), IMAGE16),
    "48-bit output": (ONLY_U85, conv((2, 3, 3, 4), rescaled=False), IMAGE16),
    "48 bits read twice": (ONLY_U85, rescaled_twice, IMAGE16),
    "48-bit input": (ONLY_U85, lambda b, x: b.rescale(x, I16, [20000], [20]), (I48, (4,))),
    "run-time weights": (ONLY_U85, conv(None), IMAGE, (I8, (2, 1, 1, 4))),
    "many channels": (NONE, conv((1, 1, 1, 70000)), (I8, (1, 1, 1, 70000))),
    "stride 4": (ALL, conv((2, 4, 4, 4), stride=(4, 4)), IMAGE),
    "stride 4, padded": (ONLY_U85, conv((2, 4, 4, 4), stride=(4, 4), pad=(2,) * 4), IMAGE),
    "stride 4, after PAD": (ONLY_U85, padded_first, IMAGE),
    "stride 4, depthwise": (ONLY_U85, conv((4, 4, 4, 1), DEPTHWISE, stride=(4, 4)), IMAGE),
    "idle stride": (ALL, conv((8, 8, 4, 1), DEPTHWISE, stride=(8, 8)), IMAGE),
    "deep kernel": (ONLY_U85, conv((2, 2, 1, 1, 4), "CONV3D"), (I8, (1, 2, 2, 2, 4))),
    "transposed by 2": (ALL, conv((2, 3, 3, 4), TRANSPOSED, stride=(2, 2)), IMAGE),
    "transposed by 3": (ONLY_U85, conv((2, 3, 3, 4), TRANSPOSED, stride=(3, 3)), IMAGE),
    "transposed, 16 bits": (ONLY_U85, conv((2, 3, 3, 4), TRANSPOSED), IMAGE16),
    "transposed, run-time": (NONE, conv(None, TRANSPOSED), IMAGE, (I8, (2, 1, 1, 4))),
    "deep pool": (NONE, pool("MAX", 2), (I8, (1, 2, 2, 65537))),
    "average of 8": (ALL, pool("AVG", 8, pad=1), IMAGE),
    "average of 9": (ONLY_U85, pool("AVG", 9, pad=1), IMAGE),
    "padded pool, stride 4": (ONLY_U85, pool("MAX", 4, 4, pad=2), IMAGE),
    "16-bit product": (ONLY_U85, matmul16, (I16, (1, 2, 3)), (I16, (1, 3, 2))),
    "16-bit table": (ALL, op("TABLE", constant(np.arange(513), I16)), IMAGE16),
    "division": (ONLY_U85, op("INTDIV", filled(3, I32, 2)), ROWS),
    "8-bit shift": (ONLY_U85, op("LOGICAL_LEFT_SHIFT", filled(3, I8, 4)), IMAGE),
    "bool": (ONLY_U85, op("CAST", dtype=DType.BOOL), IMAGE),
    "gather": (ONLY_U85, op("GATHER", constant([[1, 0]], I32)), (I8, (1, 4, 2))),
    "32-bit maximum": (ONLY_U85, op("REDUCE_MAX", axis=1), ROWS),
    "sum after many": (ONLY_U85, op("REDUCE_SUM", axis=1), (I32, (70000, 2, 2))),
    "argmax of 127": (ALL, op("ARGMAX", axis=1), (I8, (2, 127))),
    "argmax of 128": (ONLY_U85, op("ARGMAX", axis=1), (I8, (2, 128))),
    "argmax of rows": (ONLY_U85, op("ARGMAX", axis=0), (I8, (2, 8))),
    "reversed rows": (ALL, op("REVERSE", axis=0), (I8, (3, 5))),
    "reversed columns": (ONLY_U85, op("REVERSE", axis=1), (I8, (3, 5))),
    "large image": (ALL, op("TRANSPOSE", perms=(0, 2, 3, 1)), (I8, (1, 3, 300, 300))),
    "large batch": (ONLY_U85, op("TRANSPOSE", perms=(0, 2, 3, 1)), (I8, (2, 3, 300, 300))),
    "long axis": (ONLY_U85, op("TRANSPOSE", perms=(1, 0)), (I8, (70000, 3))),
    "centred doubling": (ALL, resize(4, 2, -1, 1), IMAGE),
    "other doubling": (ONLY_U85, resize(2, 1, -1, 0), IMAGE),
    "tripling": (ONLY_U85, resize(6, 2, -2, 2), IMAGE),
    "copied input": (ALL, lambda b, x: x, IMAGE),
}


@pytest.mark.parametrize("name", CASES)
def test_the_verdict_is_velas(name, tmp_path):
    takers, *parts = CASES[name]
    model = model_of(*parts)
    model.save(tmp_path / "case.tosa")
    for npu in NPUS:
        codes = {error.code for error in model.validate(target=npu).errors}
        assert codes == (set() if npu in takers else {"target"})
        assert vela_takes(tmp_path / "case.tosa", npu) == (npu in takers)


@pytest.mark.parametrize("npu", NPUS)
def test_an_output_needs_an_operator_that_writes_it(npu, tmp_path):
    x = Value(*ROWS, "x")
    builder = Builder()
    model = Model(
        finalize(
            Graph(
                [Block(MAIN, [x], [x, builder.emit("ABS", x)], builder.operators)],
                output_names=["x", "y"],
            )
        )
    )
    model.save(tmp_path / "case.tosa")
    assert [(error.code, error.tensor) for error in model.validate(target=npu).errors] == [
        ("target", "x")
    ]
    assert not vela_takes(tmp_path / "case.tosa", npu)


@pytest.mark.parametrize(
    ("make", "channels", "words"),
    [
        (conv((1, 2, 1, 4), bias=1 << 39), 4, "at most 40 bits"),
        (conv(np.full((1, 2, 1, 33000), 127, np.int8)), 33000, "sum to at most 8323072"),
    ],
)
def test_limits_of_the_hardware_that_vela_does_not_check(make, channels, words):
    (error,) = model_of(make, (I16, (1, 2, 1, channels))).validate(target=U55).errors
    assert words in error.message


@pytest.mark.parametrize("target", ["integer", *NPUS])
def test_each_float_operator_is_one_diagnostic_that_names_its_node(target):
    def make(b, x):
        return b.emit("ADD", b.cast(x, DType.FP32), filled(1, DType.FP32, 2))

    errors = model_of(make, ROWS).validate(target=target).errors
    assert [(error.code, error.operator) for error in errors] == [
        ("target", "CAST"),
        ("target", "ADD"),
    ]
    assert all("'tested'" in error.source for error in errors)


def test_a_sum_that_is_read_twice_can_be_adapted():
    builder, x = Builder(), Value(*IMAGE16, "x")
    graph = Graph([Block(MAIN, [x], [rescaled_twice(builder, x)], builder.operators)])
    inputs = {"x": random(x.shape, np.int16)}
    graph.output_names = ["y"]
    before = Model(finalize(graph)).run(inputs)["y"]
    TARGETS[U55].legalize(graph)
    model = Model(finalize(graph))
    assert model.validate(target=U55).ok
    np.testing.assert_array_equal(model.run(inputs)["y"], before)


def test_a_diagnostic_says_what_is_allowed():
    (error,) = model_of(op("REDUCE_MAX", axis=1), ROWS).validate(target=U55).errors
    assert error.message == "Ethos-U55 has no REDUCE_MAX of INT32; allowed: INT8, INT16"


def test_only_the_npus_take_int4_and_the_converter_unrolls_for_them():
    assert ["EXT-INT4" in TARGETS[name].features for name in ("integer", *NPUS)] == [0, 1, 1, 1]
    assert TARGETS[U85].has_control_flow
