"""Checks the ONNX reference runner against plain loops that follow the specification."""

import itertools
import math

import ml_dtypes
import numpy as np
import onnx
import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st
from onnx import helper

import tosa_tools
from tests.support.onnx_text import parse
from tosa_tools import NoReferenceError
from tosa_tools.reference.ort.runner import OnnxRunner

WIDE_POOL = "MaxPool <kernel_shape = [1], pads = [1, 0]>"
ROW, LOWEST = np.float32([[[1, 2]]]), float(np.finfo(np.float32).min)


def run(model, folder=None, **inputs):
    names = [output.name for output in model.graph.output]
    return list(OnnxRunner(model, folder, names).run(inputs).values())


def run_node(op_type, *inputs, outputs=1, opset=19, **attributes):
    feeds = {f"x{i}": np.asarray(x) for i, x in enumerate(inputs) if x is not None}
    reads = ["" if x is None else f"x{i}" for i, x in enumerate(inputs)]
    names = [f"y{i}" for i in range(outputs)]
    node = helper.make_node(op_type, reads, names, **attributes)
    graph = helper.make_graph([node], "g", [], [onnx.ValueInfoProto(name=n) for n in names])
    return run(helper.make_model(graph, opset_imports=[helper.make_opsetid("", opset)]), **feeds)


def noise(*shape, dtype=np.float32):
    return np.random.default_rng(sum(shape)).standard_normal(shape).astype(dtype)


def window_taps(size, kernel, stride, dilation, before, after, mode, ceil):
    """The positions under each window, and the range that counts as padded input."""
    span = (kernel - 1) * dilation + 1
    if mode != "NOTSET":
        total = (
            0 if mode == "VALID" else max(0, (math.ceil(size / stride) - 1) * stride + span - size)
        )
        before = total - total // 2 if mode == "SAME_LOWER" else total // 2
        after, ceil = total - before, 0
    assume(size + before + after >= span)
    count = (math.ceil if ceil else math.floor)((size + before + after - span) / stride) + 1
    if ceil and (count - 1) * stride >= size + before:
        count -= 1
    starts = [index * stride - before for index in range(count)]
    return [range(start, start + span, dilation) for start in starts], range(-before, size + after)


@settings(max_examples=settings().max_examples * 8)
@given(
    op_type=st.sampled_from(["MaxPool", "AveragePool", "LpPool"]),
    axes=st.lists(
        st.tuples(*(st.integers(*r) for r in [(1, 6), (1, 3), (1, 4), (1, 2), (0, 3), (0, 3)])),
        min_size=1,
        max_size=3,
    ),
    mode=st.sampled_from(["NOTSET", "NOTSET", "VALID", "SAME_UPPER", "SAME_LOWER"]),
    ceil=st.integers(0, 1),
    option=st.integers(0, 1),
    dtype=st.sampled_from([np.float32, np.float16, np.float64, np.int8, np.uint8]),
    wants_indices=st.booleans(),
)
def test_pools(op_type, axes, mode, ceil, option, dtype, wants_indices):
    is_max, is_integer = op_type == "MaxPool", np.issubdtype(dtype, np.integer)
    dtype = np.float32 if is_integer and not is_max else dtype
    sizes, kernel, strides, dilations, befores, afters = zip(*axes, strict=True)
    windows, padded = zip(*(window_taps(*axis, mode, ceil) for axis in axes), strict=True)
    x = (noise(1, 2, *sizes) * 3).astype(np.int8).astype(dtype)
    lowest = (np.iinfo if np.issubdtype(dtype, np.integer) else np.finfo)(dtype).min
    lowest = max(float(lowest), LOWEST)
    values, indices = [], []
    for channel, *window in itertools.product(range(2), *windows):
        taps = list(itertools.product(*window))
        real = [tap for tap in taps if all(0 <= i < n for i, n in zip(tap, sizes, strict=True))]
        found = [float(x[0, channel][tap]) for tap in real]
        if is_max:
            values.append(max(found, default=lowest))
            best = real[found.index(max(found))] if real else None
            flat = best and np.ravel_multi_index(best, sizes, order="CF"[option])
            indices.append(flat + channel * math.prod(sizes) if real else -1)
        elif op_type == "LpPool":
            values.append(sum(abs(value) ** (option + 1) for value in found) ** (1 / (option + 1)))
        else:
            counted = [t for t in taps if all(i in r for i, r in zip(t, padded, strict=True))]
            values.append(sum(found) / max(1, len(counted if option else real)))
    attributes = {"auto_pad": mode} if mode != "NOTSET" else {"pads": befores + afters}
    attributes |= {"kernel_shape": kernel, "strides": strides, "dilations": dilations}
    attributes |= {
        "MaxPool": {"storage_order": option},
        "LpPool": {"p": option + 1},
        "AveragePool": {"count_include_pad": option},
    }[op_type]
    outputs = 1 + (is_max and wants_indices)
    got = run_node(op_type, x, outputs=outputs, ceil_mode=ceil, **attributes)
    assert (got[0].shape, got[0].dtype) == ((1, 2, *map(len, windows)), dtype)
    np.testing.assert_allclose(got[0].ravel().astype(float), values, rtol=1e-3, atol=1e-6)
    if outputs == 2:
        assert got[1].ravel().tolist() == indices


