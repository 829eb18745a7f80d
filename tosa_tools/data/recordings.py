"""Reads a recording, and cuts it into frames of an input's length."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

import numpy as np
import soundfile

from tosa_tools.data.coercion import Expected
from tosa_tools.data.contents import LazyArray, real_form
from tosa_tools.data.dataset import Dataset
from tosa_tools.data.windows import cut, window_of
from tosa_tools.spec.types import Array, is_float
from tosa_tools.support.errors import UnreadableFileError, UsageError, wrong_option
from tosa_tools.support.files import is_pipe, open_binary
from tosa_tools.support.messages import Message, Option

_STEPS_PER_READ = 1 << 16
# Decoders and resamplers overshoot full scale a little. Far beyond it, the file has another scale.
_MOST_OVERSHOOT = 2.0
_PCM16_SCALE = 1 << 15


def open_recording(path: Path, port: Expected, dataset: Dataset, recorded: Dataset) -> LazyArray:
    port = real_form(port, path)
    is_pcm = not is_float(port.dtype)
    if is_pcm and port.dtype != np.int16:
        raise UsageError(f"{path} is a recording, which gives floats or int16, and not {port}")
    if is_pcm and dataset.audio_max not in (None, _PCM16_SCALE):
        raise wrong_option("audio_max", f"{port} takes 16-bit PCM as it is")
    audio_max = dataset.audio_max or recorded.audio_max
    full_scale = _PCM16_SCALE if is_pcm else audio_max or 1
    with _decoding(path) as sound:
        rate, channels = sound.samplerate, sound.channels
        _check_rate(rate, path, dataset, recorded)
        mono = window_of(port.shape, 1)
        if not (window := mono or window_of(port.shape, channels)):
            raise UsageError(
                f"{path} is a recording with {channels} channel(s), but {port} is no single "
                "waveform of that kind; if it takes features such as a spectrogram, compute them "
                "and give an .npz"
            )
        total = _checked_length(sound, path)

    def blocks() -> Iterator[Array]:
        with _decoding(path) as sound:
            for block in _blocks(sound):
                block = (block.mean(axis=1) if mono else block) * full_scale
                yield np.rint(block).clip(-full_scale, full_scale - 1) if is_pcm else block

    hop = dataset.hop or recorded.hop or window.length
    frames = cut(path, blocks, total, window, hop, port.shape, port.dtype)
    steps = [
        f"{rate} Hz",
        *(["channels averaged"] if mono and channels > 1 else []),
        "16-bit PCM" if is_pcm else f"floats from {-full_scale:g} to {full_scale:g}",
        frames.preprocessing,
    ]
    scale = {"audio_max": float(audio_max)} if audio_max else {}
    return replace(
        frames,
        preprocessing=", ".join(steps),
        must_agree={"rate": f"is sampled at {rate} Hz"},
        settings={"sample_rate": rate, **frames.settings, **scale},
        missing_scale="" if is_pcm or scale else _ask_for_scale(port),
    )


def _ask_for_scale(port: Expected) -> Message:
    return Message(
        f"recordings do not say what scale {port} was trained on; give ",
        *(Option("audio_max", 1), " for floats from -1 to 1, as librosa and torchaudio load them"),
        *(", or ", Option("audio_max", _PCM16_SCALE), " for the values of 16-bit PCM"),
    )


def _check_rate(rate: int, path: Path, dataset: Dataset, recorded: Dataset) -> None:
    wanted = dataset.sample_rate or recorded.sample_rate
    if wanted not in (None, rate):
        origin = Option("sample_rate") if dataset.sample_rate else "the calibration data's rate"
        fault = f"{path} is sampled at {rate} Hz, but "
        raise UsageError(Message(fault, origin, f" is {wanted}; resample the recording"))


class _Stream(soundfile.SoundFile):  # type: ignore[misc]
    """Reads from start to end.

    Otherwise soundfile seeks after each read, which fails in a FLAC that does not state its length.
    """

    def seekable(self) -> bool:
        return False


@contextmanager
def _decoding(path: Path) -> Iterator[_Stream]:
    with open_binary(path) as file:
        # Given a name, libsndfile reads by itself. In its callbacks to Python, Ctrl-C is lost.
        name = str(path) if os.name == "nt" else os.fsencode(path)
        try:
            with _Stream(file if is_pipe(path) else name) as sound:
                yield sound
        except soundfile.LibsndfileError as error:
            cause = error.error_string.removeprefix("Error : ")
            raise UnreadableFileError(f"{path} is damaged, or no recording: {cause}") from None


def _blocks(sound: _Stream) -> Iterator[Array]:
    while len(block := sound.read(_STEPS_PER_READ, always_2d=True)):
        yield block


def _checked_length(sound: _Stream, path: Path) -> int:
    """Count the samples, and refuse floats that are not scaled to lie from -1 to 1.

    The header's count will not do: an encoder that writes to a pipe cannot go back to fill it in.
    """
    total = 0
    for block in _blocks(sound):
        total += len(block)
        peak = abs(block).max()
        if sound.subtype in ("FLOAT", "DOUBLE") and not peak <= _MOST_OVERSHOOT:
            raise UsageError(f"{path} holds floats up to {peak:g}; scale them to lie from -1 to 1")
    return total
