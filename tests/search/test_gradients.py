"""The search's gradients agree with finite differences of the executor."""

import numpy as np
import pytest

import tosa_tools
from tests.quantizer.test_calibration import CONSTANTS, GRAPHS, SHAPE
from tests.support.models import make_model, random
from tosa_tools.executor.program import evaluate
from tosa_tools.search.prediction.gradients import input_gradients

STEP = 1e-3


def operators_with_arrays(name):
    model = make_model(GRAPHS[name], {"x": random(SHAPE)}, constants=CONSTANTS, opset=21)
    block = tosa_tools.convert(model).graph.main
    arrays = {block.inputs[0]: random(SHAPE)}
    for operator in (op for op in block.operators if op.output.data is None):
        inputs = [arrays[v] if v.data is None else v.data for v in operator.inputs]
        arrays[operator.output] = evaluate(operator, [x.copy() for x in inputs])[0]
        if operator.output.dtype.is_float and np.isfinite(arrays[operator.output]).all():
            yield operator, inputs, arrays[operator.output]


# A linear Resize counts as the nearest element on purpose.
@pytest.mark.parametrize("name", [name for name in GRAPHS if name != "linear"])
def test_each_gradient_predicts_a_small_move(name):
    checked = 0
    for operator, inputs, result in operators_with_arrays(name):
        weights = random(result.shape, seed=1)
        for position, gradient in input_gradients(operator, inputs, result, weights):
            move = (
                random(gradient.shape, seed=2)
                * np.nan_to_num(inputs[position], neginf=0)
                * np.float32(STEP)
            )
            ends = (
                evaluate(
                    operator,
                    [x + s * move if i == position else x.copy() for i, x in enumerate(inputs)],
                )[0]
                for s in (1, -1)
            )
            terms = weights * np.subtract(*ends) / 2
            assert abs((gradient * move).sum() - terms.sum()) <= 0.1 * np.linalg.norm(terms) + 1e-5
            checked += 1
    assert checked
