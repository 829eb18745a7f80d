import pytest

from tosa_tools.ir.builder import Builder, BuildError, constant
from tosa_tools.ir.finalize import finalize
from tosa_tools.ir.graph import Block, Graph, Value
from tosa_tools.spec.types import DType


def test_the_result_is_inferred():
    left, right = Value(DType.INT8, (2, 1)), Value(DType.INT8, (1, 3))
    product = Builder().multiply(left, right)
    assert (product.dtype, product.shape) == (DType.INT32, (2, 3))


@pytest.mark.parametrize(
    ("right", "message"),
    [(Value(DType.FP16, (2,)), "must be FP32"), (Value(DType.FP32, (3,)), "do not broadcast")],
)
def test_no_ill_typed_operator_can_be_built(right, message):
    builder = Builder()
    with pytest.raises(BuildError, match=message):
        builder.emit("ADD", Value(DType.FP32, (2,)), right)
    assert not builder.operators


def test_finalizing_shares_constants_only_if_their_bits_agree():
    builder, x = Builder(), Value(DType.FP32, (1000,), "x")
    y = x
    for last in (0.0, 0.0, -0.0):
        y = builder.emit("ADD", y, constant([1.0] * 999 + [last], DType.FP32))
    finalized = finalize(Graph([Block("main", [x], [y], builder.operators)], output_names=["y"]))
    assert [op.kind for op in finalized.operators()] == ["CONST", "ADD", "ADD", "CONST", "ADD"]
