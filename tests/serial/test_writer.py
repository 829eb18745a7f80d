import json
import tracemalloc

import numpy as np
import pytest

import tosa_tools
from tests.serial.tables import (
    ABS,
    SCHEMA,
    block,
    branching,
    file_of,
    model_of,
    op,
    tensor,
    varied_file,
)
from tests.support.arm import BIN, assert_strictly_1_0, call, run_reference
from tosa_tools.api.model import Model
from tosa_tools.ir.builder import Builder, constant
from tosa_tools.ir.finalize import finalize
from tosa_tools.ir.graph import Block, Graph, Value
from tosa_tools.ir.provenance import Origin, Record
from tosa_tools.serial.decoding import decode
from tosa_tools.serial.dump import dump
from tosa_tools.spec.types import DType


def constant_model(data, dtype):
    return Model(finalize(Graph([Block("main", [], [constant(data, dtype)])], output_names=["y"])))


def varied_model():
    builder, x = Builder(Origin('a "name", é', "Clip")), Value(DType.FP16, (2, 3), "x")
    y = builder.reshape(builder.transpose(builder.clamp(x, -0.1, np.inf), (1, 0)), (6,))
    record = Record(constants={"k": [np.inf]})
    return Model(
        finalize(Graph([Block("main", [x], [y], builder.operators)], record, output_names=["y"]))
    )


@pytest.mark.parametrize("dtype", [t for t in DType if t not in (DType.UNKNOWN, DType.SHAPE)])
def test_a_strided_constant_of_each_type_reaches_arms_model(dtype, tmp_path):
    data = np.arange(-7, 8).reshape(3, 5).astype(dtype.numpy).T
    constant_model(data, dtype).save(path := tmp_path / "m.tosa")
    assert tosa_tools.load(path).graph.main.operators[0].output.data.tobytes() == data.tobytes()
    assert run_reference(path, {})["y"].tobytes() == data.tobytes()


def test_arms_tools_take_attributes_shapes_and_the_record(tmp_path):
    varied_model().save(path := tmp_path / "m.tosa")
    assert_strictly_1_0(path)
    x = np.arange(-2, 4, dtype=np.float16).reshape(2, 3)
    assert np.array_equal(run_reference(path, {"x": x})["y"], x.clip(-0.1).T.ravel())


def test_flatc_sees_the_promised_form_and_we_read_what_it_writes(tmp_path):
    varied_model().save(tmp_path / "m.tosa")
    flags = "--json", "--strict-json", "--defaults-json"
    call("flatc", *flags, BIN / "tosa.fbs", "--", "m.tosa", cwd=tmp_path)
    seen = json.loads((tmp_path / "m.json").read_text())
    assert seen.keys() == {"version", "regions"}
    assert seen["version"] == {"_major": 1, "_minor": 0, "_patch": 0, "_draft": False}
    (region,) = seen["regions"]
    assert region["name"] == region["blocks"][0]["name"] == "main"
    assert all({"inputs", "attribute"} <= o.keys() for o in region["blocks"][0]["operators"])
    call("flatc", "-b", "-o", "again", BIN / "tosa.fbs", "m.json", cwd=tmp_path)
    assert dump(tosa_tools.load(tmp_path / "again/m.tosa").graph) == dump(varied_model().graph)


def test_bytes_are_the_same_every_time_and_after_loading():
    data = varied_model().to_bytes()
    assert data == varied_model().to_bytes() == model_of(data).to_bytes()
    loaded = model_of(varied_file())
    assert dump(model_of(loaded.to_bytes()).graph) == dump(loaded.graph)


def test_data_is_aligned_to_8_bytes():
    for count in range(1, 10):
        data = constant_model(np.full(count, 0x55), DType.INT8).to_bytes()
        assert data.index(count.to_bytes(4, "little") + b"\x55" * count) % 8 == 4


def test_a_weight_is_copied_once(tmp_path):
    model = constant_model(np.ones((1000, 2000), np.float32).T, DType.FP32)
    constant_model([1], DType.FP32).to_bytes()
    tracemalloc.start()
    model.save(tmp_path / "m.tosa")
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak < 8_500_000


def test_a_result_past_2_gib_is_refused(tmp_path):
    model = constant_model(np.broadcast_to(np.float32(1), (1 << 15, 1 << 14)), DType.FP32)
    with pytest.raises(tosa_tools.ConversionError, match="2 GiB"):
        model.save(tmp_path / "m.tosa")
    assert not list(tmp_path.iterdir())


def test_a_region_and_its_block_get_one_name(tmp_path):
    callee = block(ABS, name="bb0") | {"region": "a"}
    model_of(file_of(branching("a", "bb0"), callee)).save(path := tmp_path / "m.tosa")
    regions = decode(SCHEMA, path.read_bytes())["regions"]
    assert [(r["name"], r["blocks"][0]["name"]) for r in regions] == [("main",) * 2, ("a",) * 2]
    assert run_reference(path, {"c": False, "x": [-1, 2]})["y"].tolist() == [1, 2]


@pytest.mark.parametrize(
    ("steps", "output"),
    [([op("ADD", "x v", "y"), op("IDENTITY", "y", "v")], "y"), ([op("IDENTITY", "x", "v")], "v")],
    ids=["as an operand", "as an output"],
)
def test_a_variable_is_read_only_through_identity(tmp_path, steps, output):
    state = tensor("v", variable=True, data=bytes(8))
    model = model_of(file_of(block(*steps, outputs=output, tensors=[state])))
    model.save(path := tmp_path / "m.tosa")
    assert_strictly_1_0(path)
    assert run_reference(path, {"x": [1, 2]})[output].tolist() == [1, 2]
    saved = tosa_tools.load(path)
    for _ in range(2):
        assert (
            saved.run({"x": [1, 2]})[output].tolist() == model.run({"x": [1, 2]})[output].tolist()
        )


def test_variable_operators_are_written_in_the_form_that_arms_tools_load(tmp_path):
    variables = [tensor(name, variable=True, data=bytes(8)) for name in ("v", "unused")]
    access = op("VARIABLE", "", "v"), op("VARIABLE_WRITE", "x", "v"), op("VARIABLE_READ", "v", "y")
    model_of(file_of(block(*access, tensors=variables))).save(path := tmp_path / "m.tosa")
    main = tosa_tools.load(path).graph.main
    assert [operator.kind for operator in main.operators] == ["IDENTITY"] * 2
    assert [value.name for value in main.values if value.variable] == ["v"]
    assert_strictly_1_0(path)
