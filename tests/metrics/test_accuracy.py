import numpy as np
import pytest

from tosa_tools.metrics.accuracy import OutputAccuracy
from tosa_tools.metrics.goal import Goal
from tosa_tools.metrics.roles import OutputRoles


def normal(*shape, seed=0):
    return np.random.default_rng(seed).standard_normal(shape)


def measured(reference, candidate, **roles):
    total = OutputAccuracy(np.shape(reference[0]), OutputRoles(**roles))
    for pair in zip(reference, candidate, strict=True):
        total.add(*pair)
    return total


def decibels(signal, noise):
    return 10 * np.log10(signal.var(0, ddof=1).mean() / np.square(noise).mean())


def test_each_element_is_taken_about_its_own_mean():
    signal, noise = normal(50, 100) + np.arange(100) / 2, normal(50, 100, seed=1) / 10
    assert measured(signal, signal + noise).snr_db == pytest.approx(decibels(signal, noise))


def test_a_constant_answer_gets_0_db():
    signal = normal(200, 64) + np.linspace(-40, 0, 64)
    constant = np.broadcast_to(signal.mean(0), signal.shape)
    assert measured(signal, constant).snr_db == pytest.approx(0, abs=0.1)


def test_with_one_sample_the_mean_of_the_whole_output_serves():
    signal = normal(1, 100) + 1013
    assert measured(signal, signal + 0.1).snr_db == pytest.approx(10 * np.log10(signal.var()) + 20)


@pytest.mark.parametrize("signal", [np.linspace(10, 10.1, 4), np.full(100, 10.0)])
def test_the_mean_stays_in_for_a_handful_of_values_and_for_a_constant(signal):
    assert measured([signal], [signal + 0.1]).snr_db == pytest.approx(40, abs=0.1)


def test_the_worst_piece_of_a_concat_counts():
    signal, noise = normal(40, 4) * [5, 5, 1, 1], normal(40, 4, seed=1) / 10
    assert measured(signal, signal + noise).snr_db == pytest.approx(decibels(signal, noise))
    found = measured(signal, signal + noise, pieces=np.array([0, 0, 1, 1])).snr_db
    assert found == pytest.approx(decibels(signal[:, 2:], noise[:, 2:]))


@pytest.mark.parametrize(("spread", "mean"), [(20, 0), (4, 100)])
@pytest.mark.parametrize("shape", [(1, 2), (1, 5, 2), (1, 2, 5, 5)])
def test_columns_of_different_quantities_are_parts(shape, spread, mean):
    axis = 1 + shape.index(2)
    signal, noise = normal(60, *shape), normal(60, *shape, seed=1) / 10
    np.moveaxis(signal, axis, 0)[0] = signal.take(0, axis) * spread + mean
    wanted = decibels(signal.take(1, axis), noise.take(1, axis))
    assert measured(signal, signal + noise).snr_db == pytest.approx(wanted)


@pytest.mark.parametrize(("shape", "axis"), [((3, 4), 0), ((1, 2, 3, 4), 2)])
def test_quantities_may_lie_along_any_short_axis(shape, axis):
    signal, noise = normal(60, *shape), normal(60, *shape, seed=1) / 10
    np.moveaxis(signal, axis + 1, 0)[:2] *= 800
    wanted = decibels(signal.take(2, axis + 1), noise.take(2, axis + 1))
    assert measured(signal, signal + noise).snr_db == pytest.approx(wanted)


@pytest.mark.parametrize("spread", [0.1, 0.003])
def test_quantities_whose_means_sum_to_1_are_no_probabilities(spread):
    signal, noise = normal(60, 2) * [spread, 1e-5] + [1, 4e-4], normal(60, 2, seed=1) * 1e-6
    wanted = decibels(signal[:, 1], noise[:, 1])
    assert measured(signal, signal + noise).snr_db == pytest.approx(wanted)


def test_probabilities_of_classes_are_one_part():
    scores = np.exp(normal(60, 3) + np.array([0, 0, -8]))
    softmax, noise = scores / scores.sum(1, keepdims=True), normal(60, 3, seed=1) / 100
    assert measured(softmax, softmax + noise).snr_db == pytest.approx(decibels(softmax, noise))
    assert measured(scores, scores + noise).snr_db < 0
    declared = measured(scores, scores + noise, probabilities=frozenset([0]))
    assert declared.snr_db == pytest.approx(decibels(scores, noise))


def test_dead_and_seldom_active_features_are_no_parts():
    signal, noise = normal(60, 64), normal(60, 64, seed=1) / 100
    signal[:, 0], signal[:, 1], signal[:, 2] = 0, signal[:, 1] * 1e-8, (np.arange(60) == 7) / 10
    assert measured(signal, signal + noise).snr_db == pytest.approx(decibels(signal, noise))


def test_a_column_that_was_on_once_is_a_part_only_if_it_would_hide_the_others():
    signal, noise = normal(300, 3), normal(300, 3, seed=1) / 20
    signal[:, 2], noise[1:, 2] = (np.arange(300) == 0) / 50, 0
    assert measured(signal, signal + noise).snr_db == pytest.approx(decibels(signal, noise))
    signal[0, 2] = 1e4
    wanted = decibels(signal[:, :2], noise[:, :2])
    assert measured(signal, signal + noise).snr_db == pytest.approx(wanted)


def test_labels_agree_only_if_they_are_equal():
    labels = np.arange(100)[:, None] * 7
    assert measured(labels, labels + (labels < 21), is_choice=True).agreement(Goal(10)) == 0.97


def test_five_points_may_be_lost_unless_a_constant_would_pass():
    goal = Goal(25)
    assert goal.agreement_margin(0.95, majority=0.5) >= 0 > goal.agreement_margin(0.94, 0.5)
    assert goal.agreement_margin(0.97, majority=0.97) < 0
    assert Goal(0).agreement_margin(0, 0.5) > 0 and Goal(0).snr_margin(-9) > 0


@pytest.mark.parametrize("samples", [4, 6, 10])
def test_few_samples_do_not_split_columns_by_chance(samples):
    signal, noise = normal(samples, 1000), normal(samples, 1000, seed=1) / 10
    assert measured(signal, signal + noise).snr_db == pytest.approx(decibels(signal, noise))
