from dataclasses import dataclass

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import tosa_tools
from tests.support.models import (
    check,
    count_operators,
    make_model,
    node,
    random,
    refusal,
    run_onnxruntime,
    single,
)

GATES = {"LSTM": 4, "GRU": 3, "RNN": 1}
FUNCTIONS = {"LSTM": 3, "GRU": 2, "RNN": 1}
# How many of alpha and beta each takes.
ACTIVATIONS = dict.fromkeys(["Relu", "Tanh", "Sigmoid", "Softsign", "Softplus"], 0)
ACTIVATIONS |= dict.fromkeys(["LeakyRelu", "ThresholdedRelu", "Elu"], 1)
ACTIVATIONS |= dict.fromkeys(["Affine", "ScaledTanh", "HardSigmoid"], 2)
OPERANDS = ("x", "w", "r", "b", "lengths", "h", "c", "p")


@dataclass
class Layer:
    op_type: str
    arrays: dict
    attributes: dict
    fed: tuple = ("x",)
    outputs: tuple = ("y", "y_h")
    opset: int = 14

    @property
    def inputs(self):
        return {name: self.arrays[name] for name in self.fed}

    @property
    def model(self):
        constants = {name: x for name, x in self.arrays.items() if name not in self.fed}
        order = [
            name * (name in self.arrays) for name in OPERANDS[: 8 if self.op_type == "LSTM" else 6]
        ]
        about = {"order": order, "outputs": self.outputs, "opset": self.opset, **self.attributes}
        return single(self.op_type, self.inputs, constants, **about)


def make_layer(op_type="LSTM", steps=3, batch=2, features=4, hidden=3, optional="", **attributes):
    directions, width = (
        1 + (attributes.get("direction") == "bidirectional"),
        GATES[op_type] * hidden,
    )
    shapes = {
        "x": (steps, batch, features),
        "w": (directions, width, features),
        "r": (directions, width, hidden),
    }
    state = (directions, batch, hidden)
    extras = {"b": (directions, 2 * width), "h": state, "c": state, "p": (directions, 3 * hidden)}
    shapes |= {name: extras[name] for name in optional}
    arrays = {name: random(shape, seed=ord(name)) / 2 for name, shape in shapes.items()}
    return Layer(op_type, arrays, {"hidden_size": hidden, **attributes})


@st.composite
def layers(draw, activations=True):
    op_type = draw(st.sampled_from(["LSTM", "LSTM", "GRU", "RNN"]))
    steps, batch, features, hidden = (draw(st.integers(1, 4)) for _ in range(4))
    about = {"direction": draw(st.sampled_from(["forward", "reverse", "bidirectional"]))}
    directions = 1 + (about["direction"] == "bidirectional")
    if draw(st.booleans()):
        about["clip"] = 0.6
    if flag := {"LSTM": "input_forget", "GRU": "linear_before_reset"}.get(op_type):
        about[flag] = draw(st.integers(0, 1))
    if activations and draw(st.booleans()):
        names = [
            draw(st.sampled_from(sorted(ACTIVATIONS)))
            for _ in range(directions * FUNCTIONS[op_type])
        ]
        if op_type == "RNN":  # onnxruntime's RNN wants an alpha and a beta for each direction.
            names = names[:1] * directions
        about["activations"] = names
        for index, key in enumerate(("activation_alpha", "activation_beta")):
            if count := sum(ACTIVATIONS[name] > index or op_type == "RNN" for name in names):
                about[key] = [0.3 + 0.07 * (i + index) for i in range(count)]
    optional = [name for name in ("bhcp" if op_type == "LSTM" else "bh") if draw(st.booleans())]
    layer = make_layer(op_type, steps, batch, features, hidden, optional, **about)
    if draw(st.booleans()):
        layer.arrays["lengths"] = np.array(
            [draw(st.integers(0, steps)) for _ in range(batch)], np.int32
        )
    layer.fed = tuple(name for name in layer.arrays if name == "x" or draw(st.booleans()))
    names = ("y", "y_h", "y_c")[: 2 + (op_type == "LSTM")]
    kept = draw(st.sets(st.sampled_from(names), min_size=1))
    layer.outputs = tuple(name * (name in kept) for name in names)
    layer.opset = draw(st.sampled_from([7, 14, 22]))
    return layer


FORMS = st.sampled_from(["unroll", "loop"])


