"""Reads data for one input, and writes recordings with the standard library."""

import wave

import numpy as np

from tosa_tools import Dataset
from tosa_tools.data.coercion import Expected
from tosa_tools.data.reader import read_samples


def open_samples(source, shape, dtype=np.float32, **preprocessing):
    return read_samples([Expected("x", np.dtype(dtype), shape)], Dataset(source, **preprocessing))


def values_of(samples):
    arrays = [sample.arrays["x"] for sample in samples]
    assert len(arrays) == len(samples)
    return np.stack(arrays)


def read(source, shape, dtype=np.float32, **preprocessing):
    return values_of(open_samples(source, shape, dtype, **preprocessing))


def write_wav(path, pcm, rate=16000):
    """Write 16-bit samples, with a column for each channel."""
    with wave.open(str(path), "wb") as file:
        file.setparams((pcm.size // len(pcm), 2, rate, 0, "NONE", ""))
        file.writeframes(pcm.astype("<i2").tobytes())
