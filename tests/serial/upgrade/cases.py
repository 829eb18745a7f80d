"""Valid 0.80 files, each with inputs and the outputs that the 0.80 specification gives."""

from typing import NamedTuple

import numpy as np
from ml_dtypes import bfloat16

from tests.serial.upgrade.files import block, const, entries, file_of, fp32, op, tensor

i8, i16, i32, f16, f32 = np.int8, np.int16, np.int32, np.float16, np.float32
TYPES = {"BOOL": np.bool_, "FP16": f16, "BF16": bfloat16, "FP32": f32, "INT48": np.int64}
TYPES |= {
    name: np.dtype(name.lower()).type for name in ("INT8", "INT16", "INT32", "UINT8", "UINT16")
}
NAMES = {np.dtype(held): name for name, held in TYPES.items()}


class Case(NamedTuple):
    data: bytes
    inputs: dict
    outputs: dict


CASES = {}


def case(name, x, y, *operators, before=(), interface=(), **tensors):
    x, y = np.asarray(x), np.asarray(y)
    interface = {
        "x": tensor(NAMES[x.dtype], *x.shape),
        "y": tensor(NAMES[y.dtype], *y.shape),
    } | dict(interface)
    CASES[name] = Case(
        file_of(*before, block(*operators, **interface | tensors)), {"x": x}, {"y": y}
    )


def pixel(array):
    return array.reshape(1, 1, 1, -1)


X, W, B = np.array([[1, -2, 3]]), np.array([[1, 2, 3], [-4, 5, -6]]), np.array([10, 20])
WINDOW = {"pad": [0] * 4, "stride": [1, 1], "dilation": [1, 1]}
ONE = {"multiplier": [1 << 30], "shift": [30], "scale32": True}


def dense(output="y", **points):
    return op("FULLY_CONNECTED", "x w b", output, "FullyConnected", **points)


case(
    "dense int8",
    *(i8(X), i32((X - 1) @ (W + 2).T + B), dense(input_zp=1, weight_zp=-2)),
    w=const("INT8", i8(W)),
    b=const("INT32", i32(B)),
)
case(
    "dense int4",
    *(i8(X), i32(X @ W.T + 7), dense()),
    w=tensor("INT4", 2, 3, data=bytes([0x21, 0xC3, 0xA5])),
    b=const("INT32", i32([7])),
)
case(
    "dense int48",
    *(i16(X), i16((X @ W.T + B) * [1, 2]), dense("t")),
    op("RESCALE", "t", "y", "Rescale", multiplier=[4, 8], shift=[2, 2], per_channel=True),
    w=const("INT8", i8(W)),
    b=entries(B) | {"type": "INT48"},
    t=tensor("INT48", 1, 2),
)
case(
    "dense with computed weights",
    *(f32(W), f32(W @ W.T + B), op("FULLY_CONNECTED", "x x b", "y", "FullyConnected")),
    b=const("FP32", f32(B)),
)
for source, stored, result in (("FP16", f16, "FP16"), ("FP16", f16, "FP32"), ("BF16", f32, "FP32")):
    case(
        f"conv {source} to {result}",
        pixel(X.astype(TYPES[source])),
        pixel((X @ W.T + B).astype(TYPES[result])),
        op("CONV2D", "x w b", "y", "Conv", **WINDOW),
        w=const(source, stored(W).reshape(2, 1, 1, 3)),
        b=const(result, TYPES[result](B)),
    )