@given(layers(), FORMS)
def test_agrees_with_onnxruntime(layer, form):
    converted = check(layer.model, layer.inputs, rnn=form)
    assert form == "loop" or not count_operators(converted)["WHILE_LOOP"]


@given(layers(activations=False), FORMS, st.sampled_from([np.float16, np.float32]))
def test_batch_first_layout_in_both_precisions(layer, form, dtype):
    floats = [name for name in layer.arrays if name != "lengths"]
    layer.arrays |= {name: layer.arrays[name].astype(dtype).astype(np.float32) for name in floats}
    expected = {
        name: y.transpose((2, 0, 1, 3) if name == "y" else (1, 0, 2)).astype(dtype)
        for name, y in run_onnxruntime(layer.model, layer.inputs).items()
    }
    for name in floats:
        array = layer.arrays[name].astype(dtype)
        layer.arrays[name] = array.transpose(1, 0, 2).copy() if name in "xhc" else array
    layer.attributes["layout"], layer.opset = 1, 14
    check(layer.model, layer.inputs, expected, rnn=form)


@pytest.mark.parametrize("name", ["LeakyRelu", "HardSigmoid", "Elu", "ThresholdedRelu", "Affine"])
def test_an_activation_without_alpha_has_its_operators_defaults(name):
    alpha = {"LeakyRelu": 0.01, "HardSigmoid": 0.2}.get(name, 1.0)
    beta = 0.5 if name == "HardSigmoid" else 0.0
    functions = ["Sigmoid", name, "Tanh"]
    explicit = make_layer(activations=functions, activation_alpha=[alpha], activation_beta=[beta])
    expected = run_onnxruntime(explicit.model, explicit.inputs)
    check(make_layer(activations=functions).model, explicit.inputs, expected)


def test_scaled_tanh_has_no_defaults_to_guess():
    assert "activation_alpha" in str(refusal(make_layer("RNN", activations=["ScaledTanh"]).model))


@pytest.mark.parametrize(("op_type", "about"), [("LSTM", {}), ("GRU", {"linear_before_reset": 1})])
def test_one_product_projects_all_steps_and_one_serves_each_step(op_type, about):
    layer = make_layer(op_type, steps=70, optional="bh", **about)
    layer.fed = ("x", "h")
    assert count_operators(check(layer.model, layer.inputs))["MATMUL"] == 1 + 70


def test_auto_loops_only_over_very_long_sequences():
    for steps, loops in ((100, 0), (3000, 1)):
        layer = make_layer("RNN", steps, batch=1)
        converted = tosa_tools.convert(layer.model)
        assert count_operators(converted)["WHILE_LOOP"] == loops
        expected = run_onnxruntime(layer.model, layer.inputs)["y"]
        np.testing.assert_allclose(converted.run(layer.inputs)["y"], expected, atol=1e-5)


@pytest.mark.parametrize("biased", [False, True])
def test_a_projected_lstm_cell_of_plain_operators(biased):
    inputs = {"x": random((2, 5)), "h": random((2, 3)), "c": random((2, 4))}
    constants = {"w": random((8, 16)), "p": random((3, 4)), "pb": random((3,))}
    nodes = [
        node("Concat", ["x", "h"], ["xh"], axis=1),
        node("MatMul", ["xh", "w"], ["gates"]),
        node("Split", ["gates"], list("ifgo"), axis=1, num_outputs=4),
        *(node("Sigmoid", [gate], [gate.upper()]) for gate in "ifo"),
        node("Tanh", ["g"], ["G"]),
        node("Mul", ["F", "c"], ["kept"]),
        node("Mul", ["I", "G"], ["new"]),
        node("Add", ["kept", "new"], ["c_out"]),
        node("Tanh", ["c_out"], ["squashed"]),
        node("Mul", ["O", "squashed"], ["wide"]),
        node("Gemm", ["wide", "p"] + ["pb"] * biased, ["h_out"], transB=1),
    ]
    check(make_model(nodes, inputs, ["h_out", "c_out"], constants), inputs)


def test_wrong_shapes_and_lengths_are_named():
    layer = make_layer(optional="b")
    layer.arrays["b"] = layer.arrays["b"][:, 1:]
    assert "B has shape [1, 23], but needs [1, 24]" in str(refusal(layer.model))
    layer = make_layer()
    layer.arrays["lengths"] = np.array([1, 9], np.int32)
    assert "sequence_lens must be 0 to 3" in str(refusal(layer.model))
