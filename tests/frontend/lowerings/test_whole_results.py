"""TOSA divides and takes roots through reciprocals, whose error must not change a later Floor."""

import numpy as np
import pytest

from tests.support.models import check, make_model, node


@pytest.mark.parametrize("step", ["Floor", "Ceil"])
@pytest.mark.parametrize(("op_type", "operands"), [("Div", ["square", "x"]), ("Sqrt", ["square"])])
def test_a_whole_result_stays_whole(op_type, operands, step):
    x = np.arange(1, 2000, dtype=np.float32)
    inputs = {"x": x, "square": x * x}
    nodes = [node(op_type, operands, ["result"]), node(step, ["result"], ["y"])]
    check(make_model(nodes, inputs), inputs, x, rtol=0, atol=0)
