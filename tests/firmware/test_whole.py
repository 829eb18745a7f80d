"""One function for the whole model: the split between NPU and CPU, and the C that users build."""

import subprocess
from functools import cache

import numpy as np
import onnx
import pytest

import tosa_tools
from benchmarks import cortex_m
from tests.support.arm import assert_strictly_1_0, run_reference
from tests.support.c import SANITIZED, STRICT, require_programs
from tests.support.firmware import small_cnn
from tests.support.forests import forest
from tests.support.models import random, refusal, run_onnxruntime
from tests.support.onnx_text import SAMPLES, parse
from tosa_tools.firmware.host import CExecutor

U55 = "ethos-u55-128"
FOR_U55 = {"target": "ethos-u55", "quantize": "int16", "min_snr": 0}


def pictures(count, seed=0):
    rng, found = np.random.default_rng(seed), np.full((count, 48, 64, 3), 60, np.uint8)
    for picture, (top, left) in zip(found, rng.integers(4, 20, (count, 2)), strict=True):
        picture[top : top + 8, left : left + 8, 0] = picture[30:37, 44:51, 0] = 230
    return found


def as_floats(camera):
    return (camera / np.float32(255)).transpose(0, 3, 1, 2)


@cache
def detector():
    return tosa_tools.convert(
        SAMPLES / "spot_finder.onnx",
        calibration={"image": as_floats(pictures(16))},
        io_types={"image": "uint8"},
        scaling=tosa_tools.Dataset((), pixel_max=1),
        io_layout="nhwc",
        cpu=True,
        **FOR_U55,
    )


@cache
def compiled_detector():
    return tosa_tools.compile(
        detector(), accelerator=U55, name="net", inputs={"image": as_floats(pictures(1, 1))}
    )


def two_parts():
    text = """g (float[1, 4, 8, 8] x) => (y) {
        [first] a = Conv (x, w)  [order] b, at = TopK (a, k)  [second] y = Conv (b, w) }"""
    return parse(text, w=random((4, 4, 3, 3)), k=[4])


def test_the_cpu_decodes_and_suppresses_and_the_npu_convolves():
    compiled = compiled_detector()
    on_cpu = {node.op_type for node in compiled.cpu_nodes}
    assert {"Exp", "NonMaxSuppression"} <= on_cpu and "Conv" not in on_cpu
    assert compiled.npu_parts == 1 and compiled.verified and "net.tflite" not in compiled.files


def test_camera_bytes_give_onnxs_boxes_with_and_without_the_npu(tmp_path):
    compiled, camera = compiled_detector(), pictures(1, 2)
    source = onnx.load(SAMPLES / "spot_finder.onnx")
    wanted = run_onnxruntime(source, {"image": as_floats(camera)})["boxes"]
    detector().save(path := tmp_path / "net.tosa")
    assert_strictly_1_0(path)
    runs = [CExecutor(compiled.sources, parts, SANITIZED).run for parts in (compiled.parts, ())]
    for got in (
        run_reference(path, {"image": camera.view("i1")}),
        *(run({"image": camera}) for run in runs),
    ):
        assert got["boxes_count"] == len(wanted) == 2 and not got["boxes"][2:].any()
        assert np.abs(got["boxes"][:2] - wanted).max() < 0.05


def test_work_for_the_cpu_between_two_parts():
    samples = {"x": random((4, 1, 4, 8, 8))}
    converted = tosa_tools.convert(two_parts(), calibration=samples, cpu=True, **FOR_U55)
    compiled = tosa_tools.compile(converted, accelerator=U55)
    assert compiled.npu_parts == 2 and [x.node for x in compiled.cpu_nodes] == ["order"]
    assert compiled.verified and converted.snr_db["y"] > 35


@pytest.mark.parametrize("stand_in", [np.nan, 2])
def test_missing_values_are_filled_in_on_the_cpu(stand_in):
    text = """g (float[1, 16] x) => (y) {
        is_missing = IsNaN (x)  filled = Where (is_missing, mean, x)  y = MatMul (filled, w) }"""
    model, x = parse(text, mean=np.float32(2), w=random((16, 8))), random((40, 1, 16))
    x[random(x.shape, seed=1) > 1] = np.nan
    samples = {"x": np.nan_to_num(x[8:], nan=stand_in)}
    converted = tosa_tools.convert(model, calibration=samples, cpu=True, **FOR_U55)
    assert tosa_tools.diff(model, converted, inputs={"x": x[:8]}, min_snr=35).ok
    assert tosa_tools.compile(converted, accelerator=U55).npu_parts == 1
    with pytest.raises(tosa_tools.TosaToolsError, match="finite"):
        plain = parse("g (float[1, 16] x) => (y) { y = MatMul (x, w) }", w=random((16, 8)))
        tosa_tools.convert(plain, calibration={"x": x}, cpu=True, **FOR_U55)


def test_the_logarithm_of_a_softmax_stays_with_it():
    text = "g (float[1, 16] x) => (y) { a = MatMul (x, w)  p = Softmax (a)  y = Log (p) }"
    model, samples = parse(text, w=random((16, 8)) * 2), {"x": random((32, 1, 16))}
    assert tosa_tools.convert(model, calibration=samples, cpu=True, **FOR_U55).snr_db["y"] > 30


@pytest.mark.parametrize("make", [two_parts, lambda: forest(random((1, 5)), n_targets=1)])
def test_without_the_flag_the_refusal_names_it_and_the_node(make, monkeypatch):
    monkeypatch.setattr("tosa_tools.pipeline.fitting.fit_folds", None)
    model = make()
    shape = [x.dim_value for x in model.graph.input[0].type.tensor_type.shape.dim]
    errors = refusal(model, calibration={"x": random((2, *shape))}, **FOR_U55).errors
    assert all(x.node in ("order", "trees") and "cpu=True" in x.hint for x in errors)