@pytest.mark.parametrize("mode", ["SAME_UPPER", "SAME_LOWER"])
@pytest.mark.parametrize(("stride", "dilation"), [(2, 3), (1, 2), (6, 1)])
def test_same_convolution(mode, stride, dilation):
    x, w = noise(1, 1, 12), noise(1, 1, 2)
    total = max(0, 11 // stride * stride + dilation + 1 - 12)
    before = total - total // 2 if mode == "SAME_LOWER" else total // 2
    padded = np.pad(x[0, 0], (before, total - before))
    wanted = (padded[:-dilation] * w[0, 0, 0] + padded[dilation:] * w[0, 0, 1])[::stride]
    (got,) = run_node("Conv", x, w, auto_pad=mode, strides=[stride], dilations=[dilation])
    np.testing.assert_allclose(got[0, 0], wanted, rtol=1e-5)


@pytest.mark.parametrize("dtype", [np.int16, np.uint16, np.float16, ml_dtypes.bfloat16, np.int64])
@pytest.mark.parametrize(
    ("mode", "pads", "wanted"),
    [
        ("constant", [1, -1], [0, 1, 2]),
        ("edge", [-1, 2], [2, 3, 3, 3]),
        ("reflect", [2, 0], [3, 2, 1, 2, 3]),
        ("reflect", [0, 5], [1, 2, 3, 2, 1, 2, 3, 2]),
        ("reflect", [-1, 3], [2, 3, 2, 3, 2]),
        ("wrap", [4, -1], [1, 2, 1, 2, 1, 2]),
    ],
)
def test_pad(mode, pads, wanted, dtype):
    (got,) = run_node("Pad", np.array([[1, 2, 3]], dtype), pads, None, [-1], mode=mode)
    np.testing.assert_array_equal(got, np.array([wanted], dtype), strict=True)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize(("op_type", "gates"), [("RNN", 1), ("GRU", 3), ("LSTM", 4)])
def test_batch_first_recurrent_layers(op_type, gates, dtype):
    x, h = noise(5, 3, 4), noise(2, 3, 6)
    weights = [noise(2, 6 * gates, 4) / 3, noise(2, 6 * gates, 6) / 3]
    settings = {"outputs": 2, "hidden_size": 6, "direction": "bidirectional"}
    y, last = run_node(op_type, x, *weights, None, None, h, **settings)
    x, h, *weights = (a.astype(dtype) for a in (x.swapaxes(0, 1), h.swapaxes(0, 1), *weights))
    got = run_node(op_type, x, *weights, None, None, h, layout=1, **settings)
    np.testing.assert_array_equal(got[0], y.transpose(2, 0, 1, 3).astype(dtype), strict=True)
    np.testing.assert_array_equal(got[1], last.swapaxes(0, 1).astype(dtype), strict=True)


@pytest.mark.parametrize(
    ("name", "alphas", "wanted"),
    [
        ("ThresholdedRelu", None, [0, 0, 2]),
        ("Affine", None, [-1, 0.5, 2]),
        ("LeakyRelu", None, [-0.01, 0.5, 2]),
        ("LeakyRelu", [0.5], [-0.5, 0.5, 2]),
    ],
)
def test_activation_parameters(name, alphas, wanted):
    x, ones = np.float32([-1, 0.5, 2]).reshape(1, 3, 1), np.ones((2, 1, 1), np.float32)
    settings = {"hidden_size": 1, "direction": "bidirectional", "activation_alpha": alphas}
    (y,) = run_node("RNN", x, ones, ones, activations=["Tanh", name], **settings)
    np.testing.assert_allclose(y[0, 1].ravel(), wanted, rtol=1e-6)


def test_rewrites_reach_into_branches_and_skip_the_other():
    model = parse(f"""g (float[1,1,2] x, bool c) => (float[1,1,9] y) {{
        y = If (c) <then_branch = t () => (float[1,1,9] a) {{ a = {WIDE_POOL} (x) }},
                    else_branch = e () => (float[1,1,9] b) {{ b = local.Unknown (x) }}> }}""")
    assert run(model, x=ROW, c=np.array(True))[0].tolist() == [[[LOWEST, 1, 2]]]
    with pytest.raises(NoReferenceError, match="If node 'y': Unknown node 'b'"):
        run(model, x=ROW, c=np.array(False))


def test_rewrites_reach_into_functions():
    model = parse("""g (float[1,1,2] x) => (float y) { y = local.Pool <margin = [1, 0]> (x) }
        <domain: "local", opset_import: ["" : 19]>
        Pool <margin, size: ints = [1]> (a) => (b) {
            b = MaxPool <kernel_shape: ints = @size, pads: ints = @margin> (a) }""")
    assert run(model, x=ROW)[0].tolist() == [[[LOWEST, 1, 2]]]


def test_rewrites_reach_into_loops_and_scans():
    model = parse(f"""g (float[1,1,2] x, int64 n) => (float y, int64 steps, float z) {{
        y, steps = Loop (n, "", x) <
            body = b (int64 i, bool go, float[] v) => (bool on, float[] w, int64 j) {{
                on = Identity (go)  w = {WIDE_POOL} (v)  j = Identity (i) }}>
        z = Scan (x) <num_scan_inputs = 1, scan_input_axes = [2], scan_input_directions = [1],
            scan_output_axes = [1],
            body = s (float[1,1] e) => (float[1,1] f) {{ f = Neg (e) }}> }}""")
    y, steps, z = run(model, x=ROW, n=np.array(2))
    assert y.tolist() == [[[LOWEST, LOWEST, 1, 2]]]
    assert (steps.tolist(), z.tolist()) == ([0, 1], [[[-2], [-1]]])


@pytest.mark.parametrize(("opset", "ir_version"), [(6, 3), (7, 3), (19, 99)])
def test_old_and_new_versions(opset, ir_version):
    text = "g (float[1,1,2] x) => (float[1,1,2] y) { y = Add (x, w) }"
    assert run(parse(text, opset, ir_version, w=ROW), x=ROW)[0].tolist() == [[[2, 4]]]


@pytest.mark.parametrize("node", ["Identity", WIDE_POOL])
def test_external_data(tmp_path, node):
    model = parse(f"g () => (float[1,1,2] y) {{ y = {node} (w) }}", w=ROW)
    onnx.save(model, tmp_path / "m.onnx", save_as_external_data=True, size_threshold=0)
    model = onnx.load(tmp_path / "m.onnx", load_external_data=False)
    assert run(model, tmp_path)[0].ravel()[-2:].tolist() == [1, 2]


def test_what_has_no_defined_result_is_refused():
    ones = np.ones((1, 1, 1), np.float32)
    with pytest.raises(NoReferenceError, match="ScaledTanh no default"):
        run_node("RNN", ones, ones, ones, hidden_size=1, activations=["ScaledTanh"])
    with pytest.raises(NoReferenceError, match=r"Gather node 'y0'.*out of data bounds"):
        run_node("Gather", ones, [5])


def test_only_the_result_of_an_integer_log_sum_exp_is_truncated():
    model = parse("g (int32[7] x) => (int32[1] y) { y = ReduceLogSumExp (x) }")
    x = np.int32([11, *[10] * 6])  # The logarithm is 12.17.
    assert run(model, x=x)[0].tolist() == [12]
    assert tosa_tools.diff(model, tosa_tools.convert(model), inputs={"x": x}).ok


@pytest.mark.parametrize("pool", ["GlobalMaxPool", "MaxPool <kernel_shape = [2]>"])
def test_a_window_of_minus_infinity(pool):
    model = parse(f"g (float[1,2,2] x) => (float[1,2,1] y) {{ l = Log (x)  y = {pool} (l) }}")
    assert run(model, x=np.float32([[[0, 0], [0, 1]]]))[0].tolist() == [[[-np.inf], [0]]]


@pytest.mark.parametrize(
    ("op_type", "gates", "activations"),
    [("RNN", 1, ["Softplus"]), ("LSTM", 4, ["Sigmoid", "Softplus", "Tanh"])],
)
def test_softplus_is_no_reference_where_it_overflows(op_type, gates, activations):
    x, ones = np.ones((1, 1, 1), np.float32), np.ones((1, gates, 1), np.float32)
    settings = {"hidden_size": 1, "activations": activations}
    assert np.isfinite(run_node(op_type, x, ones, ones, **settings)).all()
    with pytest.raises(NoReferenceError, match="Softplus overflows"):
        run_node(op_type, 100 * x, ones, ones, **settings)


def test_valid_nodes_that_onnxruntime_refuses():
    assert run_node("GlobalLpPool", ROW + 2, opset=22)[0].tolist() == [[[5]]]
    assert run_node("Pad", np.float32(3), np.zeros(0, np.int64))[0].tolist() == 3
    operands = noise(2, 1, 4), noise(1, 9, 4), noise(1, 9, 3)
    np.testing.assert_array_equal(
        run_node("GRU", *operands), run_node("GRU", *operands, hidden_size=3)
    )
