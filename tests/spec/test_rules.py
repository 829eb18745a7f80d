"""Tests a valid use of each kind of operator, and one change that breaks each of its checks."""

import re

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tosa_tools.ir.builder import constant
from tosa_tools.ir.graph import Value
from tosa_tools.spec.checking import check
from tosa_tools.spec.declaration import Call
from tosa_tools.spec.operators import OPERATORS
from tosa_tools.spec.types import DType

NAN = {"nan_mode": "PROPAGATE"}
POOL = {"kernel": (2, 2), "stride": (2, 2), "pad": (0, 0, 0, 0), "acc_type": "FP32", **NAN}
CONV = {**POOL, "dilation": (1, 1), "out_pad": (0, 0, 0, 0), "local_bound": False}
CONV3D = {**CONV, "pad": (0,) * 6, "stride": (1, 1, 1), "dilation": (1, 1, 1)}
RESCALE = dict.fromkeys(("per_channel", "input_unsigned", "output_unsigned"), False)
RESCALE |= {"scale32": True, "rounding_mode": "SINGLE_ROUND"}
DOUBLING = "SHAPE=2,1,2,1 SHAPE=0,0 SHAPE=0,0"
ZEROS = "FP32=0 FP32=0"

# TYPE[shape] is a tensor and TYPE=values a constant of rank 1; TYPE[shape]=value fills one.
RIGHT = {
    "ADD": ("FP32[2,1] FP32[1,3] -> FP32[2,3]", {}),
    "SELECT": ("BOOL[2] FP32[2] FP32[1] -> FP32[2]", {}),
    "MUL": ("INT8[2] INT8[2] INT8=0 -> INT32[2]", {}),
    "NEGATE": ("INT16[2] INT16=0 INT16=0 -> INT16[2]", {}),
    "CLAMP": ("FP32[2] -> FP32[2]", {"min_val": 0.0, "max_val": 1.0, **NAN}),
    "TABLE": ("INT16[2] INT16[513] -> INT32[2]", {}),
    "CAST": ("FP32[2] -> INT8[2]", {}),
    "RESCALE": ("INT16[2] INT32=5 INT8=30 INT16=0 INT8=3 -> INT8[2]", RESCALE),
    "ARGMAX": ("FP32[2,3] -> INT32[2]", {"axis": 1, **NAN}),
    "REDUCE_SUM": ("FP32[2,3] -> FP32[2,1]", {"axis": 1}),
    "REVERSE": ("FP32[2] -> FP32[2]", {"axis": 0}),
    "CONCAT": ("FP32[2,3] FP32[2,1] -> FP32[2,4]", {"axis": 1}),
    "PAD": ("FP32[2] SHAPE=1,0 FP32=0 -> FP32[3]", {}),
    "RESHAPE": ("FP32[6] SHAPE=2,3 -> FP32[2,3]", {}),
    "SLICE": ("FP32[6] SHAPE=4 SHAPE=2 -> FP32[2]", {}),
    "TILE": ("FP32[2] SHAPE=3 -> FP32[6]", {}),
    "TRANSPOSE": ("FP32[2,3] -> FP32[3,2]", {"perms": (1, 0)}),
    "GATHER": ("FP32[1,4,3] INT32[1,1]=3 -> FP32[1,1,3]", {}),
    "SCATTER": ("FP32[1,2,3] INT32[1,2] FP32[1,2,3] -> FP32[1,2,3]", {}),
    "MATMUL": (f"FP32[1,2,3] FP32[1,3,4] {ZEROS} -> FP32[1,2,4]", {}),
    "FFT2D": ("FP32[1,2,4] FP32[1,2,4] -> FP32[1,2,4] FP32[1,2,4]", {**CONV, "inverse": False}),
    "RFFT2D": ("FP32[1,2,4] -> FP32[1,2,3] FP32[1,2,3]", CONV),
    "RESIZE": (f"FP32[1,2,2,1] {DOUBLING} -> FP32[1,3,3,1]", {"mode": "NEAREST"}),
    "MAX_POOL2D": ("FP32[1,4,4,3] -> FP32[1,2,2,3]", POOL),
    "AVG_POOL2D": (f"FP32[1,4,4,3] {ZEROS} -> FP32[1,2,2,3]", POOL),
    "CONV2D": (f"FP32[1,4,4,3] FP32[5,2,2,3] FP32[5] {ZEROS} -> FP32[1,2,2,5]", CONV),
    "CONV3D": (f"FP32[1,2,2,2,3] FP32[5,2,1,1,3] FP32[1] {ZEROS} -> FP32[1,1,2,2,5]", CONV3D),
    "DEPTHWISE_CONV2D": (f"FP32[1,4,4,3] FP32[2,2,3,2] FP32[6] {ZEROS} -> FP32[1,2,2,6]", CONV),
    "TRANSPOSE_CONV2D": (f"FP32[1,2,2,3] FP32[5,2,2,3] FP32[5] {ZEROS} -> FP32[1,4,4,5]", CONV),
    "COND_IF": ("BOOL[1] -> FP32[2]", {}),
}  # fmt: skip

