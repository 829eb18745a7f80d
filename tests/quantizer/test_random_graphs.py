"""Random graphs, quantised by us and by onnxruntime.

How much a graph magnifies rounding differs wildly. So the yardstick is onnxruntime itself, run
with noise of one step added to every tensor.
"""

import logging
import re
import tempfile
from pathlib import Path

import numpy as np
import onnx
from hypothesis import assume, example, given
from hypothesis import strategies as st
from onnxruntime import quantization

import tosa_tools
from tests.support.models import make_model, node, run_onnxruntime
from tests.support.quantized import FEW_EXAMPLES, assert_integer_only, run_real, snr_db, stored
from tests.support.random_graphs import SHAPE, STEPS, random_graph

SEEDS = st.integers(0, 2**32)
NHWC, NCHW = (0, 2, 3, 1), (0, 3, 1, 2)


def stacked(samples):
    return {name: np.stack([sample[name] for sample in samples]) for name in samples[0]}


def run_all(model, samples):
    return stacked([run_onnxruntime(model, sample) for sample in samples])


def peaks_of(graph, samples):
    names = [*graph.sources, *(each.output[0] for each in graph.nodes)]
    model = make_model(graph.nodes, samples[0], names, graph.constants, opset=21)
    seen = run_all(model, samples)
    return {name: float(np.abs(x).max()) for name, x in seen.items() if x.dtype.kind == "f"}


def with_noise(graph, peaks, step):
    """Add noise to every tensor, with `step` as a share of the tensor's peak.

    Weights always get the step of 8 bits.
    """
    rng, nodes, constants = np.random.default_rng(0), [], dict(graph.constants)

    def disturb(name, source):
        size = step * peaks[name]
        nodes.append(node("RandomUniformLike", [source], [f"{name}_noise"], low=-size, high=size))
        nodes[-1].attribute.append(onnx.helper.make_attribute("seed", float(len(nodes))))
        nodes.append(node("Add", [source, f"{name}_noise"], [f"{name}_noisy"]))

    for name in filter(peaks.__contains__, graph.sources):
        disturb(name, name)
    for each in graph.nodes:
        nodes.append(copy := onnx.NodeProto.FromString(each.SerializeToString()))
        copy.input[:] = [f"{name}_noisy" if name in peaks else name for name in each.input]
        if each.output[0] in peaks:
            disturb(each.output[0], each.output[0])
    for name, x in constants.items():
        if x.dtype.kind == "f" and x.size > 1:
            constants[name] = x + (rng.uniform(-1, 1, x.shape) * abs(x).max() / 128).astype(x.dtype)
    outputs = [f"{name}_noisy" if name in peaks else name for name in graph.outputs]
    return make_model(nodes, graph.sample(rng), outputs, constants, opset=21)


def moved(arrays, ports, perm):
    return {name: x.transpose(perm) if ports[name].perm else x for name, x in arrays.items()}


def run_in_onnx_layout(converted, sample):
    record = converted.graph.record
    return moved(run_real(converted, moved(sample, record.inputs, NHWC)), record.outputs, NCHW)


def assert_as_good_as_noise(graph, model, converted, samples, peaks, step):
    noisy, plain = with_noise(graph, peaks, step), graph.model()
    wanted = run_all(model, samples)
    got = stacked([run_in_onnx_layout(converted, sample) for sample in samples])
    exact, disturbed = run_all(plain, samples), run_all(noisy, samples)
    for port, perturbed in zip(converted.outputs, disturbed.values(), strict=True):
        error = np.abs(got[port.name] - wanted[port.name].astype(float))
        noise = np.nan_to_num(np.abs(perturbed.astype(float) - exact[port.name]), nan=1e30)
        if port.name not in peaks:
            assert (error > 0).mean() <= 0.1 + 4 * (noise > 0).mean(), port.name
        else:  # A comparison may tip over, and unseen data may saturate, but seldom.
            allowed = 4 * np.quantile(noise, 0.97) + (port.scale or 0) * 1.01 + 1e-7
            assert np.quantile(error, 0.9) <= allowed, port.name


def assert_safe_at_the_extremes(converted, sample):
    """Check extreme stored values of every input but an index, on both executors."""
    rng = np.random.default_rng(0)
    usual = stored(converted, moved(sample, converted.graph.record.inputs, NHWC))

    def extreme(pick):
        return usual | {
            port.name: pick(np.iinfo(port.dtype.lower()), port.shape).astype(port.dtype.lower())
            for port in converted.inputs
            if port.dtype != "BOOL" and len(port.shape) == len(SHAPE)
        }

    converted.run(extreme(lambda limits, shape: np.full(shape, limits.min)))
    converted.run(extreme(lambda limits, shape: np.full(shape, limits.max)))
    mixed = extreme(lambda limits, shape: rng.choice([limits.min, limits.max], shape))
    assert_integer_only(converted, usual, mixed)


