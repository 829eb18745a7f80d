"""Models load in the forms that people keep them in."""

import os

import numpy as np
import onnx
import pytest

import tosa_tools
from tests.support.models import make_model, node, random
from tests.support.onnx_text import parse
from tosa_tools.frontend.reading.loading import load_onnx


def dense():
    return parse("g (float[2, 32] x) => (float[2, 16] y) { y = MatMul (x, w) }", w=random((32, 16)))


def large():
    """Return a model that is mapped, with weights of several sizes and types."""
    text = """g (float[1, 2048] x) => (float[1, 2048] y) {
        a = MatMul (x, w0)  b = Add (a, bias)  c = MatMul (b, w1)
        wide = Cast <to = 1> (half)  y = MatMul (c, wide) }"""
    weights = {f"w{seed}": random((2048, 2048), seed=seed) for seed in range(2)}
    return parse(text, **weights, bias=random((2048,)), half=random((2048, 2048), np.float16))


def test_weights_that_stay_in_a_large_file_give_the_same_result(tmp_path):
    onnx.save(model := large(), path := tmp_path / "model.onnx")
    light = load_onnx(path, with_weights=False)
    assert [bool(x.raw_data) for x in light.graph.initializer] == [False, False, True, False]
    wanted = tosa_tools.convert(model).to_bytes()
    (link := tmp_path / "elsewhere" / "link.onnx").parent.mkdir()
    link.symlink_to(path)
    assert tosa_tools.convert(link).to_bytes() == wanted
    converted = tosa_tools.convert(path)
    path.write_bytes(bytes(path.stat().st_size))
    assert converted.to_bytes() == wanted


def test_a_large_file_that_is_cut_short(tmp_path):
    (path := tmp_path / "model.onnx").write_bytes(large().SerializeToString()[:-100_000])
    with pytest.raises(tosa_tools.UnreadableFileError, match="cut short"):
        tosa_tools.convert(path)


def save_apart(model, path, **options):
    onnx.save(model, path, save_as_external_data=True, size_threshold=0, **options)


@pytest.mark.filterwarnings("ignore:The onnxtxt format")
@pytest.mark.parametrize("suffix", [".txtpb", ".textproto", ".json", ".onnxtxt"])
@pytest.mark.parametrize("start", [b"", b"\xef\xbb\xbf"])
def test_text_forms(suffix, start, tmp_path):
    onnx.save(dense(), path := tmp_path / f"model{suffix}")
    path.write_bytes(start + path.read_bytes().replace(b"\n", b"\r\n"))
    converted = tosa_tools.convert(path)
    assert tosa_tools.diff(dense(), converted).ok and tosa_tools.diff(path, converted).ok


@pytest.mark.parametrize("suffix", [".txtpb", ".json", ".onnxtxt"])
def test_other_text_is_named(suffix, tmp_path):
    (path := tmp_path / f"model{suffix}").write_text("{ this is no model")
    with pytest.raises(tosa_tools.UnreadableFileError, match=r"not an ONNX model in \w+ form"):
        tosa_tools.convert(path)


def test_an_ort_file_is_named(tmp_path):
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.optimized_model_filepath = str(path := tmp_path / "model.ort")
    onnxruntime.InferenceSession(dense().SerializeToString(), options)
    with pytest.raises(tosa_tools.UnreadableFileError, match=r"onnxruntime's own \.ort format"):
        tosa_tools.convert(path)


@pytest.mark.parametrize("in_one_file", [True, False])
def test_more_external_tensors_than_file_descriptors(in_one_file, tmp_path):
    resource = pytest.importorskip("resource")
    nodes = [node("Add", [f"t{n}", f"c{n}"], [f"t{n + 1}"]) for n in range(300)]
    constants = {f"c{n}": random((4,), seed=n) for n in range(300)}
    model = make_model(nodes, {"t0": random((4,))}, ["t300"], constants)
    save_apart(model, path := tmp_path / "model.onnx", all_tensors_to_one_file=in_one_file)
    limits = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (256, limits[1]))
    try:
        converted = tosa_tools.convert(path)
    finally:
        resource.setrlimit(resource.RLIMIT_NOFILE, limits)
    got = converted.run({"t0": np.zeros(4, "f4")})["t300"]
    np.testing.assert_allclose(got, sum(constants.values()), atol=1e-4)


def hub_cache(root, weights_in):
    """Lay a model out as links to blobs, and return the model's link."""
    for folder in {"blobs", "snapshot/onnx", weights_in}:
        (root / folder).mkdir(parents=True)
    save_apart(dense(), root / "model.onnx", location="model.onnx_data")
    for name, blob in (("model.onnx", "blobs/aa"), ("model.onnx_data", f"{weights_in}/bb")):
        (root / name).rename(root / blob)
        os.symlink(f"../../{blob}", root / "snapshot/onnx" / name)
    return root / "snapshot/onnx/model.onnx"


def test_the_hugging_face_cache(tmp_path):
    converted = tosa_tools.convert(path := hub_cache(tmp_path, "blobs"))
    assert converted.to_bytes() == tosa_tools.convert(dense()).to_bytes()
    assert tosa_tools.diff(path, converted, layers=True).ok


def test_a_link_to_data_elsewhere_is_refused(tmp_path):
    with pytest.raises(tosa_tools.UnreadableFileError, match="outside the model's folder"):
        tosa_tools.convert(hub_cache(tmp_path, "elsewhere"))


def test_a_shape_for_an_initializer_is_not_ignored():
    model = parse("g (float[4] x, float[n] c) => (y) { y = Add (x, c) }", c=random((4,)))
    assert "'c' has an initializer" in tosa_tools.convert(model, shapes={"c": [4]}).warnings[0]
    with pytest.raises(tosa_tools.UsageError, match=r"initializer of shape \[4\]"):
        tosa_tools.convert(model, shapes={"c": [1]})
