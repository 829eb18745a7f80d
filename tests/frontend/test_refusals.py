import numpy as np
import onnx
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from onnx import TensorProto, helper

import tosa_tools
from tests.support.models import make_graph, make_model, node, random, refusal, single
from tests.support.onnx_text import parse
from tosa_tools.frontend import tensors

X = {"x": random((1, 2, 4))}


def test_every_refused_node_is_listed_with_name_type_and_reason():
    nodes = [
        node("Relu", ["x"], ["a"]),
        node("RandomNormalLike", ["a"], ["b"], name="noise"),
        node("Pad", ["b", "p"], ["c"], name="border", mode="mirror"),
        node("Mystery", ["c"], ["d"], name="custom", domain="acme"),
        node("Relu", ["d"], ["y"]),
    ]
    error = refusal(make_model(nodes, X, constants={"p": [0] * 6}))
    assert [(e.node, e.op_type) for e in error.errors] == [
        ("noise", "RandomNormalLike"),
        ("border", "Pad"),
        ("custom", "Mystery"),
    ]
    assert "mode cannot be 'mirror'" in str(error) and "opset 22" in str(error)
    assert "outputs=['a']" in error.errors[0].hint


def test_a_node_that_no_output_needs_is_not_refused():
    nodes = [node("Mystery", ["x"], ["unused"], domain="acme"), node("Relu", ["x"], ["y"])]
    assert tosa_tools.convert(make_model(nodes, X)).outputs[0].name == "y"


def test_only_the_branch_taken_must_convert():
    good = make_graph([node("Neg", ["x"], ["n"])], outputs=["n"])
    bad = make_graph([node("RandomNormalLike", ["x"], ["r"], name="inner")], outputs=["r"])
    inputs = {**X, "flag": np.array(True)}
    model = single("If", inputs, order=["flag"], then_branch=good, else_branch=bad)
    converted = tosa_tools.convert(model, constants={"flag": True})
    np.testing.assert_array_equal(converted.run(X)["y"], -X["x"])
    assert [e.node for e in refusal(model, constants={"flag": False}).errors] == ["inner"]


@pytest.mark.parametrize(
    ("attributes", "reason"),
    [({"gain": 2}, "no attribute gain"), ({"alpha": "x"}, "must be of type FLOAT")],
)
def test_no_attribute_is_ignored(attributes, reason):
    assert reason in str(refusal(single("LeakyRelu", X, **attributes)))


def test_an_opset_from_the_future_is_not_guessed_at():
    assert "is not known" in str(refusal(single("Relu", X, opset=99)))


def test_missing_inputs_and_cycles_are_named():
    assert "'ghost'" in str(refusal(make_model([node("Relu", ["ghost"], ["y"])], X)))
    cycle = [node("Relu", ["y"], ["a"]), node("Relu", ["a"], ["y"])]
    assert "nothing computes its input" in str(refusal(make_model(cycle, X)))


def test_nodes_out_of_order_convert():
    nodes = [node("Neg", ["a"], ["y"]), node("Abs", ["x"], ["a"])]
    converted = tosa_tools.convert(make_model(nodes, X))
    np.testing.assert_array_equal(converted.run(X)["y"], -np.abs(X["x"]))


def test_uint64_and_arithmetic_on_uint32_are_refused():
    assert "uint64" in str(refusal(single("Identity", {"x": np.zeros(2, np.uint64)})))
    assert "uint32" in str(refusal(single("Add", {"x": np.zeros(2, np.uint32)}, order="xx")))


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"", "empty"),
        (b"version https://git-lfs.github.com/spec/v1\n", "Git LFS"),
        (b"\x1c\0\0\0TFL3" + bytes(40), "TFLite"),
        (single("Relu", X).SerializeToString()[:30], "cut short"),
    ],
)
def test_a_file_that_is_no_model_is_named_for_what_it_is(tmp_path, content, cause):
    (tmp_path / "m.onnx").write_bytes(content)
    with pytest.raises(tosa_tools.UnreadableFileError, match=cause):
        tosa_tools.convert(tmp_path / "m.onnx")


def external_model(location):
    model = single("Add", X, {"w": random((4,))})
    weights = model.graph.initializer[0]
    data = weights.raw_data
    onnx.external_data_helper.set_external_data(weights, location)
    weights.ClearField("raw_data")
    return model.SerializeToString(), data


