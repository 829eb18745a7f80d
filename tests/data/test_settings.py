"""Calibration asks for the data's scale, and its settings read later data in the same way."""

import json
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from PIL import Image

from tests.support.data import values_of, write_wav
from tosa_tools import Dataset, UnreadableFileError, UsageError
from tosa_tools.data.coercion import Expected
from tosa_tools.data.reader import read_samples

PIXELS = np.random.default_rng(0).integers(0, 256, (5, 6, 3), np.uint8)
PCM = np.array([-32768, -256, 0, 512, 8192, 16384])
FLOAT = np.dtype(np.float32)
PICTURE, SOUND = [Expected("x", FLOAT, PIXELS.shape)], [Expected("x", FLOAT, (4,))]
ROW = [Expected("x", FLOAT, (2,))]


@pytest.fixture(autouse=True)
def _files(_in_awkward_folder):
    Image.fromarray(PIXELS).save("a.png")
    write_wav("a.wav", PCM)


def settings_of(expected, source, **keywords):
    samples = read_samples(expected, Dataset(source, **keywords), needs_scale=True)
    return json.loads(json.dumps(samples.settings))


def read_with(recorded, expected, source, **keywords):
    return values_of(read_samples(expected, Dataset(source, **keywords), recorded=recorded))


def test_a_float_input_needs_a_scale():
    with pytest.raises(UsageError, match=r"pixel_max=1 .*pixel_max=255 .*`mean` and `std`"):
        settings_of(PICTURE, "a.png", channel_order="bgr")
    with pytest.raises(UsageError, match=r"audio_max=1 .*audio_max=32768"):
        settings_of(SOUND, "a.wav", sample_rate=16000)


def test_pictures_without_a_scale_are_not_passed_over_for_another_kind():
    np.savetxt("other.csv", [PIXELS.ravel()], delimiter=",")
    with pytest.raises(UsageError, match="pixel_max=1"):
        settings_of(PICTURE, ".")


def test_integer_inputs_and_arrays_need_no_scale():
    assert settings_of([Expected("x", np.dtype(np.uint8), PIXELS.shape)], "a.png") == {
        "x": {"channel_order": "rgb", "resize": "stretch"}
    }
    pcm = [Expected("x", np.dtype(np.int16), (4,))]
    assert settings_of(pcm, "a.wav") == {"x": {"sample_rate": 16000}}
    assert settings_of(PICTURE, {"x": PIXELS}) == {}
    with pytest.raises(UsageError, match="PCM as it is"):
        settings_of(pcm, "a.wav", audio_max=1)


def test_recordings_are_read_as_they_were():
    recorded = settings_of(SOUND, ["a.wav", "a.wav"], audio_max=32768, hop=np.int64(2))
    assert recorded == {"x": {"sample_rate": 16000, "hop": 2, "audio_max": 32768}}
    assert_array_equal(read_with(recorded, SOUND, "a.wav"), [PCM[:4], PCM[2:]])
    assert_array_equal(read_with(recorded, SOUND, "a.wav", audio_max=1, hop=4), [PCM[:4] / 32768])
    write_wav("b.wav", PCM, 8000)
    with pytest.raises(UsageError, match="8000 Hz, but the calibration data's rate is 16000"):
        read_with(recorded, SOUND, "b.wav")


@pytest.mark.parametrize(
    ("given", "wanted"),
    [
        ({}, PIXELS[..., ::-1] / 127.5 - 1),
        ({"mean": [0.5] * 3}, PIXELS[..., ::-1] / 127.5 - 1),
        ({"channel_order": "rgb"}, PIXELS / 127.5 - 1),
        ({"pixel_max": 255}, PIXELS[..., ::-1]),
        ({"mean": 0.25}, PIXELS[..., ::-1] / 255 - 0.25),
    ],
)
def test_a_scale_is_completed_or_replaced_but_never_mixed(given, wanted):
    recorded = settings_of(PICTURE, "a.png", mean=np.float32(0.5), std=0.5, channel_order="bgr")
    assert_allclose(read_with(recorded, PICTURE, "a.png", **given)[0], wanted, atol=1e-6)


def test_each_input_has_its_own_settings():
    expected = [*PICTURE, Expected("sound", FLOAT, (6,))]
    sources = [Dataset("x=a.png", pixel_max=255), Dataset("sound=a.wav", audio_max=32768)]
    recorded = read_samples(expected, sources).settings
    again = read_samples(expected, ["x=a.png", "sound=a.wav"], needs_scale=True, recorded=recorded)
    (sample,) = again
    assert_array_equal(sample.arrays["x"], PIXELS)
    assert_array_equal(sample.arrays["sound"], PCM)
    assert (again.settings, again.warnings) == (recorded, ())


def test_columns_are_found_again_by_name():
    Path("a.csv").write_text("t;a;b\n0;1,5;2\n")
    recorded = settings_of(ROW, "a.csv", columns=["2-3"], decimal="comma", header=True)
    assert recorded == {"x": {"columns": ["a", "b"]}}
    for text in ("B,label,A\n2,0,1.5\n", "1.5,2\n"):
        Path("b.csv").write_text(text)
        assert_array_equal(read_with(recorded, ROW, "b.csv"), [[1.5, 2]])


@pytest.mark.parametrize(
    "settings",
    [
        [],
        {"sources": "a.wav"},
        {"decimal": "comma"},
        {"hop": 0},
        {"mean": "1"},
        {"mean": 10**400},
        {"std": [[1]]},
        {"pixel_max": [1, 2]},
        {"audio_max": float("nan")},
        {"resize": {}},
        {"columns": 3},
    ],
)
def test_a_damaged_record_is_refused_where_it_is_needed(settings):
    with pytest.raises(UnreadableFileError, match="record of how to read input 'x'"):
        read_with({"x": settings}, PICTURE, "a.png")
    assert_array_equal(read_with({"x": settings}, PICTURE, {"x": PIXELS}), [PIXELS])
