"""Reads a WAV or FLAC file, and cuts it into frames of an input's length."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from math import prod
from pathlib import Path
from typing import Any

import numpy as np

from tosa_tools.data.coercion import Expected
from tosa_tools.data.contents import Stored, real_form
from tosa_tools.data.dataset import Dataset
from tosa_tools.errors import UnreadableFileError, UsageError, wrong_option
from tosa_tools.files import is_pipe, open_binary
from tosa_tools.messages import Message, Option
from tosa_tools.spec.types import Array, is_float

_VALUES_PER_READ = 1 << 20
# Decoders and resamplers overshoot full scale a little. Far beyond it, the file has another scale.
_MOST_OVERSHOOT = 2.0
_PCM16_SCALE = 1 << 15


def open_recording(path: Path, port: Expected, dataset: Dataset, recorded: Dataset) -> Stored:
    port = real_form(port, path)
    if not is_float(port.dtype) and port.dtype != np.int16:
        raise UsageError(f"{path} is a recording, which gives floats or int16, and not {port}")
    audio_max = dataset.audio_max or recorded.audio_max
    if not is_float(port.dtype) and dataset.audio_max not in (None, _PCM16_SCALE):
        raise wrong_option("audio_max", f"{port} takes 16-bit PCM as it is")
    full_scale = (audio_max or 1) if is_float(port.dtype) else _PCM16_SCALE
    with _decoding(path) as sound:
        rate, channels, total = sound.samplerate, sound.channels, sound.frames
        _check_rate(rate, path, dataset, recorded)
        warnings = _check_level(sound, path)
    length, channel_axis = _frame_of(port, channels, path)
    hop = dataset.hop or recorded.hop or length
    count = max(0, (total - length) // hop + 1)
    if not count:
        warnings.append(f"skipped {path}: it has {total} samples, and a frame takes {length}")

    def frames() -> Iterator[Array]:
        per_read = max(1, _VALUES_PER_READ // hop)
        for first in range(0, count, per_read):
            starts = range(0, min(per_read, count - first) * hop, hop)
            block = _read(path, first * hop, starts[-1] + length)
            block = (block.mean(axis=1) if channel_axis is None else block) * full_scale
            if not is_float(port.dtype):
                block = np.rint(block).clip(max=_PCM16_SCALE - 1)
            for start in starts:
                frame = block[start : start + length]
                yield (frame.T if channel_axis == 0 else frame).reshape(port.shape)

    steps = [
        f"{rate} Hz",
        *["channels averaged"] * (channels > 1 and channel_axis is None),
        f"floats from {-full_scale:g} to {full_scale:g}" if is_float(port.dtype) else "16-bit PCM",
        f"frames of {length} with a hop of {hop}",
        "an incomplete last frame left out",
    ]
    settings: dict[str, Any] = {"sample_rate": rate}
    if hop != length:
        settings["hop"] = int(hop)
    if audio_max:
        settings["audio_max"] = float(audio_max)
    return Stored(
        port.shape if count == 1 else (count, *port.shape),
        port.dtype,
        lambda: np.array(list(frames())),
        frames,
        ", ".join(steps),
        tuple(warnings),
        f"is sampled at {rate} Hz",
        settings,
        _ask_for_scale(port) if is_float(port.dtype) and not audio_max else "",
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


@contextmanager
def _decoding(path: Path) -> Iterator[Any]:
    import soundfile

    with open_binary(path) as file:
        # Given a name, libsndfile reads by itself. In its callbacks to Python, Ctrl-C is lost.
        name = str(path) if os.name == "nt" else os.fsencode(path)
        try:
            with soundfile.SoundFile(file if is_pipe(path) else name) as sound:
                yield sound
        except soundfile.LibsndfileError as error:
            cause = error.error_string.removeprefix("Error : ")
            raise UnreadableFileError(f"{path} is damaged, or no recording: {cause}") from None


def _read(path: Path, start: int, length: int) -> Array:
    """Return part of a recording, with a column for each channel."""
    with _decoding(path) as sound:
        sound.seek(start)
        block: Array = sound.read(length, always_2d=True)
    if len(block) < length:
        raise UnreadableFileError(f"{path} is cut short, after {start + len(block)} samples")
    return block.clip(-1, 1)


def _check_level(sound: Any, path: Path) -> list[str]:
    """Refuse a file of floats that is not scaled to full scale, and warn of one that overshoots."""
    if sound.subtype not in ("FLOAT", "DOUBLE"):
        return []
    peak = np.max([0, *(abs(block).max() for block in sound.blocks(_VALUES_PER_READ))])
    if not peak <= _MOST_OVERSHOOT:
        raise UsageError(f"{path} holds floats up to {peak:g}; scale them to lie from -1 to 1")
    return [f"{path} reaches {peak:g}, and is clipped to 1"] if peak > 1 else []


def _frame_of(port: Expected, channels: int, path: Path) -> tuple[int, int | None]:
    """Return a frame's length, and whether channels come first (0), last (1) or not at all."""
    sizes, values = [size for size in port.shape if size != 1], prod(port.shape)
    if values and len(sizes) < 2:
        return values, None
    if values and len(sizes) == 2 and sizes.count(channels) == 1:
        return values // channels, sizes.index(channels)
    raise UsageError(
        f"{path} is a recording with {channels} channel(s), but {port} is no single waveform of "
        "that kind; if it takes features such as a spectrogram, compute them and give an .npz"
    )
