"""GPTQ carries each rounding error to all later columns, also beyond its block."""

import numpy as np

from tosa_tools.quantizer.weights.gptq import Feedback, round_with_feedback

COLUMNS = 576  # A 3x3 filter of 64 channels, which is nine blocks.


def test_errors_cancel_across_blocks():
    rng = np.random.default_rng(0)
    steps = rng.standard_normal((16, COLUMNS)) * 20
    # The inputs vary in few directions, so one block alone has too few columns to cancel errors.
    x = rng.standard_normal((2000, 96)) @ rng.standard_normal((96, COLUMNS))
    seen, unseen = x[:1000], x[1000:]
    rounded = round_with_feedback(
        steps, Feedback.of(seen.mean(0)[None], (seen.T @ seen)[None] / 1000)
    )
    nearest, fed_back = (np.var(unseen @ (w - steps).T) for w in (np.rint(steps), rounded))
    assert 10 * np.log10(nearest / fed_back) > 10
