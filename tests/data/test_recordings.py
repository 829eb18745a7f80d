from contextlib import suppress
from pathlib import Path

import numpy as np
import pytest
import soundfile
from numpy.testing import assert_allclose, assert_array_equal

from tests.support.data import open_samples, read, values_of, write_wav
from tosa_tools import TosaToolsError, UnreadableFileError, UsageError
from tosa_tools.data import recordings

PCM = np.array([-32768, -16384, -256, 0, 256, 512, 8192, 16384, 32512, 1024])
REAL = PCM / 32768


@pytest.mark.parametrize("shape", [(4,), (1, 4), (1, 1, 4), (1, 4, 1)])
def test_frames_are_consecutive(shape):
    write_wav("a.WAV", PCM)
    samples = open_samples("a.WAV", shape, sample_rate=16000)
    assert_array_equal(values_of(samples), REAL[:8].reshape(2, *shape))
    assert "16000 Hz, floats from -1 to 1, frames of 4 with a hop of 4" in samples.preprocessing[0]


@pytest.mark.parametrize(("hop", "starts"), [(1, range(7)), (3, [0, 3, 6]), (5, [0, 5]), (9, [0])])
@pytest.mark.parametrize("values_per_read", [3, 7, 1000])
def test_the_hop(hop, starts, values_per_read, monkeypatch):
    monkeypatch.setattr(recordings, "_STEPS_PER_READ", values_per_read)
    soundfile.write("a.flac", REAL, 8000)
    assert_array_equal(read("a.flac", (4,), hop=hop), [REAL[at : at + 4] for at in starts])


@pytest.mark.parametrize(
    ("name", "subtype"),
    [("a.wav", x) for x in ("PCM_U8", "PCM_24", "PCM_32", "FLOAT", "DOUBLE")]
    + [("a.flac", "PCM_16"), ("a.FLAC", "PCM_24")],
)
def test_every_sample_format_has_the_same_scale(name, subtype):
    soundfile.write(name, REAL, 16000, subtype)
    assert_array_equal(read(name, (10,)), [REAL])


@pytest.mark.parametrize(
    ("name", "subtype"), [("a.ogg", "VORBIS"), ("a.opus", "OPUS"), ("a.MP3", "MPEG_LAYER_III")]
)
def test_compressed_formats(name, subtype):
    tone = 0.5 * np.sin(np.arange(80000) / 10)
    soundfile.write(name, tone, 16000, subtype, format="MP3" if name == "a.MP3" else "OGG")
    assert_allclose(read(name, (1000,)).ravel()[1000:79000], tone[1000:79000], atol=0.05)
    assert len(open_samples(Path(name).rename("nameless"), (1000,))) == 80


@pytest.mark.parametrize("name", ["a.flac", "a.wav"])
def test_a_file_that_was_written_to_a_pipe_does_not_state_its_length(name):
    long = np.tile(REAL, 7000)
    soundfile.write(name, long, 16000)
    data = bytearray(Path(name).read_bytes())
    if name == "a.flac":
        data[22:42] = bytes(20)  # The count of samples, and their checksum.
    else:
        data[4:8] = data[40:44] = b"\xff" * 4
    Path(name).write_bytes(data)
    assert_array_equal(read(name, (1000,)).ravel(), long)


def test_channels():
    stereo = np.stack([PCM, PCM // 2], axis=1)
    write_wav("a.wav", stereo)
    assert_allclose(read("a.wav", (10,)), [REAL * 0.75])
    assert_array_equal(read("a.wav", (1, 2, 10)), [[stereo.T / 32768]])
    assert_array_equal(read("a.wav", (10, 2)), [stereo / 32768])


def test_an_int16_input_gets_pcm():
    write_wav("a.wav", PCM)
    assert_array_equal(read("a.wav", (10,), np.int16), [PCM])


def test_another_sample_rate_is_an_error():
    write_wav("a.wav", PCM)
    write_wav("b.wav", PCM, 44100)
    with pytest.raises(UsageError, match=r"b\.wav is sampled at 44100 Hz, but .* is 16000"):
        read("b.wav", (4,), sample_rate=16000)
    with pytest.raises(UsageError, match=r"16000 Hz, but b\.wav is sampled at 44100"):
        read(".", (4,))


def test_a_recording_shorter_than_a_frame():
    write_wav("long.wav", PCM)
    write_wav("short.wav", PCM[:3])
    samples = open_samples(".", (5,))
    assert_array_equal(values_of(samples), REAL.reshape(2, 5))
    assert samples.warnings == ("skipped short.wav: it has 3 samples, and a frame takes 5",)
    with pytest.raises(UsageError, match="it has 3 samples"):
        read("short.wav", (5,))


def test_floats_beyond_full_scale():
    soundfile.write("over.wav", [1.25, -0.5], 16000, "FLOAT")
    samples = open_samples("over.wav", (2,))
    assert_array_equal(values_of(samples), [[1.25, -0.5]])
    assert samples.warnings == ()
    assert_array_equal(read("over.wav", (2,), np.int16), [[32767, -16384]])
    soundfile.write("unscaled.wav", PCM.astype(float), 16000, "FLOAT")
    with pytest.raises(UsageError, match="floats up to 32768"):
        read("unscaled.wav", (2,))


@pytest.mark.parametrize(
    ("shape", "dtype", "message"),
    [((1, 49, 10), np.float32, "spectrogram"), ((4,), np.int8, "floats or int16")],
)
def test_an_input_that_is_no_waveform(shape, dtype, message):
    write_wav("a.wav", PCM)
    with pytest.raises(UsageError, match=message):
        read("a.wav", shape, dtype)


@pytest.mark.parametrize("name", ["a.wav", "a.flac"])
def test_a_file_that_is_cut_short_gives_a_message_or_right_values(name):
    soundfile.write(name, REAL, 16000)
    whole = Path(name).read_bytes()
    for length in range(len(whole)):
        Path(name).write_bytes(whole[:length])
        with suppress(TosaToolsError):
            values = read(name, (2,)).ravel()
            assert_array_equal(values, REAL[: values.size])
    Path(name).write_text("not sound")
    with pytest.raises(UnreadableFileError, match="no recording"):
        read(name, (2,))
