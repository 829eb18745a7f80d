"""The search finds the cheapest precisions that pass, and leaves a margin for other samples."""

from dataclasses import dataclass

import pytest

import tosa_tools
from tests.support.models import random
from tests.support.onnx_text import parse
from tosa_tools.ir.graph import Value
from tosa_tools.metrics.goal import Goal
from tosa_tools.quantizer.planning.groups import FilterWeights
from tosa_tools.search.bisection import Bisection
from tosa_tools.search.prediction.ranking import Change
from tosa_tools.spec.types import DType

LAYERS = 20


@dataclass
class Measured:
    db: float
    standard_error: float

    def margin(self, goal, outputs, errors=0):
        return goal.snr_margin(self.db - errors * self.standard_error)


def widened_layers(min_snr, prediction_error=0, standard_error=0):
    """Search a model that has 10 dB, and gains 1 dB for each layer that is widened."""
    groups = [FilterWeights([Value(DType.FP32, ())], (4, 8), ()) for _ in range(LAYERS)]
    steps = [(groups[0], 4), *((group, 8) for group in groups)]
    changes = [
        Change(*step, noise=10 ** (-(10 + count + prediction_error) / 10), cost=100 + count)
        for count, step in enumerate(steps)
    ]

    def attempt(levels):
        return Measured(10 + [*levels.values()].count(8), standard_error)

    *_, best = Bisection(attempt, ["y"], Goal(min_snr), False).search(groups, changes)
    return [*best.levels.values()].count(8)


@pytest.mark.parametrize("prediction_error", [-8, 0, 8])
def test_the_cheapest_trial_wins_however_good_the_prediction_is(prediction_error):
    assert widened_layers(17.5, prediction_error) == 8


def test_a_trial_must_pass_by_two_standard_errors():
    assert widened_layers(17.5, standard_error=1.5) == 11


@pytest.mark.parametrize("min_snr", [15, 20, 25])
def test_few_samples_of_one_number_leave_a_wide_margin(min_snr):
    """The standard error of the ratio is over 1 dB here, and the weights' bits give fine steps."""
    text = """g (float[1, 16] x) => (float[1, 1] y) {
        a = MatMul (x, w0)  b = MatMul (a, w1)  c = MatMul (b, w2)  d = MatMul (c, w3)
        y = MatMul (d, last) }"""
    weights = {f"w{seed}": random((16, 16), seed=seed) / 4 for seed in range(4)}
    source, samples = parse(text, **weights, last=random((16, 1))), {"x": random((16, 1, 16))}
    options = {"target": "ethos-u55", "quantize": "auto", "min_snr": min_snr}
    assert tosa_tools.convert(source, calibration=samples, **options).snr_db["y"] > min_snr + 2