case(
    "conv3d",
    *(pixel(i8(X))[None], pixel(i32((X - 3) @ W.T + B))[None]),
    op("CONV3D", "x w b", "y", "Conv", pad=[0] * 6, stride=[1] * 3, dilation=[1] * 3, input_zp=3),
    w=const("INT8", i8(W).reshape(2, 1, 1, 1, 3)),
    b=const("INT32", i32(B)),
)
case(
    "depthwise",
    *(pixel(i8(X)), pixel(i32(X * (W[1] - 1) + 5))),
    op("DEPTHWISE_CONV2D", "x w b", "y", "Conv", **WINDOW, weight_zp=1),
    w=const("INT8", i8(W[1]).reshape(1, 1, 3, 1)),
    b=const("INT32", i32([5, 5, 5])),
)
case(
    "transposed conv",
    *(f32([1, 2]).reshape(1, 1, 2, 1), f32([1, 4, 1, 7]).reshape(1, 1, 4, 1)),
    op(
        *("TRANSPOSE_CONV2D", "x w b", "y", "TransposeConv"),
        out_pad=[0, 0, 1, 0],
        stride=[1, 2],
        output_shape=[1, 1, 4, 1],
    ),
    w=const("FP32", pixel(f32([3]))),
    b=const("FP32", f32([1])),
)
POOL = {"pad": [0] * 4, "kernel": [1, 2], "stride": [1, 1]}
PAIR = i8([4, 8]).reshape(1, 1, 2, 1)
case("max pool", PAIR, pixel(i8([8])), op("MAX_POOL2D", "x", "y", "Pool", **POOL))
case(
    "average pool",
    *(PAIR, pixel(i8([15]))),
    op("AVG_POOL2D", "x", "y", "Pool", **POOL, input_zp=1, output_zp=10, acc_type="INT32"),
)
case(
    "matmul",
    *(i8([X]), i32([(X - 1) @ (W.T - 2)]), op("MATMUL", "x w", "y", "MatMul", a_zp=1, b_zp=2)),
    w=const("INT8", i8([W.T])),
)
case("negate", i8(X), i8(6 - X), op("NEGATE", "x", "y", "Negate", input1_zp=1, output_zp=5))
case("argmax", f32(X), i32([2]), op("ARGMAX", "x", "y", "Axis", axis=1))
case("any", [[True, False]], [[True]], op("REDUCE_ANY", "x", "y", "Axis", axis=1))
case("all", [[True, False]], [[False]], op("REDUCE_ALL", "x", "y", "Axis", axis=1))
case("maximum", f32(X), f32(X), op("MAXIMUM", "x x", "y"))
case(
    "rounded shift",
    *(i8([7]), i8([4]), op("ARITHMETIC_RIGHT_SHIFT", "x k", "y", "ArithmeticRightShift", round=1)),
    k=const("INT8", i8([1])),
)
case("clamp int8", i8(X), i8([[1, 0, 3]]), op("CLAMP", "x", "y", "Clamp", max_int=2**31 - 1))
case(
    "pad bool", [False], [True, False], op("PAD", "x", "y", "Pad", padding=[1, 0], pad_const_int=1)
)
case(
    "pad uint8",
    *(np.uint8([1]), np.uint8([1, 200])),
    op("PAD", "x", "y", "Pad", padding=[0, 1], pad_const_int=200),
)
for name in ("FP16", "BF16", "FP32"):
    case(
        f"clamp and pad {name}",
        *(X[0].astype(TYPES[name]), np.array([2.5, 1, -1.5, 3], TYPES[name])),
        op("CLAMP", "x", "t", "Clamp", min_fp=fp32(-1.5), max_fp=fp32(3.4e38) + bytes(4)),
        op("PAD", "t", "y", "Pad", padding=[1, 0], pad_const_fp=fp32(2.5)),
        t=tensor(name, 3),
    )
case(
    "pad by operands",
    *(i8([[1]]), i8([[9, 9], [1, 9]]), op("PAD", "x p v", "y")),
    p=entries([[1, 0], [0, 1]]),
    v=const("INT8", i8(9)),
)
case("mul", i32([6]), i32([9]), op("MUL", "x x", "y", "Mul", shift=2))
case("mul by operand", i32([6]), i32([9]), op("MUL", "x x s", "y"), s=const("INT8", i8(2)))
case("mul without a table", f32([6]), f32([36]), op("MUL", "x x", "y"))
FALLING = np.arange(127, -129, -1)
case("table", i8(X), i8(~X), op("TABLE", "x", "y", "Table", entries=FALLING))
case("table by operand", i8(X), i8(~X), op("TABLE", "x t", "y"), t=const("INT8", i8(FALLING)))
case("wide table", i16(X), i32(X), op("TABLE", "x", "y", "Table", entries=range(-256, 257)))
case("reshape", f32(W), f32(W).reshape(3, 2), op("RESHAPE", "x", "y", "Reshape", new_shape=[-1, 2]))
case("reshape to a scalar", f32([3]), f32(3), op("RESHAPE", "x", "y", "Reshape"))
for width in (6, 8):
    padded = entries([3, 2], width)
    padded["data"] = padded["data"].ljust(16, b"\0")
    case(
        f"shape of {width} bytes", f32(W), f32(W).reshape(3, 2), op("RESHAPE", "x s", "y"), s=padded
    )