def test_a_cut_for_the_u55_does_not_end_in_a_gather():
    text = """g (float[8, 8] x) => (y) {
        a = MatMul (x, w)  at = ArgMax <keepdims = 0> (a)  [pick] b = Gather (a, at)
        y = Unique (b) }"""
    options = {"calibration": {"x": random((2, 8, 8))}} | FOR_U55
    errors = refusal(model := parse(text, w=random((8, 8))), **options).errors
    assert errors[0].node == "pick" and "outputs=['a', 'at']" in errors[-1].hint
    assert tosa_tools.convert(model, outputs=["a", "at"], **options).validate().ok


def test_no_cut_keeps_only_the_preprocessing():
    text = "g (float[8] x) => (y) { a = Relu (x)  b = Unique (a)  y = Concat <axis = 0> (b, w) }"
    assert "outputs=" not in str(refusal(parse(text, w=random((500,)))))


def test_noise_is_reported_beside_another_refusal_and_is_in_no_cut():
    text = """g (float[8] x) => (y) {
        a = Exp (x)  r = RandomUniformLike (a)  n = Add (a, r)
        u = Unique (x)  y = Concat <axis = 0> (n, u) }"""
    errors = refusal(parse(text)).errors
    assert {x.op_type for x in errors} == {"RandomUniformLike", "Unique"}
    assert all("outputs=['a']" in x.hint for x in errors)


@pytest.mark.parametrize("quantize", [None, "int8"])
def test_a_mean_and_a_deviation_for_each_channel_are_folded_in(quantize):
    model = parse(
        "g (float[1, 3, 6, 6] x) => (y) { y = Conv <pads = [1, 1, 1, 1]> (x, w) }",
        w=random((4, 3, 3, 3)),
    )
    mean, std, camera = [0.485, 0.456, 0.406], [0.229, 0.224, 0.225], random((17, 6, 6, 3), "u1")
    real = np.float32((camera / 255 - mean) / std).transpose(0, 3, 1, 2)
    options = {"quantize": quantize, "calibration": {"x": real[1:]}} if quantize else {}
    scaling = tosa_tools.Dataset((), mean=mean, std=std)
    converted = tosa_tools.convert(
        model, io_types={"x": "uint8"}, scaling=scaling, io_layout="nhwc", **options
    )
    got = converted.run({"x": camera[:1]})["y"].transpose(0, 3, 1, 2)
    wanted = run_onnxruntime(model, {"x": real[:1]})["y"]
    assert np.std(got - wanted) < np.std(wanted) * (0.03 if quantize else 1e-5)


def test_pcm_is_taken_over_its_whole_range():
    model = parse("g (float[1, 32] x) => (y) { y = MatMul (x, w) }", w=random((32, 4)))
    converted = tosa_tools.convert(
        model,
        calibration={"x": random((16, 1, 32)) / 100},
        io_types={"x": "int16"},
        scaling=tosa_tools.Dataset((), audio_max=1),
        **FOR_U55,
    )
    assert (converted.inputs[0].scale, converted.inputs[0].zero_point) == (2**-15, 0)


def test_two_models_with_hostile_names_share_an_arena_in_one_cmake_project(tmp_path):
    require_programs("cmake", "make", "gcc")
    model = parse("g (float[4] x) => (y) { y = Tanh (x) }")
    model.graph.node[0].name = model.graph.input[0].name = '*/ "??/\n#error é %s \\'
    model.graph.node[0].input[0] = model.graph.input[0].name
    for name, converted, device in (
        ("one", tosa_tools.convert(model), "cpu"),
        ("two", small_cnn(), U55),
    ):
        tosa_tools.compile(converted, accelerator=device, name=name).save(tmp_path / "firmware")
    check = """
        {x}_load_test_inputs(inputs);
        if ({x}_run(arena, (const void *const *)inputs, outputs)) return 1;
        if ({x}_count_test_errors(outputs)) return 2;"""
    (tmp_path / "main.c").write_text(f"""
        #include "one.h"
        #include "two.h"
        static _Alignas(32) uint8_t arena[TWO_ARENA_SIZE], in[TWO_INPUT0_SIZE], out[64];
        int main(void) {{
            void *inputs[] = {{in}}, *outputs[] = {{out}};
            {check.format(x="one")} {check.format(x="two")}
            return one_run(arena + 1, 0, 0) != ONE_ERROR_ARENA;
        }}""")
    (tmp_path / "CMakeLists.txt").write_text("""
        cmake_minimum_required(VERSION 3.13)
        project(app C)
        add_subdirectory(firmware)
        add_executable(app main.c)
        target_link_libraries(app PRIVATE one two)""")
    configure = "cmake", "-Bbuild", "-DTWO_WITHOUT_NPU=ON", f"-DCMAKE_C_FLAGS={' '.join(STRICT)}"
    for words in (configure, ("cmake", "--build", "build"), ("build/app",)):
        done = subprocess.run(words, cwd=tmp_path, capture_output=True, text=True)
        assert done.returncode == 0, done.stdout + done.stderr


def test_a_projects_own_build_file_is_left_as_it_is(tmp_path):
    (own := tmp_path / "CMakeLists.txt").write_text("project(mine)")
    assert own not in compiled_detector().save(tmp_path) and own.read_text() == "project(mine)"


def test_the_self_test_passes_on_a_cortex_m55(tmp_path):
    require_programs(*cortex_m.PROGRAMS)
    flags = "-DNET_WITHOUT_NPU", "-Wall", "-Wextra", "-Werror"
    wrong, instructions = cortex_m.run(cortex_m.self_test(compiled_detector()), tmp_path, flags)
    assert wrong == 0 and instructions > 48 * 64
