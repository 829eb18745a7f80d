"""Builds small ONNX models, and checks their conversions against onnxruntime and Arm's tools."""

import tempfile
from collections import Counter
from pathlib import Path

import numpy as np
import onnxruntime
import pytest
from onnx import helper, numpy_helper

import tosa_tools
from tests.support.arm import assert_strictly_1_0, run_reference

node = helper.make_node


def random(shape, dtype=np.float32, seed=0):
    """Normal floats, or integers over the whole range of a small type."""
    rng, dtype = np.random.default_rng([seed, *shape]), np.dtype(dtype)
    if dtype.kind == "b":
        return np.asarray(rng.random(shape) < 0.5)
    if dtype.kind in "iu":
        limits = np.iinfo(dtype if dtype.itemsize <= 4 else np.int32)
        return np.asarray(rng.integers(limits.min, limits.max, shape, endpoint=True)).astype(dtype)
    return np.asarray(rng.standard_normal(shape)).astype(dtype)


def describe(name, array):
    code = helper.np_dtype_to_tensor_dtype(array.dtype)
    return helper.make_tensor_value_info(name, code, array.shape)


def make_graph(nodes, inputs=None, outputs=("y",), constants=None):
    """`inputs` maps names to example arrays. Outputs have no declared type or shape."""
    return helper.make_graph(
        nodes,
        "graph",
        [describe(name, array) for name, array in (inputs or {}).items()],
        [helper.make_empty_tensor_value_info(name) for name in outputs],
        [numpy_helper.from_array(np.asarray(x), name) for name, x in (constants or {}).items()],
    )


def make_model(nodes, inputs, outputs=("y",), constants=None, opset=22, functions=()):
    domains = {each.domain for each in nodes} - {""}
    imports = [helper.make_opsetid("", opset), *(helper.make_opsetid(d, 1) for d in domains)]
    graph = make_graph(nodes, inputs, outputs, constants)
    return helper.make_model(graph, opset_imports=imports, ir_version=10, functions=functions)


def single(op_type, inputs, constants=None, *, order=None, outputs=("y",), opset=22, **attributes):
    """A model of one node. Its operands are `order`, or else the inputs and then the constants."""
    operands = [*inputs, *(constants or {})] if order is None else order
    nodes = [node(op_type, operands, outputs, name="tested", **attributes)]
    return make_model(nodes, inputs, [name for name in outputs if name], constants, opset)


def run_onnxruntime(model, inputs):
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.log_severity_level, options.intra_op_num_threads = 4, 1
    session = onnxruntime.InferenceSession(model.SerializeToString(), options)
    names = [about.name for about in model.graph.output]
    return dict(zip(names, session.run(names, inputs), strict=True))


def assert_close(got, expected, rtol=None, atol=None):
    """Compare floats to their type's precision and integers exactly, unless given a tolerance."""
    assert got.shape == expected.shape
    if expected.dtype.kind == "u":
        got = got.view(expected.dtype)
    usual = {"float16": (4e-3, 2e-3), "float32": (1e-4, 1e-5), "float64": (1e-4, 1e-5)}
    usual_rtol, usual_atol = usual.get(expected.dtype.name, (0, 0))
    np.testing.assert_allclose(
        got.astype(float),
        expected.astype(float),
        usual_rtol if rtol is None else rtol,
        usual_atol if atol is None else atol,
    )


def check(model, inputs, expected=None, *, rtol=None, atol=None, **options):
    """Convert. The file must be strict 1.0, and Arm's executor and ours must both compute
    `expected` (a dict, or the one output's array), which by default is onnxruntime's result."""
    names = [about.name for about in model.graph.output]
    if expected is None:
        expected = run_onnxruntime(model, inputs)
    elif not isinstance(expected, dict):
        expected = {names[0]: expected}
    converted = tosa_tools.convert(model, **options)
    inputs = {port.name: inputs[port.name] for port in converted.inputs}
    with tempfile.TemporaryDirectory() as work:
        path = Path(work, "model.tosa")
        converted.save(path)
        assert_strictly_1_0(path)
        for outputs in (run_reference(path, inputs), tosa_tools.run(path, inputs)):
            assert list(outputs) == list(expected)
            for name, wanted in expected.items():
                assert_close(outputs[name], np.asarray(wanted), rtol, atol)
    return converted


def count_operators(converted):
    return Counter(operator.kind for operator in converted.graph.operators())


def refusal(model, **options):
    """Return the error of a conversion that must fail."""
    with pytest.raises(tosa_tools.ConversionError) as caught:
        tosa_tools.convert(model, **options)
    return caught.value
