"""Each of ONNX's operator tests gives ONNX's result, or is refused for a reason on record."""

import re
import tomllib
from pathlib import Path

import numpy as np
import onnx
import pytest

import tosa_tools
from tests.support.models import assert_close, run_onnxruntime
from tests.support.onnx_suite import cases

RECORD = tomllib.loads(Path(__file__).with_suffix(".toml").read_text())
# Other releases of onnx lack some of the recorded tests, and store other results for a few.
IS_RECORDED_RELEASE = onnx.__version__.startswith(RECORD["onnx"] + ".")
REFUSED, REFUSED_LATER, DISPUTED = (
    {name: group["reason"] for group in RECORD[kind] for name in group["tests"]}
    for kind in ("refused", "refused_later", "disputed")
)
TOLERANCES = {"float16": (5e-3, 1e-3), "float32": (1e-3, 1e-5), "float64": (1e-3, 1e-5)}
CASES = {case.name: case for case in cases()}


def convert(case):
    """Convert as a user would: make an input a constant when the error asks for that."""
    constants = {name: x for name, x in case.inputs.items() if not x.size}
    for about in case.model.graph.input:
        if about.name in constants:
            about.type.tensor_type.ClearField("shape")
    shapes = {name: x.shape for name, x in case.inputs.items() if x.size}
    while True:
        wide = [name for name, x in case.inputs.items() if x.dtype == "float64"]
        types = {name: "float32" for name in wide if name not in constants}
        try:
            return tosa_tools.convert(
                case.model, shapes=shapes, constants=constants, io_types=types
            )
        except tosa_tools.ConversionError as error:
            assert not error.headline.startswith("the result would not be valid"), error
            if not (asked := set(re.findall(r"'([^']+)': VALUE", str(error))) - {*constants}):
                raise
            constants |= {name: case.inputs[name] for name in asked}


def assert_right(case, converted, expected):
    outputs = converted.run({port.name: case.inputs[port.name] for port in converted.inputs})
    for name, padding in converted.graph.record.padded.items():
        outputs[name], rest = np.split(outputs[name], outputs.pop(padding.count), padding.axis)
        assert not rest.any()
    assert list(outputs) == list(expected)
    for name, wanted in expected.items():
        exact = 0, RECORD["steps"].get(case.name, 0)
        assert_close(outputs[name], wanted, *TOLERANCES.get(wanted.dtype.name, exact))


@pytest.mark.parametrize("name", CASES)
def test_onnx_operator_test(name):
    case = CASES[name]
    if not IS_RECORDED_RELEASE and name in RECORD["later"]:
        pytest.skip(RECORD["later"][name])
    try:
        converted = convert(case)
    except tosa_tools.ConversionError as error:
        assert name in REFUSED or name in REFUSED_LATER, error
        assert all(item.message for item in error.errors)
        return
    assert name not in REFUSED | REFUSED_LATER, "it converts now: take it off the record"
    if name in DISPUTED and IS_RECORDED_RELEASE:
        assert_right(case, converted, run_onnxruntime(case.model, case.inputs))
        with pytest.raises(AssertionError):
            assert_right(case, converted, case.expected)
    else:
        assert_right(case, converted, case.expected)


def test_the_record_names_only_tests_that_exist():
    assert len(CASES) > 1200
    if IS_RECORDED_RELEASE:
        assert not {*REFUSED, *DISPUTED, *RECORD["steps"]} - CASES.keys()
