"""After every pass, a graph is valid, computes the same results, and has correct labels."""

from hypothesis import given, note
from hypothesis import strategies as st
from onnx import printer

from tests.passes.networks import networks
from tests.support.models import run_onnxruntime
from tosa_tools.api.model import Model
from tosa_tools.devices.registry import target_named
from tosa_tools.executor.program import Program
from tosa_tools.frontend.importer import import_model
from tosa_tools.frontend.node import LoweringOptions
from tosa_tools.frontend.pins import pin_inputs
from tosa_tools.ir.finalize import finalize
from tosa_tools.passes.layout.io import put_channels_last
from tosa_tools.passes.order import FLOAT_PASSES


def assert_same(got, expected, what):
    assert got.shape == expected.shape, what
    expected = expected.astype(float)
    assert abs(got - expected).max() <= 1e-4 * max(1, abs(expected).max()), what


def in_stored_layout(array, port):
    return array.transpose(port.perm) if port.perm else array


def assert_sound(working, inputs, tensors, when):
    graph, record = finalize(working), working.record
    assert Model(graph).validate().errors == [], when
    feeds = {name: in_stored_layout(x, record.inputs[name]) for name, x in inputs.items()}

    def check_labels(value, array):
        for label in value.labels:
            expected = tensors[label.tensor].ravel()
            assert_same(label.read(array), expected, f"label {label.tensor} {when}")

    for value in graph.main.inputs:
        check_labels(value, feeds[value.name])
    for name, got in Program(graph).run(feeds, watch=check_labels).items():
        expected = in_stored_layout(tensors[name], record.outputs[name])
        assert_same(got, expected, f"output {name} {when}")


@given(networks(), st.booleans())
def test_every_pass_keeps_results_and_labels(drawn, channels_last):
    net, outputs = drawn
    model = net.model(*outputs)
    note(printer.to_text(model.graph))
    tensors = run_onnxruntime(net.model(*net.shapes), net.inputs)
    pins = pin_inputs(model.graph, {}, {}, {})
    working = import_model(
        model, None, pins, outputs, LoweringOptions(target_named("generic"), "auto")
    ).graph
    if channels_last:
        put_channels_last(working)
    assert_sound(working, net.inputs, tensors, "before any pass")
    for position, run_pass in enumerate(FLOAT_PASSES):
        run_pass(working.main)
        assert_sound(working, net.inputs, tensors, f"after pass {position}, {run_pass.__name__}")