case("slice", i8(W), i8(W[1:, :2]), op("SLICE", "x", "y", "Slice", start=[1, 0], size=[1, 2]))
case(
    "slice by operands",
    *(i8(W), i8(W[1:, :2]), op("SLICE", "x a b", "y")),
    a=const("INT32", i32([1, 0])),
    b=entries([1, 2]),
)
case("tile", i8(X), i8(np.tile(X, (2, 1))), op("TILE", "x", "y", "Tile", multiples=[2, 1]))
case("transpose", i8(W), i8(W.T), op("TRANSPOSE", "x", "y", "Transpose", perms=[1, 0]))
case(
    "transpose by operand",
    *(i8(W), i8(W.T), op("TRANSPOSE", "x p", "y")),
    p=const("INT32", i32([1, 0])),
)
RESIZE = {"scale": [1, 1, 2, 1], "offset": [0, 0], "border": [0, 0]}
RESIZED = f32(PAIR), f32([4, 6, 8]).reshape(1, 1, 3, 1)
case("resize", *RESIZED, op("RESIZE", "x", "y", "Resize", mode="BILINEAR", **RESIZE))
case(
    "resize by operands",
    *(*RESIZED, op("RESIZE", "x scale offset border", "y", "Resize", mode="BILINEAR")),
    **{name: entries(values) for name, values in RESIZE.items()},
)
case(
    "concat of scalars",
    *(f32(1), f32([1, 2]), op("CONCAT", "x k", "y", "Axis")),
    k=const("FP32", f32(2)),
)
case(
    "rescale by operands",
    *(i32([10]), i8([6]), op("RESCALE", "x m s", "y", "Rescale", output_zp=1)),
    m=const("INT16", i16([8])),
    s=const("INT8", i8([4])),
)
case(
    "double rounding",
    *(i32([5]), i32([1])),
    op(
        "RESCALE",
        "x",
        "y",
        "Rescale",
        **ONE | {"multiplier": [3 << 27], "shift": [32]},
        double_round=1,
    ),
)
case(
    "shape arithmetic",
    *(f32(W), f32(W).reshape(6, 1)),
    op("DIM", "x", "a", "Axis", axis=0),
    op("DIM", "x", "b", "Axis", axis=1),
    op("MUL", "a b", "six", "Mul"),
    op("ADD", "six a", "eight"),
    op("SUB", "eight b", "five"),
    op("INTDIV", "five b", "one"),
    op("CONCAT", "one six", "r", "Axis"),
    op("REVERSE", "r", "s", "Axis"),
    op("RESHAPE", "x s", "y"),
    **dict.fromkeys(("a", "b", "one", "five", "six", "eight"), tensor("SHAPE")),
    **dict.fromkeys("rs", tensor("SHAPE", 2)),
)
case(
    "fft",
    *(f32([[[3, 1]]]), f32([[[6, 2]]])),
    op("RFFT2D", "x", "re im"),
    op("FFT2D", "re im", "y z", "FFT", inverse=True),
    **dict.fromkeys(("re", "im", "z"), tensor("FP32", 1, 1, 2)),
)
NUMBER, FLAG = tensor("INT32"), tensor("BOOL")
DOUBLE = block(op("ADD", "x x", "y"), name="double", x=NUMBER, y=NUMBER)
KEEP = block(op("IDENTITY", "x", "y"), name="keep", x=NUMBER, y=NUMBER)
LOW = block(op("GREATER", "k x", "y"), name="low", x=NUMBER, y=FLAG, k=const("INT32", i32(20)))
case(
    "control flow with main last",
    *(i32(3), i32(48)),
    op("WHILE_LOOP", "x", "t", "WhileLoop", cond_graph="low", body_graph="double"),
    op("GREATER", "t x", "c"),
    op("COND_IF", "c t", "y", "CondIf", then_graph="double", else_graph="keep"),
    before=[DOUBLE, KEEP, LOW],
    t=NUMBER,
    c=FLAG,
)
case(
    "variable",
    *(f32([1]), f32([3]), op("ADD", "x v", "v"), op("IDENTITY", "v", "y")),
    v=const("FP32", f32([2])) | {"variable": True},
)
case(
    "variable as the output",
    *(f32([1]), f32([3]), op("ADD", "x y", "y")),
    interface={"y": const("FP32", f32([2])) | {"variable": True}},
)

TYPES_AND_ZERO_POINTS = [
    ("INT8", -3),
    ("INT16", 0),
    ("INT32", 0),
    ("UINT8", 200),
    ("UINT16", 0),
    ("UINT16", 32768),
]
for source, source_zp in [*TYPES_AND_ZERO_POINTS, ("INT48", 0)]:
    for result, result_zp in TYPES_AND_ZERO_POINTS:
        if "UINT" not in source + result or {source, result} == {"UINT16", "INT32"}:
            continue
        low, high = np.iinfo(TYPES[source]).min, np.iinfo(TYPES[source]).max
        x = np.clip([-(10**5), -300, -1, 0, 5, 127, 128, 255, 32767, 32768, 10**5], low, high)
        scaled = (((x - source_zp) * 5 + 2) >> 2) + result_zp
        y = np.clip(scaled, np.iinfo(TYPES[result]).min, np.iinfo(TYPES[result]).max)
        points = {"input_zp": source_zp, "output_zp": result_zp}
        case(
            f"rescale {source} {source_zp} to {result} {result_zp}",
            *(x.astype(TYPES[source]), y.astype(TYPES[result])),
            op("RESCALE", "x", "y", "Rescale", multiplier=[5], shift=[2], **points),
        )
case(
    "unsigned by flags, with zero points in either reading",
    *(i8([-1, 0]), i8([-1, 0])),
    op(
        *("RESCALE", "x", "y", "Rescale"),
        **ONE | {"input_zp": -56, "output_zp": 200, "input_unsigned": 1, "output_unsigned": 1},
    ),
)
