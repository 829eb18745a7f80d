import ml_dtypes
import numpy as np
import pytest

from tosa_tools.ir.graph import MAIN, Block, Graph, Value
from tosa_tools.ir.provenance import Record
from tosa_tools.runtime.stored import coerce_inputs
from tosa_tools.spec.types import DType
from tosa_tools.support.errors import UsageError


def coerce(value, data):
    return coerce_inputs(Graph([Block(MAIN, [value])]), {"x": data})["x"]


@pytest.mark.parametrize(
    ("dtype", "data", "expected"),
    [
        ("INT32", np.array([-(2**31), 2**31 - 1]), [-(2**31), 2**31 - 1]),
        ("INT8", np.array([255, 1], np.uint8), [-1, 1]),
        ("INT16", np.array([65535, 1], ">u2"), [-1, 1]),
        ("INT16", np.array([255, 1], np.uint8), [255, 1]),
        ("INT32", np.array([7, -7], ">i4"), [7, -7]),
        ("INT8", [3.0, -128.0], [3, -128]),
        ("INT8", [True, False], [1, 0]),
        ("INT4", np.array([-8, 7], ml_dtypes.int4), [-8, 7]),
        ("SHAPE", [1, 2**62], [1, 2**62]),
        ("BOOL", [0, 1], [False, True]),
        ("FP32", [0.1, -np.inf], [np.float32(0.1), -np.inf]),
        ("FP16", [1, 2], [1, 2]),
        ("BF16", np.array([1.5, 2], ml_dtypes.bfloat16).view("V2"), [1.5, 2]),
        ("FP8E5M2", np.array([1.5, 2], ml_dtypes.bfloat16), [1.5, 2]),
        ("FP32", np.asfortranarray([[1.0, 2], [3, 4]]), [[1, 2], [3, 4]]),
    ],
)
def test_data_that_fits_is_taken(dtype, data, expected):
    got = coerce(Value(DType(dtype), np.shape(expected), "x"), data)
    assert got.dtype == DType(dtype).numpy
    assert got.tolist() == expected


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(
    ("dtype", "data", "reason"),
    [
        ("INT32", [2**31], "holds 2147483648"),
        ("INT32", np.array([2**64 - 1], np.uint64), "does not fit"),
        ("INT32", np.array([2**31], np.float32), "does not fit"),
        ("INT8", [200], "holds 200"),
        ("INT8", [0.5], "holds 0.5"),
        ("INT8", [np.nan], "holds nan"),
        ("INT4", np.array([8], np.int8), "holds 8"),
        ("INT48", [2**47], "does not fit .*INT48"),
        ("BOOL", [2], "holds 2"),
        ("FP32", [1e39], "does not fit .*FP32"),
        ("FP8E4M3", [np.inf], "holds inf"),
        ("FP32", [1j], "real numbers"),
        ("FP32", ["1"], "real numbers"),
        ("FP32", [[1], [1, 2]], "not an array"),
        ("FP32", [[1]], r"shape \[1, 1\], but needs \[1\]"),
    ],
)
def test_data_that_does_not_fit_is_refused(dtype, data, reason):
    with pytest.raises(UsageError, match=reason) as caught:
        coerce(Value(DType(dtype), (1,), "x"), data)
    assert "input 'x'" in str(caught.value)


GRAPH = Graph(
    [Block(MAIN, [Value(DType.FP32, (), "audio")])],
    Record(constants={"rate": 16000, "gain": [float(np.float32(0.1))]}),
)


def test_a_fixed_input_is_accepted_where_it_agrees():
    assert coerce_inputs(GRAPH, {"audio": 1, "rate": np.array([16000]), "gain": [0.1]}) == {
        "audio": 1
    }


@pytest.mark.parametrize(
    ("inputs", "reason"),
    [
        ({}, r"no data is given for input 'audio' \(FP32\[\]\)"),
        ({"audoi": 1}, "did you mean 'audio'"),
        ({"audio": 1, "rate": 8000}, "'rate'.* fixed to 16000"),
        ([1], "must map names to arrays"),
    ],
)
def test_wrong_names(inputs, reason):
    with pytest.raises(UsageError, match=reason):
        coerce_inputs(GRAPH, inputs)
