import numpy as np
import pytest

from tests.serial.tables import model_of
from tests.serial.upgrade.cases import CASES, DOUBLE, FLAG, KEEP, NUMBER, ONE, WINDOW, i8, i32
from tests.serial.upgrade.files import SCHEMA, STAMP, block, const, entries, file_of, op, tensor
from tests.support.arm import assert_strictly_1_0, run_reference
from tosa_tools import InvalidModelError, UnreadableFileError
from tosa_tools.serial.upgrade.linking import with_variable_first
from tosa_tools.spec.operators import OPERATORS
from tosa_tools.support.diagnostics import Code

PAIR, BYTES, SIZE = tensor("FP32", 2), tensor("INT8", 2), tensor("SHAPE")
ABS = block(op("ABS", "x", "y"), x=PAIR, y=PAIR)


def assert_same_bits(found, expected):
    for name, wanted in expected.items():
        assert found[name].shape == wanted.shape
        assert found[name].tobytes() == wanted.tobytes(), (found[name], wanted)


@pytest.mark.parametrize("name", CASES)
def test_an_upgraded_file_means_the_same_to_us_and_to_arm(name, tmp_path):
    data, inputs, outputs = CASES[name]
    model = model_of(data)
    assert_same_bits(model.run(inputs), outputs)
    model.save(path := tmp_path / "new.tosa")
    assert_strictly_1_0(path)
    assert_same_bits(run_reference(path, inputs), outputs)


def test_only_three_operators_lack_one_of_the_same_name():
    lacking = set(SCHEMA.enums["Op"].numbers) - set(OPERATORS) - {"UNKNOWN"}
    assert lacking == {"RESERVED", "FULLY_CONNECTED", "DIM"}


def faulty(*operators, **tensors):
    return block(*operators, **{"x": PAIR, "y": PAIR} | tensors)


def rescaling(source="INT8", result="INT8", **fields):
    operator = op("RESCALE", "x", "y", "Rescale", **ONE | fields)
    return faulty(operator, x=tensor(source, 2), y=tensor(result, 2))


def dense(source, weight, result):
    operator = op("FULLY_CONNECTED", "x w b", "y", "FullyConnected")
    return faulty(
        operator, inputs="x w b", x=source, w=weight, b=tensor(result, 1), y=tensor(result, 1, 1)
    )


def folding(kind, left, right, *table):
    return block(
        op(kind, "a b", "y", *table), inputs="", a=entries(left, 8), b=entries(right, 8), y=SIZE
    )


IMAGE = tensor("FP32", 1, 1, 1, 1)
ERRORS = [
    (faulty(op("RESERVED", "x", "y")), Code.NO_UPGRADE, "RESERVED"),
    (faulty(op(99, "x", "y")), Code.BAD_ENUM, "99, which is no operator of 0.80"),
    (faulty(op("ABS", "z", "y")), Code.UNDEFINED_NAME, "no such tensor"),
    (faulty(op("CLAMP", "x", "y")), Code.ATTRIBUTE_TABLE, "needs ClampAttribute"),
    (faulty(op("MUL", "x x", "y", "Axis")), Code.ATTRIBUTE_TABLE, "table AxisAttribute"),
    (faulty(op("CLAMP", "x", "y", "Clamp")), Code.DATA_LENGTH, "min_fp has 0 bytes"),
    (faulty(op("CLAMP", "x", "y", "Clamp", min_int=300), x=BYTES, y=BYTES), Code.ATTRIBUTE, "300"),
    (faulty(op("CONV2D", "x", "y", "Conv", **WINDOW)), Code.OPERAND_COUNT, "needs 3 and 1"),
    (faulty(op("NEGATE", "x", "y", "Negate", output_zp=1)), Code.ZERO_POINT, "FP32 has none"),
    (faulty(op("CAST", "x", "y"), x=tensor("UINT8", 2)), Code.NO_UPGRADE, "is UINT8"),
    (faulty(op("RESHAPE", "x", "y", "Reshape", new_shape=[1] * 99)), Code.LEVEL, "99 entries"),
    (faulty(op("TABLE", "x", "y", "Table"), x=BYTES, y=BYTES), Code.ATTRIBUTE, "missing"),
    (faulty(op("DIM", "x", "y", "Axis", axis=1), y=SIZE), Code.ATTRIBUTE, "axis is 1"),
    (faulty(op("DIM", "x", "y", "Axis")), Code.DTYPE, "must be SHAPE"),
    (faulty(op("ADD", "x x", "y"), x=SIZE, y=SIZE), Code.NO_UPGRADE, "only at run time"),
    (folding("INTDIV", 1, 0), Code.UNPREDICTABLE, "by zero"),
    (folding("ADD", [1, 2], 1), Code.RANK, "rank 0"),
    (folding("CONCAT", 1, 2, "Axis"), Code.OUTPUT_SHAPE, "give [2]"),
    (folding("CONCAT", [[1]], [2], "Axis"), Code.SHAPE, "must agree"),
    (
        faulty(op("TRANSPOSE", "x p", "y"), inputs="x p", p=tensor("INT32", 1)),
        *(Code.NO_UPGRADE, "perms is known only at run time"),
    ),
    (
        faulty(op("TILE", "x m", "y", "Tile", multiples=[1]), m=entries([2])),
        *(Code.ATTRIBUTE, "the two differ"),
    ),
    (
        faulty(
            op("TRANSPOSE_CONV2D", "x x x", "y", "TransposeConv", output_shape=[1, 2, 2, 1]),
            y=IMAGE,
        ),
        *(Code.OUTPUT_SHAPE, "output_shape is [1, 2, 2, 1]"),
    ),
    (dense(tensor("INT16", 1, 1), tensor("INT8", 1, 1), "INT48"), Code.NO_UPGRADE, "lacks INT48"),
    (dense(tensor("INT8", 1, 1), tensor("INT4", 1, 1), "INT32"), Code.NO_UPGRADE, "lacks INT4"),
    (dense(PAIR, tensor("FP32", 1, 1), "FP32"), Code.RANK, "needs rank 2"),
    (rescaling(input_zp=128), Code.ATTRIBUTE, "128, which does not fit INT8"),
    (rescaling("UINT8", input_zp=256), Code.ATTRIBUTE, "does not fit UINT8"),
    (rescaling("UINT16", "UINT8", input_zp=5), Code.ZERO_POINT, "0 or 32768"),
    (rescaling("UINT16", "INT32"), Code.UNSIGNED, "0.80 does not allow"),
    (rescaling("INT32", input_unsigned=True), Code.NO_UPGRADE, "unsigned INT32"),
    (rescaling("FP32"), Code.DTYPE, "must hold integers"),
    (rescaling(scale32=False), Code.ATTRIBUTE, "does not fit INT16"),
    (rescaling(shift=[63]), Code.UNPREDICTABLE, "from 2 to 62"),
]


