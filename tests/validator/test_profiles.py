"""Profiles, extensions and levels."""

import pytest

from tests.serial.tables import ABS, FLAG, block, codes, file_of, model_of, op, tensor, varied_file
from tosa_tools import UsageError


def applied(kind, dtype="FP32", shape=(2,), inputs="x"):
    return block(op(kind, inputs, "y"), tensors=[tensor(name, dtype, shape) for name in "xy"])


def requires(*blocks, **device):
    return str(model_of(file_of(*blocks)).validate(**device).requires)


def nested(depth):
    names = ["main", *(f"r{level}" for level in range(depth))]
    interface = {"inputs": "c", "tensors": [FLAG, tensor("y", "BOOL", ())]}
    calls = [op("COND_IF", "c c", "y", then_graph=n, else_graph=n) for n in names[1:]]
    operators = [*calls, op("IDENTITY", "c", "y")]
    return [block(o, name=name, **interface) for o, name in zip(operators, names, strict=True)]


def test_a_valid_file_says_what_it_needs():
    assert model_of(varied_file()).validate().requires.to_json() == {
        "profiles": ["PRO-FP"],
        "extensions": ["EXT-VARIABLE", "EXT-CONTROLFLOW"],
        "level": "8k",
    }
    assert requires(applied("ABS", "BF16")) == "PRO-FP, EXT-BF16, level 8k"


def test_where_either_profile_will_do_the_devices_is_named():
    add = applied("ADD", "INT32", inputs="x x")
    assert requires(add) == "PRO-INT, level 8k"
    assert requires(add, profiles=["fp"]) == "PRO-FP, level 8k"


@pytest.mark.parametrize(
    ("device", "missing"),
    [
        ({"profiles": ["pro_fp"], "extensions": ["bf16"]}, None),
        ({"profiles": "PRO-INT, PRO-FP", "extensions": "int16,EXT_BF16"}, None),
        ({"target": "generic", "profiles": ["fp"]}, None),
        ({"profiles": ["PRO-FP"]}, "EXT-BF16"),
        ({"extensions": ["none"]}, "EXT-BF16"),
        ({"profiles": ["int"], "extensions": ["bf16"]}, "PRO-FP"),
    ],
)
def test_a_device_limits_the_types(device, missing):
    errors = model_of(file_of(applied("ABS", "BF16"))).validate(**device).errors
    found = [(error.code, error.message.split(";")[0]) for error in errors]
    assert found == ([("profile", f"needs {missing}")] if missing else [])


@pytest.mark.parametrize(
    "device", [{"profiles": ["flo"]}, {"extensions": ["int61"]}, {"level": "4k"}, {"target": "x"}]
)
def test_an_unknown_name_is_a_usage_error(device):
    with pytest.raises(UsageError, match="there is no"):
        codes(block(ABS), **device)


def test_a_run_time_operand_needs_the_dynamic_extension():
    shift = tensor("shift", "INT8", (1,))
    multiply = block(op("MUL", "x x shift", "y"), inputs="x shift", tensors=[shift])
    assert requires(multiply) == "PRO-FP, EXT-DYNAMIC, level 8k" and codes(multiply) == []
    assert codes(multiply, profiles=["fp"]) == ["not-constant"]


def custom(count):
    return block(op("CUSTOM", "x", " ".join(["y", *(f"t{i}" for i in range(count - 1))])))


@pytest.mark.parametrize(
    ("make", "most"),
    [
        (lambda rank: [applied("ABS", shape=(1,) * rank)], 6),
        (lambda count: [applied("ABS", shape=(count,))], 2**29 - 1),
        (lambda count: [custom(count)], 64),
        (nested, 6),
    ],
    ids=["rank", "size", "outputs", "nesting"],
)
def test_level_8k_ends_exactly_at_its_limit(make, most):
    assert codes(*make(most)) == []
    assert set(codes(*make(most + 1))) == {"level"}
    assert codes(*make(most + 1), level="NONE") == []
    assert requires(*make(most + 1), level="none").endswith("level none")


def test_nesting_deeper_than_pythons_stack():
    assert codes(*nested(1500), level="none") == ["level"]