def is_ruined_by_noise(graph, samples, peaks, step):
    exact = run_all(graph.model(), samples).values()
    disturbed = run_all(with_noise(graph, peaks, step), samples).values()
    return any(snr_db(x.astype(float), y) < 12 for x, y in zip(disturbed, exact, strict=True))


def feed_back(model, samples, output):
    state = np.zeros_like(samples[0]["x0"])
    for sample in samples:
        sample["x0"] = state
        state = run_onnxruntime(model, sample)[output]


@FEW_EXAMPLES
# A recurrence that multiplies wide values again and again.
@example(seed=3150, bits="int16", target="integer", dtype=np.float32, layout="onnx", state="given")
@given(
    seed=SEEDS,
    bits=st.sampled_from(["int8", "int16"]),
    target=st.sampled_from(["integer", "integer", "generic"]),
    dtype=st.sampled_from([np.float32, np.float32, np.float16]),
    layout=st.sampled_from(["onnx", "nhwc"]),
    state=st.sampled_from([None, None, "given", "absent"]),
)
def test_calibrated(seed, bits, target, dtype, layout, state):
    graph, rng = random_graph(seed, dtype), np.random.default_rng(1)
    model, samples = graph.model(), [graph.sample(rng) for _ in range(14)]
    states = {"x0": graph.outputs[0]} if state else {}
    seen, unseen = samples[:12], samples[12:]
    if state == "absent":
        feed_back(model, seen, states["x0"])
        unseen = [new | {"x0": old["x0"]} for new, old in zip(unseen, seen[8:], strict=False)]
    data, peaks = stacked(seen), peaks_of(graph, seen)
    assume(all(peak < min(1e20, float(np.finfo(dtype).max) / 4) for peak in peaks.values()))
    if state:
        peaks["x0"] = peaks[states["x0"]] = max(peaks["x0"], peaks[states["x0"]])
    if state == "absent" and len(data) > 1:
        del data["x0"]
    step = 2.0**-7 if bits == "int8" else 2.0**-13 if dtype is np.float32 else 2.0**-10
    options = {"target": target, "io_layout": layout, "states": states}
    converted = tosa_tools.convert(model, quantize=bits, calibration=data, min_snr=0, **options)
    if min(converted.snr_db.values(), default=np.inf) < 3:
        assume(not is_ruined_by_noise(graph, seen, peaks, 2 * step))
    assert_as_good_as_noise(graph, model, converted, unseen, peaks, step)
    if target != "generic":
        assert_safe_at_the_extremes(converted, unseen[0])


class Reader(quantization.CalibrationDataReader):
    def __init__(self, samples):
        self.samples = iter(samples)

    def get_next(self):
        return next(self.samples, None)


def quantized_by_onnxruntime(model, samples, form, activations, per_channel):
    model = onnx.shape_inference.infer_shapes(model)
    logging.disable(logging.WARNING)
    try:
        with tempfile.TemporaryDirectory() as work:
            quantization.quantize_static(
                model,
                path := Path(work, "quantised.onnx"),
                Reader(samples),
                quant_format=quantization.QuantFormat[form],
                activation_type=quantization.QuantType[activations],
                per_channel=per_channel,
                reduce_range=form == "QOperator",  # Its 8-bit kernels saturate on some processors.
            )
            return onnx.load(path)
    finally:
        logging.disable(logging.NOTSET)


FORMS = [("QDQ", name) for name in ("QInt8", "QUInt8", "QInt16", "QUInt16")]
FORMS += [("QOperator", "QInt8"), ("QOperator", "QUInt8")]


# What is off by a step at 16 bits, and comparisons on the one NPU that has none.
FAIR_REFUSALS = re.compile(r"would be off by|Ethos-U55 has no")


@FEW_EXAMPLES
@given(
    seed=SEEDS,
    form=st.sampled_from(FORMS),
    per_channel=st.booleans(),
    target=st.sampled_from(["integer", "generic", "ethos-u55", "ethos-u85"]),
)
def test_quantized_by_onnxruntime(seed, form, per_channel, target):
    graph, rng = random_graph(seed, steps=STEPS, entry="Mul"), np.random.default_rng(1)
    seen, unseen = ([graph.sample(rng) for _ in range(count)] for count in (6, 2))
    peaks = peaks_of(graph, seen)
    assume(max(peaks.values()) < 1e20)
    model = quantized_by_onnxruntime(graph.model(), seen, *form, per_channel)
    try:
        converted = tosa_tools.convert(model, target=target)
    except tosa_tools.ConversionError as error:
        assert target != "generic" and FAIR_REFUSALS.search(str(error)), error
        return
    step = 2.0**-13 if "16" in form[1] else 2.0**-7
    assert_as_good_as_noise(graph, model, converted, unseen, peaks, step)
    if target != "generic":
        assert_safe_at_the_extremes(converted, unseen[0])
