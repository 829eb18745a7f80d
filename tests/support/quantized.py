"""Runs an integer model on real numbers, as firmware would."""

import tempfile
from pathlib import Path

import numpy as np
from hypothesis import settings

from tests.support.arm import assert_strictly_1_0, run_reference

# Each example of these tests starts Arm's programs several times.
FEW_EXAMPLES = settings(max_examples=max(1, settings.default.max_examples // 4))


def snr_db(got, expected):
    expected = np.asarray(expected, float)
    signal, noise = np.square(expected).sum(), np.square(got - expected).sum()
    return 10 * np.log10(max(signal, 1e-300) / (noise + 1e-30))


def stored(converted, real):
    def store(port):
        if port.scale is None:
            return real[port.name]
        limits = np.iinfo(port.dtype.lower())
        steps = np.rint(real[port.name].astype(float) / port.scale) + port.zero_point
        return steps.clip(limits.min, limits.max).astype(limits.dtype)

    return {port.name: store(port) for port in converted.inputs}


def run_real(converted, real):
    outputs = converted.run(stored(converted, real))
    return {
        port.name: (outputs[port.name] - float(port.zero_point or 0)) * (port.scale or 1)
        for port in converted.outputs
    }


def assert_integer_only(converted, *samples):
    """Check that a model is strictly PRO-INT with EXT-INT16, and matches Arm's bit for bit.

    The comparison runs on the given stored samples.
    """
    with tempfile.TemporaryDirectory() as work:
        converted.save(path := Path(work, "model.tosa"))
        assert_strictly_1_0(path, "profiles=pro_int extensions=int16")
        for sample in samples:
            ours = converted.run(sample)
            for name, wanted in run_reference(path, sample).items():
                np.testing.assert_array_equal(ours[name], wanted)
