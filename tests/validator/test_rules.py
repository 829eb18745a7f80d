"""Tests one invalid file for each rule, and the exact diagnostics that it gets."""

import re
from pathlib import Path

import numpy as np
import pytest

from tests.serial.tables import ABS, FLAG, block, branching, codes, file_of, model_of, op, tensor
from tosa_tools.support.diagnostics import Code

CALLEE = block(ABS, name="a")
VARIABLE = tensor("v", variable=True)
LONGER = VARIABLE | {"shape": (3,)}
ALIAS = LONGER | {"name": "w", "variable_name": "v"}
ONE = np.float32(1).tobytes()


def typed(**fields):
    return block(ABS, tensors=[tensor("x", **fields)])


def constant(**fields):
    return block(op("CONST", "", "y"), tensors=[tensor("y", **fields)])


def with_else(region):
    return [branching("a", "b"), CALLEE, region | {"name": "b"}]


def loop(condition=FLAG, body=CALLEE, outputs="y", results="c"):
    call = op("WHILE_LOOP", "x", outputs, cond_graph="test", body_graph="a")
    test = block(op("CUSTOM", "x", "c"), name="test", outputs=results, tensors=[condition])
    return [block(call), test, body]


def clamp(bound, nan_mode="PROPAGATE", dtype="FP32"):
    operator = op("CLAMP", "x", "y", min_val=bound, max_val=bytes(8), nan_mode=nan_mode)
    return block(operator, tensors=[tensor(name, dtype) for name in "xy"])


def access(kind, inputs, outputs, variable=VARIABLE):
    return block(op(kind, inputs, outputs), outputs="x", tensors=[variable])


CAST = op("CAST", "x", "y", input_unsigned=True)
CASES = {
    "no blocks": ("entry-point", []),
    "first block not main": ("entry-point", [CALLEE, block(ABS)]),
    "1.1 operator": ("newer-than-1.0", [block(op("ARGMIN", "x", "y"))]),
    "1.1 type": ("newer-than-1.0", [typed(dtype="INT64")]),
    "1.1 block scaling": ("newer-than-1.0", [typed(block_shape="BLOCK_SHAPE_32")]),
    "1.1 attribute": ("newer-than-1.0", [block(CAST)]),
    "opcode": ("bad-enum", [block(op(999, "x", "y"))]),
    "opcode zero": ("bad-enum", [block(op("UNKNOWN", "x", "y") | {"attribute": None})]),
    "element type": ("bad-enum", [typed(dtype=99)]),
    "attribute enum": ("bad-enum", [clamp(bytes(4), 7)]),
    "other table": ("attribute-table", [block(ABS | {"attribute_type": "AddAttribute"})]),
    "no table": ("attribute-table", [block(op("REVERSE", "x", "y") | {"attribute": None})]),
    "no data": ("data-length", [constant()]),
    "short data": ("data-length", [constant(data=bytes(7))]),
    "long data": ("data-length", [constant(data=bytes(16))]),
    "int48 as 8 bytes": ("data-length", [constant(dtype="INT48", data=np.int64([-1, -1]))]),
    "short bound": ("data-length", [clamp(b"\0")]),
    "fp32 bound on fp16": ("data-length", [clamp(ONE, dtype="FP16")]),
    "short initial data": ("data-length", [block(ABS, tensors=[VARIABLE | {"data": b"\0"}])]),
    "undefined operand": ("undefined-name", [block(op("ABS", "?", "y"))]),
    "undefined output": ("undefined-name", [block(ABS, outputs="?")]),
    "declared twice": ("duplicate-name", [block(ABS, tensors=[tensor("x"), tensor("x")])]),
    "input twice": ("duplicate-name", [block(ABS, inputs="x x")]),
    "region twice": ("duplicate-name", [branching(), CALLEE, CALLEE]),
    "orphan": ("orphan", [block(ABS, tensors=[tensor("z")])]),
    "order": ("operator-order", [block(op("ABS", "t", "y"), op("ABS", "x", "t"))]),
    "cycle": ("operator-order", [block(op("ABS", "y", "y"))]),
    "data without CONST": ("never-written", [block(ABS, inputs="")]),
    "output not written": ("never-written", [block()]),
    "two writers": ("written-twice", [block(ABS, ABS)]),
    "input written": ("written-twice", [block(ABS, inputs="x y")]),
    "empty": ("dimension", [typed(shape=(0,))]),
    "dynamic": ("dimension", [constant(shape=(-1,))]),
    "unranked": ("dimension", [typed(is_unranked=True)]),
    "rank beyond any level": ("level", [typed(shape=(1,) * 100)]),
    "endless shape": ("level", [block(ABS, shapes=[{"name": "x", "rank": 2**31}])]),
    "shape among tensors": ("dtype", [block(outputs="x", tensors=[tensor("x", "SHAPE")])]),
    "no region": ("missing-region", [branching("a", "b"), CALLEE]),
    "branch inputs": ("region-signature", with_else(block(ABS, inputs="x z"))),
    "branch outputs": ("region-signature", with_else(constant(shape=(1,), data=ONE))),
    "loop outputs": ("region-signature", loop(outputs="y z")),
    "body outputs": ("region-signature", loop(body=block(ABS, name="a", outputs="y y"))),
    "condition type": ("region-signature", loop(tensor("c", shape=()))),
    "condition size": ("region-signature", loop(tensor("c", "BOOL"))),
    "two conditions": ("region-signature", loop(results="c c")),
    "recursion": ("recursive-region", loop(body=loop()[0] | {"name": "a"})),
    "variable type": ("dtype", [block(ABS, tensors=[VARIABLE | {"type": "INT32"}])]),
    "variable as input": ("variable", [block(ABS, inputs="x v", tensors=[VARIABLE])]),
    "variable written by ABS": ("variable", [access("ABS", "x", "v")]),
    "read of no variable": ("variable", [access("VARIABLE_READ", "x", "y")]),
    "write of another shape": ("variable", [access("VARIABLE_WRITE", "x", "v", LONGER)]),
    "write of nothing": ("operand-count", [access("VARIABLE_WRITE", "", "v")]),
    "variable of two shapes": ("variable", [block(ABS, tensors=[VARIABLE, ALIAS])]),
}  # fmt: skip

