"""Has Arm's MLIR tools parse our text and make a flatbuffer of it, and runs that."""

from pathlib import Path

import numpy as np
import onnx
import pytest

import tosa_tools
from tests.support import arm
from tests.support.commands import call
from tests.support.generator import KINDS, Generator
from tests.support.models import assert_close, make_model, node, random, run_onnxruntime
from tests.support.onnx_text import SAMPLES
from tosa_tools.ir.builder import Builder, constant
from tosa_tools.ir.finalize import finalize
from tosa_tools.ir.graph import MAIN, Block, Graph, Operator, Value, Variable
from tosa_tools.spec.types import DType


@pytest.fixture(autouse=True)
def _folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture(scope="module")
def generator(tmp_path_factory):
    return Generator(tmp_path_factory.mktemp("arm"), 2)


def arms_tool(*words):
    done = arm.call(*words, cwd=Path.cwd())
    assert done.returncode == 0, done.stderr
    return done.stdout


def round_trip(model):
    model.save("m.mlir")
    arms_tool("tosa-opt", "m.mlir", "-o", "parsed.mlir")
    names = "--retain-graph-input-output-names"
    arms_tool("tosa-translate", "--serialize", names, "parsed.mlir", "-o", "back.tosa")
    return tosa_tools.load("back.tosa")


def model_of(builder, inputs, **outputs):
    block = Block(MAIN, inputs, list(outputs.values()), builder.operators)
    return tosa_tools.Model(finalize(Graph([block], output_names=list(outputs))))


@pytest.mark.parametrize("kind", KINDS)
def test_each_operator_computes_the_same(generator, kind):
    (case,) = generator.sample(kind, 1)
    model = tosa_tools.load(case.path)
    inputs = case.inputs(model.graph.main)
    outputs = round_trip(model).run(inputs)
    for name, wanted in model.run(inputs).items():
        assert outputs[name].tobytes() == wanted.tobytes()


def test_int4_constants():
    """tosa-translate serialises no INT4 data, so this reads what tosa-opt has parsed."""
    data = np.arange(-8, 8).repeat(2).reshape(2, 16)
    model_of(Builder(), [], y=constant(data, DType.INT4)).save("m.mlir")
    assert f"dense<{data.tolist()}> : tensor<2x16xi4>" in arms_tool("tosa-opt", "m.mlir")


@pytest.mark.parametrize("dtype", sorted(set(DType) - {DType.UNKNOWN, DType.SHAPE, DType.INT4}))
def test_constants_keep_their_bits(dtype):
    if dtype.is_float:
        data = np.concatenate([[-0.0, np.inf, -np.inf, 1e-7, np.nan], random((19,))])
    else:
        low, high = (0, 1) if dtype is DType.BOOL else dtype.limits
        data = np.random.default_rng(0).integers(low, high, 24, endpoint=True)
        data[:2] = low, high
    data = data.astype(dtype.numpy)
    wanted = {"scalar": data[1:2].reshape(()), "short": data[:6].reshape(2, 3)}
    wanted["long"] = data.reshape(2, 3, 4).transpose(2, 0, 1)
    model = model_of(Builder(), [], **{name: constant(x, dtype) for name, x in wanted.items()})
    for name, array in round_trip(model).run({}).items():
        assert (array.shape, array.tobytes()) == (wanted[name].shape, wanted[name].tobytes())


@pytest.mark.parametrize("rnn", ["unroll", "loop"])
def test_a_converted_model_gives_onnxs_result_on_arms_model(rnn):
    source = SAMPLES / "keyword_spotter.onnx"
    call("convert", source, "-o", "m.mlir", "--rnn", rnn)
    model = tosa_tools.convert(source, rnn=rnn)
    assert Path("m.mlir").read_text() == model.to_mlir()
    round_trip(model)
    inputs = {port.name: random(port.shape) for port in model.inputs}
    outputs = arm.run_reference("back.tosa", inputs)
    for name, wanted in run_onnxruntime(onnx.load(source), inputs).items():
        assert_close(outputs[name], wanted)


def test_names_stay_text_and_nodes_become_locations():
    name, inputs = 'a"\\\n}é', {'x"\n': random((1, 2, 3, 4))}
    source = make_model([node("Relu", list(inputs), [name], name=name)], inputs, [name])
    back = round_trip(tosa_tools.convert(source, io_layout="nhwc"))
    assert [port.name for port in back.inputs + back.outputs] == [*inputs, name]
    printed = arms_tool("tosa-opt", "m.mlir", "--mlir-print-debuginfo")
    assert r'loc("a\22\\\0A}\C3\A9")' in printed


def test_variables_and_custom_operators():
    builder, x = Builder(), Value(DType.FP32, (2,), "x")
    total = Value(DType.FP32, (2,), variable=Variable("sum so far", np.ones(2, np.float32)))
    y = builder.emit("ADD", builder.emit("IDENTITY", total), x)
    builder.append(Operator("IDENTITY", [y], [total]))
    back = round_trip(model_of(builder, [x], y=y))
    assert [back.run({"x": [1, 2]})["y"].tolist() for _ in range(2)] == [[2, 3], [3, 5]]
    about = {"operator_name": "f", "domain_name": "d", "implementation_attrs": b'\x01"'}
    builder = Builder()
    y = builder.append(Operator("CUSTOM", [x], [Value(DType.FP32, (2,))], about)).output
    (custom,) = round_trip(model_of(builder, [x], y=y)).graph.operators()
    assert custom.attributes == about


@pytest.mark.parametrize("form", [(), ("--mlir-print-op-generic",), ("--emit-bytecode",)])
def test_mlir_as_input_gets_the_command_that_makes_a_flatbuffer(form):
    tosa_tools.convert(SAMPLES / "dilation_u8.onnx").save("m.tosa")
    call("convert", "m.tosa", "-o", "ours.mlir")
    arms_tool("tosa-opt", "ours.mlir", "-o", "theirs.mlir", *form)
    for path in ("ours.mlir", "theirs.mlir"):
        for name, *words in (["run"], ["convert", "--dry-run"], ["diff", "m.tosa"]):
            assert "`tosa-translate --serialize" in call(name, path, *words, status=2).stderr