@pytest.mark.parametrize(("main", "code", "words"), ERRORS, ids=[row[2] for row in ERRORS])
def test_an_error_is_one_diagnostic_and_nothing_is_written(main, code, words):
    model = model_of(file_of(main))
    (diagnostic,) = model.validate().errors
    assert diagnostic.code is code and words in diagnostic.message
    with pytest.raises(InvalidModelError):
        model.to_bytes()


def test_a_diagnostic_gives_the_place_before_and_after_the_upgrade():
    main = faulty(op("MUL", "x x", "t"), op("RESERVED", "t", "y"), t=PAIR)
    (diagnostic,) = model_of(file_of(main)).validate().errors
    assert (diagnostic.index, diagnostic.source) == (2, "0.80 operator 1, RESERVED")


def test_new_names_avoid_those_of_the_file():
    main = faulty(op("MUL", "x x", "upgrade_1"), op("ABS", "upgrade_1", "y"), upgrade_1=PAIR)
    assert model_of(file_of(main)).run({"x": [2, 3]})["y"].tolist() == [4, 9]


def test_regions_may_be_named_differently_from_their_blocks():
    call = op("COND_IF", "c x", "y", "CondIf", then_graph="a", else_graph="b")
    main = block(call, inputs="c x", c=FLAG, x=NUMBER, y=NUMBER)
    named = {"a": DOUBLE, "main": main, "b": KEEP}
    regions = [{"name": name, "blocks": [b | {"name": "bb0"}]} for name, b in named.items()]
    model = model_of(model_of(file_of(regions=regions)).to_bytes())
    assert [model.run({"c": c, "x": 4})["y"] for c in (True, False)] == [8, 4]


def test_a_constant_that_is_left_to_the_caller_is_an_input():
    main = faulty(op("CONST", "", "x"), op("ABS", "x", "y"))
    assert model_of(file_of(main)).run({"x": [-1, 2]})["y"].tolist() == [1, 2]


def test_a_shape_may_be_the_output():
    main = faulty(op("DIM", "x", "y", "Axis"), y=SIZE)
    assert model_of(file_of(main)).run({"x": [0, 0]})["y"].tolist() == [2]


def test_custom_keeps_its_attributes():
    fields = {"operator_name": "o", "domain_name": "d", "implementation_attrs": b"\0\1"}
    written = model_of(file_of(faulty(op("CUSTOM", "x", "y", "Custom", **fields)))).to_bytes()
    assert model_of(written).graph.main.operators[0].attributes == fields


def test_a_faulty_constant_is_reported_although_nothing_reads_it():
    main = faulty(op("ABS", "x", "y"), k=const("INT32", i32([1, 2, 3])) | {"data": i8([1])})
    assert [e.code for e in model_of(file_of(main)).validate().errors] == [Code.DATA_LENGTH]


@pytest.mark.parametrize("schema", [SCHEMA, with_variable_first(SCHEMA)])
def test_an_empty_stamp_is_read_as_0_80(schema):
    state = const("FP32", np.float32([1, 2])) | {"variable": True}
    main = faulty(op("ADD", "x v", "y"), op("IDENTITY", "y", "v"), v=state)
    model = model_of(file_of(main, stamp={}, schema=schema))
    assert model.graph.version == "0.80 (unstamped)"
    assert [model.run({"x": [1, 1]})["y"].tolist() for _ in range(2)] == [[2, 3], [3, 4]]


@pytest.mark.parametrize(
    ("minor", "words"),
    [(70, "0.70, which is older than 0.80"), (90, "0.90, which is a draft"), (100, "0.100, which")],
)
def test_other_versions_are_named(minor, words):
    with pytest.raises(UnreadableFileError, match=words):
        model_of(file_of(ABS, stamp=STAMP | {"_minor": minor}))
