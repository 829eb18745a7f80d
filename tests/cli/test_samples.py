import runpy

import onnx
import pytest

import tosa_tools
from tests.support.onnx_text import SAMPLES


def test_the_script_reproduces_the_samples():
    made = runpy.run_path(str(SAMPLES / "make_samples.py"))["models"]()
    stored = {path.stem: onnx.load(path) for path in SAMPLES.glob("*.onnx")}
    assert {model.graph.name: model for model in made} == stored


@pytest.mark.parametrize("name", sorted(path.stem for path in SAMPLES.glob("*.onnx")))
def test_each_sample_converts_and_matches(name):
    path = SAMPLES / f"{name}.onnx"
    assert tosa_tools.diff(path, tosa_tools.convert(path)).ok