VALID = {
    "branch": [branching(), CALLEE],
    "loop": loop(),
    "output that is an input": [block(outputs="x")],
    "no table where none is needed": [block(ABS | {"attribute_type": None, "attribute": None})],
    "bound padded to 8 bytes": [clamp(np.float32([-1, 0]))],
    "variable as Arm's serializer writes it": [
        block(
            op("IDENTITY", "v", "y") | {"attribute_type": "VariableReadAttribute"},
            op("IDENTITY", "x", "v") | {"attribute_type": "VariableWriteAttribute"},
            op("IDENTITY", "y", "v"),
            tensors=[VARIABLE, tensor("unused", variable=True)],
        )
    ],
}


@pytest.mark.parametrize("name", CASES)
def test_an_error_gets_one_diagnostic(name):
    code, blocks = CASES[name]
    assert codes(*blocks) == [code]


@pytest.mark.parametrize("name", VALID)
def test_valid(name):
    assert codes(*VALID[name]) == []


def test_a_later_stamp():
    (error,) = model_of(file_of(block(ABS), version=(1, 1, 0, False))).validate().errors
    assert str(error) == "[version] file: is stamped 1.1.0, not 1.0"


def test_errors_that_only_a_graph_in_memory_can_have():
    model = model_of(
        file_of(block(op("CONST", "", "x"), ABS, inputs="", tensors=[tensor("x", data=bytes(8))]))
    )
    main = model.graph.main
    main.values[0].data, main.operators[1].kind = None, "QUANTIZE"
    del main.values[1]
    assert [e.code for e in model.validate().errors] == [
        "undefined-name",
        "data-length",
        "bad-enum",
    ]


def test_every_error_is_reported_in_file_order_with_its_place_and_source():
    note = '{"tosa_tools":1,"node":"count","op_type":"Clz"}'
    operators = op("CLZ", "x", "t", note), op("ARGMIN", "t", "y", "a.py:3")
    errors = model_of(file_of(block(*operators, tensors=[tensor("z")]))).validate().errors
    assert [(e.code, e.operator, e.index, e.tensor, e.source) for e in errors] == [
        ("orphan", None, None, "z", None),
        ("dtype", "CLZ", 0, "x", "Clz node 'count'"),
        ("newer-than-1.0", "ARGMIN", 1, None, "a.py:3"),
    ]


def test_the_manual_lists_every_code():
    manual = (Path(__file__).parents[2] / "docs/reference/codes.md").read_text()
    section = manual.split("## In a TOSA file")[1].split("\n## ")[0]
    assert re.findall(r"^\| `([^`]+)`", section, re.MULTILINE) == list(Code)
