import json
from dataclasses import replace
from importlib.metadata import PackageNotFoundError

import numpy as np
import onnx
import pytest
from onnx import numpy_helper

from tests.serial.upgrade.files import block, file_of, op, tensor
from tests.support.onnx_text import SAMPLES, parse
from tests.support.quantized import run_real, stored
from tosa_tools import ExecutionError, Model, UsageError, convert, diff, load
from tosa_tools.support import programs

RANDOM = np.random.default_rng(0)
WEIGHTS = RANDOM.standard_normal((4, 3, 3, 3)).astype(np.float32)
IMAGES = {"x": RANDOM.standard_normal((6, 1, 3, 6, 7)).astype(np.float32)}
ONE = {"x": IMAGES["x"][0]}
LOOKUP = "g (int64[50] i) => (float[50] y) { y = Gather (t, i) }"


def network(gain=1.0):
    text = "g (float[1,3,6,7] x) => (float[1,4,4,5] y) { c = Conv (x, w)  y = Relu (c) }"
    return parse(text, w=WEIGHTS * np.float32(gain))


def quantized(gain=1.0, **options):
    return convert(network(gain), quantize="int8", calibration=IMAGES, min_snr=0, **options)


def unrecorded(model):
    return Model(replace(model.graph, record=None))


@pytest.fixture(scope="module")
def device():
    return quantized(target="integer", io_layout="nhwc")


@pytest.fixture(autouse=True)
def _folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize("target", ["generic", "integer"])
@pytest.mark.parametrize("inputs", [IMAGES, None])
def test_float_against_quantized(target, inputs):
    exact = convert(network())
    for gain, ok in ((1, True), (1.5, False)):
        rounded = quantized(gain, target=target, io_layout="nhwc")
        for pair in ((exact, rounded), (rounded, exact), (network(), rounded)):
            result = diff(*pair, inputs=inputs)
            assert (result.ok, result.outputs[0].shape) == (ok, (1, 4, 4, 5))
            assert ("no real data" in result.data) is (inputs is None)


def test_two_float_files_are_held_to_float_tolerances():
    assert diff(convert(network()), convert(network(), io_layout="nhwc")).ok
    assert not diff(convert(network()), convert(network(1.01))).ok


def test_the_layout_of_another_tools_file_is_read_from_its_shapes():
    first, last = convert(network()), unrecorded(convert(network(), io_layout="nhwc"))
    for pair in ((network(), last), (first, last), (last, first), (unrecorded(first), last)):
        result = diff(*pair)
        assert result.ok
        assert any("has its channels" in warning for warning in result.warnings)


def test_a_file_without_a_record_borrows_scale_and_sign(device):
    image = convert(SAMPLES / "dilation_u8.onnx")
    for model in (device, image):
        for pair in ((model, unrecorded(model)), (unrecorded(model), model)):
            assert diff(*pair).outputs[0].snr_db == np.inf
    with pytest.raises(UsageError, match="no known scale"):
        diff(convert(network()), unrecorded(device))


def test_a_0_80_file_is_matched_by_position(tmp_path):
    bindings = {"x": tensor("FP32", 3), "y": tensor("FP32", 3)}
    (tmp_path / "old.tosa").write_bytes(file_of(block(op("ABS", "x", "y"), **bindings)))
    for kind, ok in (("Abs", True), ("Neg", False)):
        ours = convert(parse(f"g (float[3] a) => (float[3] b) {{ b = {kind} (a) }}"))
        result = diff(ours, "old.tosa", inputs={"a": [-1, 2, 3]})
        assert (result.ok, diff("old.tosa", ours, inputs={"x": [-1, 2, 3]}).ok) == (ok, ok)
        assert "TOSA output 'y' is matched with 'b' by position" in result.warnings
    assert diff("old.tosa", "old.tosa", executor="reference").ok


def test_an_input_that_one_file_fixes_is_fixed_for_both():
    source = parse("g (float[3] x, float k) => (float[3] y) { y = Mul (x, k) }")
    free, two, three = (convert(source, constants=c) for c in ({}, {"k": 2}, {"k": 3}))
    for pair in ((free, two), (two, free), (two, two)):
        assert diff(*pair).ok
        assert diff(*pair, inputs={"x": [1, 2, 3], "k": 2}).ok
    with pytest.raises(UsageError, match="fix input 'k'"):
        diff(two, three)


def test_seeded_inputs_suit_a_tosa_reference():
    table = np.arange(7, dtype=np.float32)
    right, wrong = (convert(parse(LOOKUP, t=t)) for t in (table, np.minimum(table, 5)))
    assert (diff(right, right).ok, diff(right, wrong).ok) == (True, False)
    logarithm = convert(parse("g (float[50] x) => (float[50] y) { y = Log (x) }"))
    assert diff(logarithm, logarithm).outputs[0].finite == 50


