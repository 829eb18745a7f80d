"""Inputs beyond a calibrated range are called clipped, and neither noise nor a wrong conversion."""

from functools import cache

import numpy as np
import pytest

from tests.support.commands import call_json
from tests.support.spoiling import cnn, images, spoiled
from tosa_tools import convert, diff


@cache
def calibrated(target):
    return convert(cnn(), quantize="int8", calibration=images(16), target=target)


@pytest.mark.parametrize("target", ["generic", "ethos-u55"])
@pytest.mark.parametrize("loud", [slice(None), slice(1)])
def test_the_verdict_names_clipping(loud, target):
    data = images(6, seed=1)
    data["x"][loud] *= 50
    result = diff(cnn(), calibrated(target), inputs=data)
    assert result.headline.startswith("Inputs are clipped") and not result.ok
    assert result.is_conversion_right is (True if loud.stop else None)
    assert result.outputs[0].verdict == "INPUTS CLIPPED"
    assert any("input 'x' is clipped in" in warning for warning in result.warnings)
    assert diff(cnn(), calibrated(target), inputs=data, layers=True).first_divergence is None


def test_a_little_clipping_hides_no_wrong_layer():
    wrong = convert(spoiled(cnn(), "w2"), quantize="int8", calibration=images(16))
    data = images(4, seed=1)
    data["x"][:, 0, 0, 0, 0] = 6
    result = diff(cnn(), wrong, inputs=data)
    assert result.is_conversion_right is False and "clipped in 4 of 4" in " ".join(result.warnings)


def test_running_on_real_values_says_so_too(tmp_path):
    calibrated("ethos-u55").save(path := tmp_path / "m.tosa")
    for gain, count in ((0.5, 0), (50, 1)):
        np.save(data := tmp_path / "x.npy", images(2)["x"] * gain)
        warnings = call_json("run", path, "--real", "--inputs", data)["warnings"]
        assert sum("input 'x' is clipped in 2 of 2 samples" in x for x in warnings) == count
