import numpy as np
import pytest

from tosa_tools.comparison.metrics import OutputMetrics
from tosa_tools.comparison.tolerance import Policy
from tosa_tools.metrics.roles import OutputRoles
from tosa_tools.spec.types import DType

NOISE = np.random.default_rng(0).standard_normal(200).astype(np.float32)


def judge(reference, candidate, is_choice=False, **policy):
    figures = OutputMetrics("y", roles=OutputRoles(is_choice=is_choice))
    figures.add("only", np.asarray(reference), np.asarray(candidate), Policy(**policy))
    return figures.to_json()


def test_figures():
    found = judge([[1.0, 100], [0, -2]], [[1.5, 101], [0, -2]], rtol=0.001, atol=0.25)
    assert (found["ok"], found["outside"], found["elements"]) == (False, 2, 4)
    assert (found["max_abs_error"], found["max_abs_error_at"]["index"]) == (1, [0, 1])
    assert (found["max_rel_error"], found["max_rel_error_at"]["index"]) == (0.5, [0, 0])
    assert found["snr_db"] == pytest.approx(10 * np.log10(10005 / 1.25))
    assert (found["passing_atol"], found["passing_rtol"]) == pytest.approx((0.9, 0.25))


@pytest.mark.parametrize("scale", [1e-12, 1, 1e12])
def test_default_tolerance_follows_scale(scale):
    reference = NOISE * np.float32(scale)
    assert judge(reference, reference + np.float32(1e-5 * scale))["ok"]
    assert not judge(reference, reference * np.float32(1.01))["ok"]


def test_default_tolerance_follows_type():
    assert judge(NOISE, NOISE * 1.005, precision=DType.FP16)["ok"]
    assert not judge(NOISE, NOISE * 1.2, precision=DType.BF16)["ok"]
    assert not judge(np.uint8([0, 200]), np.uint8([0, 201]))["ok"]
    assert not judge([True], [False], is_quantized=True)["ok"]
    assert judge(np.uint8([0, 200]), np.uint8([0, 201]), is_quantized=True)["ok"]
    assert not judge(np.uint8([0, 200]), np.uint8([255, 200]), is_quantized=True)["ok"]


def test_quantized_noise_passes_unless_a_tolerance_is_given():
    assert judge(NOISE, NOISE * 1.05, min_snr_db=18)["ok"]
    assert not judge(NOISE, NOISE * 1.2, min_snr_db=18)["ok"]
    assert not judge(NOISE, NOISE * 1.05, min_snr_db=18, atol=1e-3)["ok"]


@pytest.mark.parametrize("filler", [-1e9, np.finfo(np.float32).min, -np.inf])
def test_a_filler_excuses_nothing(filler):
    assert not judge([filler, 1.0, 2.0], [filler, 1.0, 2.1])["ok"]


@pytest.mark.parametrize(
    ("precision", "pad"), [(DType.FP16, 100), (DType.FP16, -1000), (DType.FP32, 9000)]
)
def test_a_large_pad_value_excuses_nothing(precision, pad):
    right, wrong = (np.pad(NOISE * gain, 2, constant_values=pad) for gain in (1, 1.1))
    assert not judge(right, wrong, precision=precision)["ok"]


def test_a_repeated_peak_still_excuses_its_own_rounding():
    assert judge([32.0, 2e-6, 32.0], [32.0, -1e-6, 32.0])["ok"]
    assert judge([1.0, 1e-4, 1.0], [1.0, 1.01e-4, 1.0])["ok"]


def test_nan_and_infinity_must_be_in_the_same_places():
    special = [np.nan, np.inf, -np.inf, 1.0]
    assert judge(special, special)["ok"]
    found = judge(special, [0, -np.inf, 5, np.nan], atol=1e30)
    assert (found["ok"], found["nan_mismatches"], found["inf_mismatches"]) == (False, 2, 2)
    assert found["passing_atol"] is None


def test_shapes_are_not_broadcast():
    found = judge([[1.0]], [1.0])
    assert (found["ok"], found["problem"]) == (False, "shape [1], expected [1, 1]")


def test_the_worst_sample_is_named():
    figures = OutputMetrics("y")
    for name, factor in {"a": 1, "b": 1.5, "c": 1.1}.items():
        figures.add(name, NOISE, NOISE * factor, Policy())
    assert (figures.failed_samples, figures.worst_sample, figures.elements) == (2, "b", 600)


@pytest.mark.parametrize(
    ("burst", "calm", "ok"), [(1.3, 20, True), (1.3, 1, False), (0, 999, False)]
)
def test_a_burst_of_quantization_noise_passes_among_many_samples(burst, calm, ok):
    figures = OutputMetrics("y")
    for factor in (burst, *[1.01] * calm):
        figures.add("sample", NOISE, NOISE * factor, Policy(min_snr_db=18))
    assert figures.ok is ok


def test_a_quiet_quantized_sample_is_judged_by_its_range():
    policy = {"min_snr_db": 20, "usual": 0.25, "min_snr": 0}
    assert judge([0.001], [0.02], **policy)["ok"]
    assert not judge(np.eye(1000)[0], np.zeros(1000), **policy)["ok"]


def test_a_few_indices_may_flip_only_in_a_quantized_network():
    right = np.arange(20)
    few, many = (np.where(right < count, 99, right) for count in (1, 2))
    assert [judge(right, x, True, min_snr_db=18)["ok"] for x in (few, many)] == [True, False]
    assert not judge(right, few, True)["ok"]
    assert not judge(right, few, True, min_snr_db=18, atol=0)["ok"]


def explained(reference, candidate):
    roles = OutputRoles(is_choice=reference.dtype.kind != "f")
    figures = OutputMetrics("y", is_rounding_noise=True, roles=roles)
    figures.add("only", reference, candidate, Policy(is_quantized=True, min_snr_db=18))
    return figures.ok


def test_right_layers_excuse_noise_down_to_10_db_but_no_nan():
    assert [explained(NOISE, NOISE * gain) for gain in (1.3, 1.35)] == [True, False]
    assert not explained(NOISE + 1000, NOISE * 1.35 + 1000)
    assert not explained(NOISE, np.where(NOISE[0] == NOISE, np.nan, NOISE))


def test_indices_count_by_how_many_flip_and_a_constant_mask_fails():
    right = np.arange(100) % 4
    few, many = (np.where(np.arange(100) < count, 999, right) for count in (3, 8))
    assert [explained(right, x) for x in (few, many)] == [True, False]
    assert not explained(np.arange(100) < 4, np.zeros(100, bool))


@pytest.mark.parametrize("is_on_noise", [True, False])
def test_one_answer_to_every_draw_of_noise_is_no_lack_of_accuracy(is_on_noise):
    figures = OutputMetrics("y", is_rounding_noise=True, is_on_noise=is_on_noise)
    for step in range(8):
        answer = np.array([250, 3, 3 + step % 2]) / 256
        figures.add("draw", answer, answer + 1 / 256, Policy(is_quantized=True))
    assert figures.snr_db < 10 and figures.ok is is_on_noise
