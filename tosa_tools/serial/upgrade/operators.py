"""Holds the upgrade rule of each 0.80 operator. Most turn attributes into constant operands."""

from collections.abc import Callable
from math import prod

from tosa_tools.ir.builder import constant, zero
from tosa_tools.serial.upgrade import products, shapes
from tosa_tools.serial.upgrade.rescale import rescale
from tosa_tools.serial.upgrade.rewrite import Upgrade, UpgradeError, as_signed, checked_constant
from tosa_tools.spec.operators import OPERATORS
from tosa_tools.spec.profiles import LEVEL_NONE
from tosa_tools.spec.types import DType
from tosa_tools.support.diagnostics import Code

_USERS_OF_TABLES = {
    "Pool": "AVG_POOL2D MAX_POOL2D",
    "Conv": "CONV2D CONV3D DEPTHWISE_CONV2D",
    "Axis": "ARGMAX CONCAT DIM REVERSE "
    "REDUCE_ALL REDUCE_ANY REDUCE_MAX REDUCE_MIN REDUCE_PRODUCT REDUCE_SUM",
    "TransposeConv": "TRANSPOSE_CONV2D",
    "FullyConnected": "FULLY_CONNECTED",
    "ArithmeticRightShift": "ARITHMETIC_RIGHT_SHIFT",
    "CondIf": "COND_IF",
    "WhileLoop": "WHILE_LOOP",
    "FFT": "FFT2D",
    "RFFT": "RFFT2D",
    **{name: name.upper() for name in ("Pad", "Reshape", "Slice", "Tile", "Resize", "Transpose")},
    **{name: name.upper() for name in ("Clamp", "Rescale", "Mul", "Table", "MatMul", "Negate")},
    "Custom": "CUSTOM",
}
_TABLES = {
    kind: f"{name}Attribute" for name, kinds in _USERS_OF_TABLES.items() for kind in kinds.split()
}
# With this many inputs an operator needs no table.
_SELF_SUFFICIENT = {
    **dict.fromkeys(("MUL", "PAD", "RESHAPE", "TABLE", "TILE", "TRANSPOSE"), 2),
    "RFFT2D": 1,
    "SLICE": 3,
}
# Unsigned tensors become signed ones with the same bits. That is right only for operators that
# do not interpret the values, and for RESCALE, which has flags for it.
_TAKE_UNSIGNED = {
    *("CONST", "IDENTITY", "RESCALE", "DIM", "COND_IF", "WHILE_LOOP", "SELECT", "GATHER"),
    *("SCATTER", "CONCAT", "PAD", "RESHAPE", "REVERSE", "SLICE", "TILE", "TRANSPOSE"),
}


def upgrade_operator(op: Upgrade) -> None:
    _check_kind(op)
    _check_table(op)
    for value in op.inputs + op.outputs:
        if value in op.source.unsigned and op.kind not in _TAKE_UNSIGNED:
            message = f"is U{value.dtype}, and {op.kind} has no 1.0 form for unsigned data"
            raise UpgradeError(Code.NO_UPGRADE, message, value)
    gives_shape = len(op.outputs) == 1 and op.output.dtype is DType.SHAPE
    if gives_shape and op.kind not in ("COND_IF", "WHILE_LOOP", "CUSTOM"):
        shapes.fold(op)
    else:
        _RULES.get(op.kind, _unchanged)(op)


def _check_kind(op: Upgrade) -> None:
    if op.kind == "RESERVED":
        raise UpgradeError(Code.NO_UPGRADE, "RESERVED has no meaning in 0.80, and no 1.0 form")
    if op.kind not in OPERATORS and op.kind not in _RULES:
        raise UpgradeError(Code.BAD_ENUM, f"the opcode is {op.kind}, which is no operator of 0.80")


def _check_table(op: Upgrade) -> None:
    wanted, found = _TABLES.get(op.kind), op.table_name
    if wanted is None:
        op.table = {}
    elif found != wanted:
        optional = op.kind in _SELF_SUFFICIENT and len(op.inputs) >= _SELF_SUFFICIENT[op.kind]
        if found != "NONE" or not optional:
            what = "no attribute table" if found == "NONE" else f"attribute table {found}"
            raise UpgradeError(Code.ATTRIBUTE_TABLE, f"has {what}, but needs {wanted}")


def _unchanged(op: Upgrade) -> None:
    op.finish(*op.inputs)


def _dim(op: Upgrade) -> None:
    op.expect(1)
    raise UpgradeError(Code.DTYPE, f"output is {op.output.dtype}, but must be SHAPE", op.output)


def _average_pool(op: Upgrade) -> None:
    op.expect(1)
    points = op.zero_point("input_zp", op.inputs[0]), op.zero_point("output_zp", op.output)
    stored = op.table["acc_type"]
    op.finish(*op.inputs, *points, acc_type=DType.__members__.get(stored, stored))