def test_external_data_is_read_from_beside_the_model(tmp_path):
    content, data = external_model("w.bin")
    (tmp_path / "m.onnx").write_bytes(content)
    with pytest.raises(tosa_tools.UnreadableFileError, match="missing"):
        tosa_tools.convert(tmp_path / "m.onnx")
    (tmp_path / "w.bin").write_bytes(data)
    result = tosa_tools.convert(tmp_path / "m.onnx").run(X)["y"]
    np.testing.assert_array_equal(result, X["x"] + random((4,)))


@pytest.mark.parametrize("location", ["../w.bin", "link.bin", "{outside}"])
def test_external_data_may_not_leave_the_folder(tmp_path, location):
    folder, outside = tmp_path / "model", tmp_path / "w.bin"
    folder.mkdir()
    content, data = external_model(location.format(outside=outside))
    outside.write_bytes(data)
    (folder / "link.bin").symlink_to(outside)
    (folder / "m.onnx").write_bytes(content)
    with pytest.raises(tosa_tools.UnreadableFileError, match="outside the model's folder"):
        tosa_tools.convert(folder / "m.onnx")


def test_a_huge_constant_is_refused_before_it_is_allocated():
    fill = helper.make_tensor("v", TensorProto.FLOAT, [1], [1])
    model = single("ConstantOfShape", {}, {"shape": [2**20, 2**20]}, value=fill)
    assert "too large" in str(refusal(model))


@settings(max_examples=10 * settings.default.max_examples)
@given(st.sampled_from(["keyword_spotter", "streaming_lstm", "dilation_u8"]), st.data())
def test_a_damaged_model_converts_or_is_refused(tmp_path_factory, pytestconfig, sample, data):
    content = bytearray((pytestconfig.rootpath / "samples" / f"{sample}.onnx").read_bytes())
    # The structure lies at both ends; weights fill the middle.
    places = st.integers(-min(300, len(content)), min(900, len(content) - 1))
    for place in data.draw(st.lists(places, min_size=1, max_size=4)):
        content[place] ^= 1 << data.draw(st.integers(0, 7))
    path = tmp_path_factory.getbasetemp() / "damaged.onnx"
    path.write_bytes(content)
    try:
        assert tosa_tools.validate(tosa_tools.convert(path)).ok
    except tosa_tools.TosaToolsError as error:
        assert str(error)


@pytest.mark.parametrize("bug", [KeyError("kind"), IndexError(3), AttributeError("rank")])
def test_our_own_bug_is_not_blamed_on_the_model(bug, monkeypatch):
    def broken(*_):
        raise bug

    monkeypatch.setattr(tensors, "clamp", broken)
    (error,) = refusal(single("Relu", {"x": random((2,))})).errors
    assert (error.code, error.node) == ("internal", "tested")
    assert repr(bug) in error.message and "bug in onnx-tosa-tools" in error.message


def test_a_node_is_malformed_if_onnx_itself_objects_to_it():
    model = single("Slice", {"x": random((4, 4))}, {"starts": [0, 0], "ends": [1], "axes": [0]})
    assert refusal(model).errors[0].code == "malformed"


def test_a_bug_in_a_later_stage_says_that_it_is_ours(monkeypatch):
    monkeypatch.setattr("tosa_tools.pipeline.build.finalize", {}.pop)
    with pytest.raises(KeyError) as caught:
        tosa_tools.convert(single("Relu", {"x": random((2,))}))
    assert "bug in onnx-tosa-tools" in caught.value.__notes__[0]


@pytest.mark.parametrize("name", [b"other", b"twice", b"Neg", b"inner"])
def test_a_name_outside_the_main_graph_that_is_no_text(name, tmp_path):
    model = parse(
        """g (float[4] x) => (y) { y = local.f (x) }
        <domain: "local", opset_import: ["" : 19, "twice" : 1]>
        f (a) => (c) { inner = Neg (a)  c = Abs (inner) }"""
    )
    model.opset_import.add(domain="other", version=1)
    damaged = model.SerializeToString().replace(name, b"\xde" + name[1:])
    (path := tmp_path / "model.onnx").write_bytes(damaged)
    with pytest.raises(tosa_tools.UnreadableFileError, match="not UTF-8"):
        tosa_tools.convert(path)


@pytest.mark.parametrize("alpha", ['"much"', "[1.0, 2.0]"])
def test_an_attribute_of_the_wrong_type_in_a_domain_without_schemas(alpha):
    model = parse(f"g (float[4] x) => (y) {{ y = com.microsoft.QuickGelu <alpha = {alpha}> (x) }}")
    model.opset_import.add(domain="com.microsoft", version=1)
    assert "attribute alpha has the wrong type" in str(refusal(model))