# A number replaces that operand (outputs follow inputs), and a name that attribute.
BROKEN = [
    ("ADD", {1: ""}, "operand-count: has 1 inputs"),
    ("ADD", {2: ""}, "operand-count: has 0 outputs"),
    ("ADD", {1: "FP16[1,3]"}, "dtype: input2 is FP16, but must be FP32 like input1"),
    ("ADD", {1: "FP32[3]"}, "rank: operands must have equal rank"),
    ("ADD", {1: "FP32[3,3]"}, "shape: .* do not broadcast"),
    ("ADD", {2: "FP32[2,1]"}, r"output-shape: .* give \[2, 3\]"),
    ("SELECT", {0: "INT8[2]"}, "dtype: input1 is INT8, but must be BOOL"),
    ("MUL", {2: "INT8=1"}, "unpredictable: shift is 1, but must be 0"),
    ("MUL", {0: "INT32[2]", 1: "INT32[2]", 2: "INT8=64"}, "unpredictable: .* 0 to 63"),
    ("MUL", {2: "INT8=0,0"}, r"shape: shift has shape \[2\]"),
    ("MUL", {2: "INT8[]"}, "rank: shift has rank 0"),
    ("NEGATE", {1: "INT16=1"}, "zero-point: input1_zp is 1"),
    ("NEGATE", {2: "INT16=1"}, "zero-point: output_zp is 1"),
    ("CLAMP", {"min_val": np.nan}, "attribute: .* NaN"),
    ("CLAMP", {"min_val": 2.0}, "attribute: max_val 1.0 is below"),
    ("CLAMP", {"max_val": None}, "attribute: attribute max_val is missing"),
    ("CLAMP", {"nan_mode": "UNKNOWN"}, "bad-enum: nan_mode is UNKNOWN"),
    ("TABLE", {1: "INT16[512]"}, "shape: table has 512"),
    ("CAST", {1: "BOOL[2]"}, "dtype: input FP32, output BOOL is not supported"),
    ("RESCALE", {"input_unsigned": True, "output_unsigned": True}, "unsigned: .* both be set"),
    ("RESCALE", {"input_unsigned": True, 4: "INT32=0", 5: "INT32[2]"}, "unsigned: input_unsigned"),
    ("RESCALE", {"output_unsigned": True, 0: "INT32[2]", 3: "INT32=0"}, "unsigned: output_"),
    ("RESCALE", {3: "INT16=-32768"}, "zero-point: .* signed INT16"),
    ("RESCALE", {3: "INT16=-1", "input_unsigned": True}, "zero-point: input_zp is 65535"),
    ("RESCALE", {4: "INT32=1", 5: "INT32[2]"}, "zero-point: output_zp is 1"),
    ("RESCALE", {1: "INT16=5"}, "dtype: multiplier is INT16"),
    ("RESCALE", {1: "INT32=-5"}, "unpredictable: a multiplier is -5"),
    ("RESCALE", {2: "INT8=63"}, "unpredictable: a shift is 63"),
    ("RESCALE", {"per_channel": True, 1: "INT32=5,5"}, "shape: shift has 1 entries, but needs 2"),
    ("RESCALE", {"per_channel": True, 0: "INT16[]", 5: "INT8[]"}, "rank: per_channel"),
    ("RESCALE", {0: "INT48[2]", 3: "INT48=0"}, "attribute: scale32 must be false"),
    ("RESCALE", {"scale32": False, 1: "INT16=5", "rounding_mode": "DOUBLE_ROUND"},
     "attribute: DOUBLE_ROUND needs scale32"),
    ("ARGMAX", {"axis": 2}, "attribute: axis is 2"),
    ("ARGMAX", {0: "FP32[]"}, "rank: .* at least 1"),
    ("REDUCE_SUM", {"axis": -1}, "attribute: axis is -1"),
    ("REVERSE", {"axis": 1}, "attribute: axis is 1"),
    ("CONCAT", {0: "", 1: ""}, "operand-count: .* at least 1"),
    ("CONCAT", {1: "FP32[3,1]"}, "shape: .* only along axis 1"),
    ("CONCAT", {1: "FP32[2]"}, "rank: .* only along axis 1"),
    ("PAD", {1: "SHAPE=2,-1"}, "operand-value: padding"),
    ("PAD", {1: "SHAPE=1"}, "shape: padding has 1 entries"),
    ("PAD", {1: "INT32=1,0"}, "dtype: padding is INT32, but must be SHAPE"),
    ("RESHAPE", {1: "SHAPE=2,-1"}, "operand-value: shape"),
    ("RESHAPE", {0: "FP32[5]"}, "shape: .* different numbers"),
    ("SLICE", {1: "SHAPE=5"}, "operand-value: .* passes the end"),
    ("SLICE", {1: "SHAPE=-1"}, "operand-value: start"),
    ("SLICE", {2: "SHAPE=0"}, "operand-value: size"),
    ("TILE", {1: "SHAPE=0"}, "operand-value: multiples"),
    ("TRANSPOSE", {"perms": (1, 1)}, "attribute: perms"),
    ("GATHER", {1: "INT32[1,1]=4"}, "unpredictable: an index is 4"),
    ("GATHER", {1: "INT32[2,1]"}, "shape: the batches"),
    ("SCATTER", {2: "FP32[1,2,4]"}, "shape: input has shape"),
    ("SCATTER", {1: "INT32[1,3]", 2: "FP32[1,3,3]"}, "unpredictable: .* twice"),
    ("MATMUL", {1: "FP32[2,3,4]"}, "shape: the batches"),
    ("MATMUL", {1: "FP32[1,2,4]"}, "shape: the columns"),
    ("MATMUL", {3: "FP32=1"}, "zero-point: B_zp"),
    ("FFT2D", {1: "FP32[1,2,2]"}, "shape: input_imag"),
    ("RFFT2D", {0: "FP32[1,2,5]"}, "shape: .* powers of two"),
    ("RESIZE", {1: "SHAPE=0,1,2,1"}, "operand-value: scale_y_n"),
    ("RESIZE", {1: "SHAPE=2,1,2,32"}, "operand-value: scale_x_d"),
    ("RESIZE", {2: "SHAPE=-3,0"}, "operand-value: offset_y"),
    ("RESIZE", {3: "SHAPE=0,2"}, "operand-value: border_x"),
    ("RESIZE", {1: "SHAPE=3,2,2,1"}, "window: along y"),
    ("RESIZE", {0: "FP32[1,9000,2,1]", 4: "FP32[1,17999,3,1]"}, "shape: .* 16383"),
    ("MAX_POOL2D", {"kernel": (2,)}, "attribute: kernel has 1 entries"),
    ("MAX_POOL2D", {"stride": (0, 2)}, "attribute: stride .* at least 1"),
    ("MAX_POOL2D", {"pad": (2, 0, 0, 0), 0: "FP32[1,2,4,3]"}, "window: .* smaller than the kernel"),
    ("MAX_POOL2D", {0: "FP32[1,5,4,3]"}, "window: .* exactly fill"),
    ("AVG_POOL2D", {1: "FP32=1"}, "zero-point: input_zp"),
    ("AVG_POOL2D", {"acc_type": "FP16"}, "dtype: .* acc_type FP16 is not supported"),
    ("AVG_POOL2D", {0: "INT8[1,4,4,3]", 1: "INT8=0", 2: "INT8=0", "acc_type": "INT32"},
     "dtype: output is FP32.* INT8/INT32 -> INT8, INT16/"),
    ("CONV2D", {1: "FP32[5,2,2,4]"}, "shape: the channels"),
    ("CONV2D", {2: "FP32[4]"}, "shape: bias has 4"),
    ("CONV2D", {4: "FP32=1"}, "zero-point: weight_zp"),
    ("CONV2D", {"pad": (-1, 1, 0, 0)}, "attribute: pad"),
    ("CONV3D", {"dilation": (0, 1, 1)}, "attribute: dilation"),
    ("DEPTHWISE_CONV2D", {2: "FP32[3]"}, "shape: bias has 3"),
    ("TRANSPOSE_CONV2D", {"out_pad": (-2, 2, 0, 0)}, "window: out_pad"),
    ("COND_IF", {0: ""}, "operand-count: .* condition"),
    ("COND_IF", {0: "INT8[1]"}, "dtype: condition"),
    ("COND_IF", {0: "BOOL[2]"}, "shape: condition"),
]  # fmt: skip


