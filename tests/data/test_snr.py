import numpy as np
import pytest

from tosa_tools.data.snr import OutputSnr

RNG = np.random.default_rng(0)


def measured(reference, candidate, parts=None):
    total = OutputSnr(parts)
    for pair in zip(reference, candidate, strict=True):
        total.add(*pair)
    return total.db


def test_an_offset_is_no_signal():
    signal, noise = RNG.normal(1013, 2, (50, 3)), RNG.normal(0, 1, (50, 3))
    wanted = 10 * np.log10(signal.var() / np.square(noise).mean())
    assert measured(signal, signal + noise) == pytest.approx(wanted)


@pytest.mark.parametrize("signal", [np.linspace(10, 10.1, 4), np.full(100, 10.0)])
def test_the_mean_stays_in_for_a_handful_of_values_and_for_a_constant(signal):
    assert measured([signal], [signal + 0.1]) == pytest.approx(40, abs=0.1)


def test_the_worst_part_counts():
    signal = RNG.random((40, 4)) * [640, 640, 1, 1]
    assert measured(signal, signal.round()) > 50
    assert measured(signal, signal.round(), np.array([0, 0, 1, 1])) < 3