def save_as(form, array):
    if form == "npz":
        np.savez("out.npz", array)
    elif form == "npy":
        np.save("out.npy", array)
    elif form == "bin":
        array.tofile("out.bin")
    elif form == "pb":
        onnx.save_tensor(numpy_helper.from_array(array), "out.pb")
    else:
        with open("out.json", "w") as file:
            json.dump({"y": array.tolist()}, file)
    return f"out.{form}"


@pytest.mark.parametrize("form", ["npz", "npy", "bin", "pb", "json"])
def test_saved_outputs_in_any_form_and_order(device, form):
    own = {"x": ONE["x"].transpose(0, 2, 3, 1)}
    raw, real = device.run(stored(device, own))["y"], run_real(device, own)["y"].astype(np.float32)
    in_onnx_layout = [] if form == "bin" else [real.transpose(0, 3, 1, 2)]
    for array in (raw, real, *in_onnx_layout):
        for inputs in (ONE, own, stored(device, own)):
            assert diff(device, save_as(form, array), inputs=inputs).outputs[0].snr_db > 100
        assert diff(f"y={save_as(form, array)}", device, inputs=ONE).ok
        assert not diff(save_as(form, array[:, ::-1]), device, inputs=ONE).ok


def test_stored_values_of_an_integer_file_must_be_equal(device):
    outputs = device.run(stored(device, {"x": ONE["x"].transpose(0, 2, 3, 1)}))
    right = int(outputs["y"].flat[0])
    outputs["y"].flat[0] ^= 1
    (output,) = diff(device, outputs, inputs=ONE).outputs
    assert (output.ok, output.outside) == (False, 1)
    port = device.outputs[0]
    assert output.largest_absolute.reference == (right - port.zero_point) * port.scale


@pytest.mark.parametrize("dtype", [np.uint8, np.int8])
def test_saved_unsigned_outputs(dtype):
    image = np.full((1, 1, 48, 64), 200, np.uint8).view(dtype)
    model = convert(SAMPLES / "dilation_u8.onnx")
    assert diff(model, {"dilated": image}, inputs=image).ok
    assert not diff(model, {"dilated": image + 1}, inputs=image).ok


def test_one_onnx_test_folder_holds_both_inputs_and_outputs(tmp_path):
    model = convert(network())
    for index, x in enumerate(IMAGES["x"][:3]):
        (folder := tmp_path / "data" / f"test_data_set_{index}").mkdir(parents=True)
        y = model.run({"x": x})["y"] + np.float32(index == 1)
        for name, array in (("input_0.pb", x), ("output_0.pb", y)):
            onnx.save_tensor(numpy_helper.from_array(array), folder / name)
    result = diff("data", model, inputs="data")
    assert (result.samples, result.outputs[0].failed_samples) == (3, 1)
    assert "test_data_set_1" in result.worst_sample


def test_saved_outputs_that_do_not_fit():
    model, y = convert(network()), np.zeros((1, 4, 4, 5))
    for saved, inputs, message in (
        ({"y": y}, None, "with `inputs`"),
        ({"y": y}, IMAGES, "6 sample.* but 1 of saved outputs"),
        ({"yy": y}, ONE, "no output 'yy'; did you mean 'y'"),
        ({"y": y[..., 1:]}, ONE, "does not fit output 'y'"),
        ({}, ONE, "hold no sample"),
    ):
        with pytest.raises(UsageError, match=message):
            diff(model, saved, inputs=inputs)
    with pytest.raises(UsageError, match="must be a TOSA file"):
        diff(network(), {"y": y})


def test_arms_model_gives_a_second_opinion(device):
    assert diff(network(), convert(network()), executor="reference").ok
    assert not diff(network(), convert(network(1.2)), executor="reference").ok
    assert diff(device, device, inputs=IMAGES, executor="reference", rtol=0, atol=0).ok


def test_arms_complaint_is_passed_on():
    convert(parse("g (int32[1] x) => (int32[1] y) { y = Add (x, x) }")).save("m.tosa")
    with pytest.raises(ExecutionError, match=r"Arm's reference model failed.*REQUIRE"):
        diff(load("m.tosa"), {"y": [0]}, inputs={"x": [2**31 - 1]}, executor="reference")


def test_arms_model_is_not_installed(monkeypatch, device):
    def absent(name):
        raise PackageNotFoundError(name)

    monkeypatch.setattr(programs, "distribution", absent)
    with pytest.raises(UsageError, match=r"not installed.*pip install"):
        diff(network(), device, executor="reference")
    with pytest.raises(UsageError, match="did you mean 'reference'"):
        diff(network(), device, executor="referenc")
