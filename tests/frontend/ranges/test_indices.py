"""Tests that no GATHER or SCATTER gets an index out of range, whatever the inputs hold."""

import numpy as np
import pytest

import tosa_tools
from tests.support.models import check, count_operators, random, single
from tests.support.onnx_text import parse
from tosa_tools.executor.program import Program
from tosa_tools.ir.bounds import Bounds, Interval

X, MICROSOFT = random((2, 3, 4)), {"domain": "com.microsoft"}
TABLE, NORM = random((6, 4)), random((4,))


def zeros(*shape, dtype=np.int64):
    return np.zeros(shape, dtype)


CASES = {
    "Gather": ({"x": X, "i": zeros(5)}, {"axis": 1}),
    "GatherElements": ({"x": X, "i": zeros(2, 2, 4)}, {"axis": 1}),
    "GatherND": ({"x": X, "i": zeros(5, 2)}, {}),
    "ScatterElements": ({"x": X, "i": zeros(2, 3, 4), "u": X}, {"axis": 1}),
    "ScatterND": ({"x": X, "i": zeros(6, 2), "u": TABLE}, {}),
    "ReverseSequence": ({"x": X, "i": zeros(3)}, {}),
    "MaxUnpool": ({"x": X, "i": zeros(2, 3, 4)}, {"kernel_shape": [2], "strides": [2]}),
    "TensorScatter": ({"x": X, "u": X[:, :2], "i": zeros(2)}, {"opset": 24}),
    "TensorScatter circular": (
        {"x": X, "u": X[:, :2], "i": zeros(2)}, {"opset": 24, "mode": "circular"},
    ),
    "ArrayFeatureExtractor": ({"x": TABLE, "i": zeros(3)}, {"domain": "ai.onnx.ml"}),
    "RotaryEmbedding": (
        {"x": X, "i": zeros(2, 3), "cos": TABLE[:, :2], "sin": TABLE[:, 2:]}, MICROSOFT,
    ),
    "EmbedLayerNormalization": (
        {"i": zeros(2, 3, dtype=np.int32), "j": zeros(2, 3, dtype=np.int32)}
        | {"a": TABLE, "b": TABLE, "c": TABLE, "gamma": NORM, "beta": NORM},
        MICROSOFT,
    ),
}  # fmt: skip


@pytest.mark.parametrize("name", CASES)
def test_any_index_gives_a_predictable_result(name):
    inputs, attributes = CASES[name]
    program = Program(tosa_tools.convert(single(name.split()[0], inputs, **attributes)).graph)
    rng = np.random.default_rng(0)
    for _ in range(10):
        wild = [-(2**31), -100, -4, -3, -1, 0, 2, 3, 4, 100, 2**31 - 1]
        program.run(
            {
                key: x if x.dtype.kind == "f" else rng.choice(wild, x.shape).astype(np.int32)
                for key, x in inputs.items()
            }
        )


def test_too_few_values_for_a_masked_assignment_are_not_overrun():
    body = "m = NonZero(mask) at = Transpose(m) y = ScatterND(x, at, values)"
    model = parse(f"g (float[4] x, bool[4] mask, float[2] values) => (y) {{ {body} }}")
    tosa_tools.convert(model).run({"x": NORM, "mask": np.ones(4, bool), "values": NORM[:2]})


@pytest.mark.parametrize(
    ("index", "clamps"),
    [
        ("i = ArgMax(x)", 0),
        ("a = ArgMax(x) i = Div(a, two)", 0),
        ("v, i = TopK(x, two)", 0),
        ("a = Cast<to=7>(x) i = Mod(a, six)", 0),
        ("i = Cast<to=7>(x)", 2),
    ],
)
def test_an_index_that_cannot_leave_its_axis_costs_nothing(index, clamps):
    model = parse(
        f"g (float[6] x) => (y) {{ {index} y = Gather(table, i) }}", table=TABLE, two=[2], six=[6]
    )
    counts = count_operators(check(model, {"x": random((6,))}))
    assert counts["MAXIMUM"] + counts["MINIMUM"] == clamps


def test_a_range_without_negative_indices_saves_their_conversion():
    model = single("Gather", {"i": zeros(2)}, {"table": TABLE}, order=["table", "i"])
    counts = count_operators(check(model, {"i": np.int64([0, 5])}, ranges={"i": (0, 5)}))
    assert (counts["SELECT"], counts["MAXIMUM"], counts["MINIMUM"]) == (0, 1, 1)


def test_quantised_sampling_positions_stay_within_the_image():
    inputs = {"x": random((1, 1, 3, 300)), "grid": random((1, 4, 4, 2))}
    samples = {name: random((40, *x.shape)) for name, x in inputs.items()}
    model = single("GridSample", inputs, padding_mode="border")
    graph = tosa_tools.convert(model, quantize="int8", calibration=samples, min_snr=0).graph
    gathers = [operator for operator in graph.operators() if operator.kind == "GATHER"]
    assert gathers and all(Bounds()[x.inputs[1]].is_within(Interval(0, 899)) for x in gathers)
