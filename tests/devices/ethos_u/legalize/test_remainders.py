import pytest

from tests.support.models import check, count_operators, make_model, node, random


@pytest.mark.parametrize("size", [(6, 6), (6, 7)])
def test_a_strided_shortcut_slices_only_rows_on_an_npu(size):
    inputs = {"x": random((1, 3, *size), "int8")}
    constants = {
        "w": random((4, 3, 1, 1), "int8"),
        "a": random((), "int8"),
        "b": random((), "int8", 1),
    }
    nodes = [
        node("MaxPool", ["x"], ["pooled"], kernel_shape=[3, 3], pads=[1] * 4),
        node("ConvInteger", ["pooled", "w", "a", "b"], ["y"], strides=[2, 2]),
    ]
    model = make_model(nodes, inputs, constants=constants)
    assert count_operators(check(model, inputs, target="integer"))["SLICE"]
    operators = check(model, inputs, target="ethos-u85").graph.operators()
    assert [op.output.shape for op in operators if op.kind == "SLICE"] == [(1, 5, size[1], 3)]