def _matmul(op: Upgrade) -> None:
    op.expect(2)
    left, right = op.inputs
    op.finish(left, right, op.zero_point("a_zp", left), op.zero_point("b_zp", right))


def _negate(op: Upgrade) -> None:
    op.expect(1)
    (source,) = op.inputs
    op.finish(source, op.zero_point("input1_zp", source), op.zero_point("output_zp", op.output))


def _clamp(op: Upgrade) -> None:
    op.expect(1)
    dtype = op.inputs[0].dtype
    if dtype.is_float:
        low, high = (op.float_attribute(name, dtype) for name in ("min_fp", "max_fp"))
    else:  # A bound beyond the type's range has no effect.
        bounds = (
            max(op.table["min_int"], dtype.limits[0]),
            min(op.table["max_int"], dtype.limits[1]),
        )
        checked_constant("a bound", bounds, dtype)
        low, high = map(dtype.numpy.type, bounds)
    op.finish(*op.inputs, min_val=low, max_val=high)


def _multiply(op: Upgrade) -> None:
    op.expect(2, 3)
    given = op.table or len(op.inputs) == 3
    op.finish(*op.inputs[:2], op.setting("shift", 2, DType.INT8) if given else zero(DType.INT8))


def _table(op: Upgrade) -> None:
    op.expect(1, 2)
    dtype = DType.INT8 if op.inputs[0].dtype is DType.INT8 else DType.INT16
    op.finish(op.inputs[0], op.setting("entries", 1, dtype))


def _concatenate(op: Upgrade) -> None:
    op.finish(*(op.reshape(value, value.shape or (1,)) for value in op.inputs))


def _pad(op: Upgrade) -> None:
    op.expect(1, 2, 3)
    source = op.inputs[0]
    if len(op.inputs) == 3:
        fill = op.reshape(op.inputs[2], op.inputs[2].shape or (1,))
    elif source.dtype.is_float:
        given = op.table.get("pad_const_fp")
        number = op.float_attribute("pad_const_fp", source.dtype) if given else 0
        fill = constant([number], source.dtype)
    else:
        number = op.table.get("pad_const_int", 0)
        if source in op.source.unsigned:
            number = as_signed("pad_const", number, source.dtype)
        fill = checked_constant("pad_const", [number], source.dtype)
    op.finish(source, op.setting("padding", 1, DType.SHAPE), fill)


def _reshape(op: Upgrade) -> None:
    op.expect(1, 2)
    source, shape = op.inputs[0], op.setting("new_shape", 1, DType.SHAPE)
    entries = [] if shape.data is None else shape.data.tolist()
    if len(entries) > LEVEL_NONE.rank:
        message = f"new_shape has {len(entries)} entries, but no level allows that rank"
        raise UpgradeError(Code.LEVEL, message)
    if entries.count(-1) == 1 and (rest := -prod(entries)) > 0 and source.size % rest == 0:
        filled = [source.size // rest if entry == -1 else entry for entry in entries]
        shape = checked_constant("new_shape", filled, DType.SHAPE)
    op.finish(source, shape)


def _with_shapes(*names: str) -> Callable[[Upgrade], None]:
    def rule(op: Upgrade) -> None:
        op.expect(1, 1 + len(names))
        settings = (op.setting(name, place, DType.SHAPE) for place, name in enumerate(names, 1))
        op.finish(op.inputs[0], *settings)

    return rule


def _transpose(op: Upgrade) -> None:
    op.expect(1, 2)
    op.finish(op.inputs[0], perms=op.integers("perms", 1))


def _custom(op: Upgrade) -> None:
    op.finish(*op.inputs, implementation_attrs=bytes(op.table["implementation_attrs"]))


_RULES: dict[str, Callable[[Upgrade], None]] = {
    **dict.fromkeys(("CONV2D", "CONV3D", "DEPTHWISE_CONV2D"), products.convolution),
    "TRANSPOSE_CONV2D": products.transposed_convolution,
    "FULLY_CONNECTED": products.fully_connected,
    "AVG_POOL2D": _average_pool,
    "MATMUL": _matmul,
    "CLAMP": _clamp,
    "MUL": _multiply,
    "TABLE": _table,
    "NEGATE": _negate,
    "CONCAT": _concatenate,
    "PAD": _pad,
    "DIM": _dim,
    "RESHAPE": _reshape,
    "SLICE": _with_shapes("start", "size"),
    "TILE": _with_shapes("multiples"),
    "TRANSPOSE": _transpose,
    "RESIZE": _with_shapes("scale", "offset", "border"),
    "RESCALE": rescale,
    "CUSTOM": _custom,
}
