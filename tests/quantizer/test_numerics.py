import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tosa_tools.ir.quant_params import Range
from tosa_tools.quantizer.errors import NoIntegerForm
from tosa_tools.quantizer.lowering.tables import Tolerance, fit_tables
from tosa_tools.quantizer.weights.gptq import Feedback
from tosa_tools.quantizer.weights.recovery import exact_weights
from tosa_tools.quantizer.weights.rounding import rounded_weights, two_sets


@given(st.integers(0, 2**32), st.integers(1, 40), st.integers(0, 255), st.integers(1, 255))
def test_integer_weights_are_found_again_from_the_floats(seed, length, zero_point, spread):
    rng = np.random.default_rng(seed)
    codes = (zero_point + rng.integers(-spread, spread + 1, (5, length))).clip(0, 255)
    rows = ((codes - zero_point) * rng.uniform(1e-3, 1, (5, 1))).astype(np.float32)
    (weights,) = exact_weights(rows, np.full(5, 1e-9))
    np.testing.assert_allclose(weights.dequantize(), rows, rtol=1e-6)


def test_float_weights_take_two_sets():
    rows = np.random.default_rng(0).standard_normal((3, 50))
    assert exact_weights(rows, np.zeros(3)) is None
    parts = two_sets(rows, np.zeros(3))
    np.testing.assert_allclose(sum(w.dequantize() for w in parts), rows, atol=1e-4)


def test_feedback_rounding_beats_nearest_on_correlated_inputs():
    rng = np.random.default_rng(0)
    rows, x = rng.standard_normal((16, 100)), rng.standard_normal((2000, 100)).cumsum(1)

    def error(weights):
        return np.std(x[1000:] @ (weights.dequantize() - rows).T)

    feedback = Feedback.of(x[:1000].mean(0)[None], (x[:1000].T @ x[:1000])[None] / 1000)
    nearest, fed_back = (rounded_weights(rows, np.zeros(16), f) for f in (None, feedback))
    assert error(fed_back) < error(nearest) / 2


@pytest.mark.parametrize(
    ("function", "domain", "count"),
    [(np.tanh, Range(-6, 6), 1), (np.sqrt, Range(0, 8), 4), (np.log, Range(1e-4, 8), 5)],
)
def test_steep_functions_get_more_tables(function, domain, count):
    tables = fit_tables(function, domain, 8.0, Tolerance(2.0**-11))
    x = np.geomspace(max(domain.low, 1e-9), domain.high, 5000)
    error = np.abs(sum(table(x) for table in tables) - function(x))
    assert len(tables) <= count and error.max() < np.abs(function(x)).max() / 2000


def test_a_function_that_no_table_can_follow_is_refused():
    with pytest.raises(NoIntegerForm, match="swings"):
        fit_tables(lambda x: np.sin(900 * x), Range(-8, 8), 8.0, Tolerance(2.0**-11))
