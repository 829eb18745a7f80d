import math

import pytest

from tosa_tools import UsageError
from tosa_tools.cli.parsing import FORMS, parse_assignments, parse_value


def assignments(flag, form):
    return lambda texts: parse_assignments(flag, texts, FORMS[form], "")


parse_shapes, parse_dims = assignments("--shape", "shape"), assignments("--dim", "size")
parse_constants = assignments("--const", "constant")


def parse_size(flag, text):
    return parse_value(flag, text, FORMS["bytes"], "")


@pytest.mark.parametrize(
    "text", ["1,3,224", "1x3x224", "[1, 3, 224]", "(1, 3, 224,)", " 1 X 3 X 224 ", "1 3 224"]
)
@pytest.mark.parametrize("name", ["x", "input:0", "a=b", "entrée 1"])
def test_shape_forms(name, text):
    assert parse_shapes([f"{name}={text}"]) == {name: (1, 3, 224)}


def test_scalar_shape_and_dims():
    assert parse_shapes(["x=[]"]) == {"x": ()}
    assert parse_dims(["batch=1", "time steps=20", "batch=1"]) == {"batch": 1, "time steps": 20}


@pytest.mark.parametrize("text", ["x", "=1", "x=", "x=1,,2", "x=1,-1", "x=1.5", "x=N,3", "x=[1,2"])
def test_bad_shapes_are_quoted_back(text):
    with pytest.raises(UsageError, match="expected NAME=1,3,224,224") as error:
        parse_shapes([text])
    assert text in str(error.value)


def test_a_name_cannot_have_two_values():
    with pytest.raises(UsageError, match="'x' twice"):
        parse_shapes(["x=1", "x=2"])


@pytest.mark.parametrize(
    ("text", "value"),
    [
        ("16000", 16000),
        ("9007199254740993", 9007199254740993),
        ("-.5", -0.5),
        ("1e-3", 0.001),
        ("-inf", -math.inf),
        ("True", True),
        ("[57]", [57]),
        ("1,2", [1, 2]),
        ("[]", []),
        ("[[1, 2.5], [false, 08]]", [[1, 2.5], [False, 8]]),
    ],
)
def test_constants(text, value):
    assert repr(parse_constants([f"a:b={text}"])["a:b"]) == repr(value)


@pytest.mark.parametrize("text", ["", "yes", "[1", "1 2", "[1 2]", "'1'", "1+2", "f(1)", "[1][0]"])
def test_bad_constants(text):
    with pytest.raises(UsageError, match="--const"):
        parse_constants([f"x={text}"])


def test_sizes():
    sizes = [parse_size("--limit", text) for text in ("100", "2k", "1.5 MiB", "4GB")]
    assert sizes == [100, 2048, 3 << 19, 4 << 30]
    with pytest.raises(UsageError, match="--limit lots"):
        parse_size("--limit", "lots")