def parse(text):
    dtype, dims, data = re.fullmatch(r"(\w+)(?:\[(.*)\])?(?:=(.*))?", text).groups()
    shape = None if dims is None else tuple(int(size) for size in dims.split(",") if size)
    if data is None:
        return Value(DType(dtype), shape)
    return constant(np.reshape([int(item) for item in data.split(",")], shape or -1), DType(dtype))


def checked(kind, changes):
    signature, attributes = RIGHT[kind]
    inputs, outputs = (side.split() for side in signature.split("->"))
    texts = [changes.get(index, text) for index, text in enumerate(inputs + outputs)]
    call = Call([parse(text) for text in texts[: len(inputs)] if text], attributes | changes)
    check(OPERATORS[kind], call, [parse(text) for text in texts[len(inputs) :] if text])
    return call


@pytest.mark.parametrize("kind", RIGHT)
def test_a_valid_use_has_no_diagnostic(kind):
    assert checked(kind, {}).diagnostics == []


@pytest.mark.parametrize(("kind", "changes", "expected"), BROKEN)
def test_one_change_gives_one_diagnostic(kind, changes, expected):
    (diagnostic,) = checked(kind, changes).diagnostics
    assert re.match(expected, f"{diagnostic.code}: {diagnostic.message}")


@pytest.mark.parametrize(
    ("kind", "changes", "limit", "amount"),
    [
        ("MAX_POOL2D", {"kernel": (9000, 1)}, "kernel", 9000),
        ("MAX_POOL2D", {"stride": (1, 9000)}, "stride", 9000),
        ("CONV2D", {"dilation": (5000, 1)}, "kernel", 10000),
        ("CONV2D", {"pad": (0, 0, 0, 9000)}, "kernel", 9000),
        ("TRANSPOSE_CONV2D", {1: "FP32[5,9000,2,3]"}, "kernel", 9000),
        ("RFFT2D", {0: "FP32[1,2,16384]"}, "kernel", 16384),
        ("RESIZE", {1: "SHAPE=300,1,2,1"}, "scale", 300),
        ("CONCAT", {}, "tensor_list", 2),
    ],
)
def test_what_a_level_limits_is_noted(kind, changes, limit, amount):
    assert (limit, amount) in [demand[:2] for demand in checked(kind, changes).demands]


@pytest.mark.parametrize("mode", ["DOUBLE_ROUND", "INEXACT_ROUND"])
def test_a_rounding_mode_needs_its_extension(mode):
    needs = checked("RESCALE", {"rounding_mode": mode}).needs
    assert ({"PRO-INT", f"EXT-{mode.replace('_', '')}"},) in needs


@given(st.randoms(use_true_random=True))
def test_no_operand_makes_a_rule_raise(random):
    for kind, (signature, _) in RIGHT.items():
        dtype = random.choice(list(DType)[1:])
        text = dtype + random.choice(["[]", "[1]", "[2,2,2]", "[1,1]=-3", "=1", "=0,5", "=1,1,1,1"])
        call = checked(kind, {random.randrange(len(signature.split()) - 1): text})
        assert all(diagnostic.message for diagnostic in call.diagnostics)
