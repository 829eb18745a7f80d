"""Builds models for an Ethos-U, and the C that `compile` writes for them."""

import ctypes
import subprocess
from functools import cache

import numpy as np

import tosa_tools
from tests.support.models import random
from tests.support.onnx_text import SAMPLES, parse

STRICT_C99 = ("gcc", "-std=c99", "-pedantic", "-Wall", "-Wextra", "-Wconversion", "-Werror")
STATES = {"h": "h_next", "c": "c_next"}


@cache
def small_cnn():
    """Its second convolution costs the most, and its two feature maps set the peak of SRAM."""
    source = parse(
        """g (float[1,3,32,32] x) => (float[1,16] y) {
            [narrow] a = Conv <pads = [1,1,1,1]> (x, w1)
            [wide] b = Conv <pads = [2,2,2,2]> (a, w2)
            [join] c = Add (a, b)
            [pool] d = GlobalAveragePool (c)
            [flat] y = Flatten (d)
        }""",
        w1=random((16, 3, 3, 3)),
        w2=random((16, 16, 5, 5)) / 20,
    )
    calibration = {"x": random((4, 1, 3, 32, 32)) + 1}
    return tosa_tools.convert(
        source,
        target="ethos-u55",
        quantize="int8",
        calibration=calibration,
        min_snr=0,
        io_layout="nhwc",
    )


@cache
def streaming_lstm(quantize="int8"):
    return tosa_tools.convert(
        SAMPLES / "streaming_lstm.onnx",
        target="ethos-u55",
        quantize=quantize,
        calibration={"frame": random((32, 1, 1, 16))},
        min_snr=0,
        states=STATES,
    )


def load_library(compiled, folder):
    """Compile the C strictly, and load it."""
    source = folder / f"{compiled.sources.stem}.c"
    compiled.save(folder)
    library = folder / "firmware.so"
    words = [*STRICT_C99, "-shared", "-fPIC", source, "-lm", "-o", library]
    done = subprocess.run(words, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return ctypes.CDLL(str(library))


def pointer(array):
    return ctypes.c_void_p(array.ctypes.data)


def pointers(arrays):
    return (ctypes.c_void_p * len(arrays))(*(array.ctypes.data for array in arrays))


def buffers(tensors):
    return [np.zeros(tensor.shape, tensor.dtype.lower()) for tensor in tensors]
