"""Compiles the C that `compile` writes, and runs its functions against Python's."""

import ctypes
import re
import subprocess
from dataclasses import replace
from importlib.metadata import version

import numpy as np
import onnx
import pytest
from ethosu.vela.tflite.Model import Model as TfliteModel
from ethosu.vela.tflite.TensorType import TensorType

import tosa_tools
from tests.support.arm import run_reference
from tests.support.firmware import (
    STRICT_C99,
    buffers,
    load_library,
    pointer,
    pointers,
    small_cnn,
    streaming_lstm,
)
from tests.support.models import make_model, node, random, run_onnxruntime
from tests.support.onnx_text import SAMPLES, parse
from tosa_tools.ir.quant_params import QuantParams
from tosa_tools.spec.types import DType

U55 = "ethos-u55-128"


@pytest.fixture(scope="module", params=["int8", "int16"])
def lstm(request, tmp_path_factory):
    model, folder = streaming_lstm(request.param), tmp_path_factory.mktemp("lstm")
    compiled = tosa_tools.compile(model, accelerator=U55, name="net")
    return model, compiled, load_library(compiled, folder)


def ports_of(tflite):
    graph = TfliteModel.GetRootAs(tflite).Subgraphs(0)
    return [graph.Tensors(i) for i in (*graph.InputsAsNumpy(), *graph.OutputsAsNumpy())]


def test_the_tflite_file_has_names_scales_and_zero_points(lstm):
    model, compiled, _ = lstm
    found = ports_of(compiled.files["net.tflite"])
    for tensor, port in zip(found, model.inputs + model.outputs, strict=True):
        assert (tensor.Name().decode(), tuple(tensor.ShapeAsNumpy())) == (port.name, port.shape)
        assert tensor.Type() == getattr(TensorType, port.dtype)
        assert tensor.Quantization().ScaleAsNumpy().tolist() == [np.float32(port.scale)]
        assert tensor.Quantization().ZeroPointAsNumpy().tolist() == [port.zero_point]


def test_the_array_is_the_tflite_file_and_is_aligned(lstm):
    _, compiled, library = lstm
    tflite = compiled.files["net.tflite"]
    array = (ctypes.c_uint8 * len(tflite)).in_dll(library, "net_model")
    assert bytes(array) == tflite and ctypes.addressof(array) % 16 == 0
    assert compiled.flash_bytes == len(tflite)
    assert compiled.sram_bytes < compiled.arena_bytes < compiled.sram_bytes + 4096


def test_quantising_rounds_and_saturates_as_python_does(lstm):
    model, _, library = lstm
    for index, (port, stored) in enumerate(zip(model.inputs, buffers(model.inputs), strict=True)):
        dtype, highest = DType(port.dtype), np.iinfo(stored.dtype).max
        special = [np.nan, np.inf, -np.inf, 1e30, -1e30, 0.5, 1.5, -2.5, highest, highest + 1]
        steps = random((stored.size,)) * highest / 2
        steps[: len(special)] = special
        real = steps * np.float32(port.scale)
        getattr(library, f"net_quantize_input{index}")(pointer(real), pointer(stored))
        wanted = dtype.nearest(real / port.scale, port.zero_point)
        assert stored.ravel().tolist() == wanted.tolist()
        assert wanted[:3].tolist() == [port.zero_point, highest, -highest - 1]


def test_a_sequence_gives_what_the_float_model_does(lstm):
    """Our executor stands in for the NPU. Like TFLite Micro's arena, it spoils the inputs."""
    model, _, library = lstm
    inputs, outputs, state = buffers(model.inputs), buffers(model.outputs), np.ones(256, np.int32)
    frames, scores = random((12, 1, 1, 16)), np.zeros((12, 1), np.float32)
    library.net_reset_state(pointer(state))
    for frame, score in zip(frames, scores, strict=True):
        library.net_quantize_input0(pointer(frame), pointer(inputs[0]))
        library.net_load_state(pointer(state), pointers(inputs))
        results = model.run({port.name: x for port, x in zip(model.inputs, inputs, strict=True)})
        for buffer, result in zip(outputs, results.values(), strict=True):
            buffer[...] = result
        for buffer in inputs:
            buffer[...] = 99
        library.net_save_state(pointer(state), pointers(outputs))
        library.net_dequantize_output0(pointer(outputs[0]), pointer(score))
    source, wanted = onnx.load(SAMPLES / "streaming_lstm.onnx"), []
    h = c = np.zeros((1, 1, 24), np.float32)
    for frame in frames:
        score, h, c = run_onnxruntime(source, {"frame": frame, "h": h, "c": c}).values()
        wanted.append(score[0])
    np.testing.assert_allclose(scores, wanted, atol=np.ptp(wanted) / 20)


def test_arms_model_passes_the_test_vector_and_a_wrong_element_fails_it(lstm, tmp_path):
    model, _, library = lstm
    inputs = buffers(model.inputs)
    library.net_load_test_inputs(pointers(inputs))
    assert all(np.ptp(x.astype(float)) > 0 for x in inputs)
    model.save(tmp_path / "m.tosa")
    feeds = {port.name: x for port, x in zip(model.inputs, inputs, strict=True)}
    outputs = [x.copy() for x in run_reference(tmp_path / "m.tosa", feeds).values()]
    assert library.net_count_test_errors(pointers(outputs)) == 0
    outputs[-1].flat[-1] ^= 1
    assert library.net_count_test_errors(pointers(outputs)) == 1


def test_given_data_becomes_the_test_vector_in_the_stored_layout(tmp_path):
    model, image = small_cnn(), random((1, 3, 32, 32))
    compiled = tosa_tools.compile(model, accelerator=U55, inputs={"x": image})
    (stored,), (port,) = buffers(model.inputs), model.inputs
    load_library(compiled, tmp_path).model_load_test_inputs(pointers([stored]))
    wanted = np.rint(image.transpose(0, 2, 3, 1) / port.scale) + port.zero_point
    np.testing.assert_array_equal(stored, wanted.clip(-128, 127))


def test_a_state_whose_output_has_another_scale_is_requantised(tmp_path):
    model = tosa_tools.convert(
        parse("g (float[4] s) => (float[4] t) { t = Neg (s) }"),
        target="ethos-u55",
        quantize="int8",
        calibration={"s": random((8, 4))},
        min_snr=0,
    )
    record = model.graph.record
    record.states = {"s": "t"}
    record.inputs["s"] = replace(record.inputs["s"], params=QuantParams(DType.INT8, 0.5, 3))
    record.outputs["t"] = replace(record.outputs["t"], params=QuantParams(DType.INT8, 1.0, -1))
    library = load_library(tosa_tools.compile(model, accelerator=U55), tmp_path)
    state, output = np.zeros(4, np.int8), np.array([-1, 0, 9, 127], np.int8)
    library.model_reset_state(pointer(state))
    assert state.tolist() == [3] * 4
    library.model_save_state(pointer(state), pointers([output]))
    assert state.tolist() == [3, 5, 23, 127]


def test_no_name_becomes_code(tmp_path):
    name = 'x"; */\n#error ??/\\\né]]>%s'
    inputs = {name: random((4,), np.uint8), "unused": random((), np.int32)}
    nodes = [node("Identity", [name], ["int main"], name="*/ #error")]
    model = tosa_tools.convert(make_model(nodes, inputs, ["int main"]), target="ethos-u55")
    compiled = tosa_tools.compile(model, accelerator=U55, name='../1 "net"')
    assert [path.name for path in compiled.save(tmp_path)][1] == "_1__net_.h"
    program = """#include <stdio.h>
        #include "_1__net_.h"
        int main(void) { return fputs(MODEL_1_NET_INPUT0_NAME, stdout) < 0; }\n"""
    (tmp_path / "main.c").write_text(program)
    subprocess.run([*STRICT_C99, "main.c", "_1__net_.c", "-o", "main"], cwd=tmp_path, check=True)
    assert subprocess.check_output(tmp_path / "main").decode() == name
    first = ports_of(compiled.files["_1__net_.tflite"])[0]
    assert (first.Name().decode(), first.Type()) == (name, TensorType.UINT8)
    assert first.Quantization() is None


def test_indices_and_bools_get_a_test_vector(tmp_path):
    source = parse(
        "g (int32[3] i) => (bool[3] y) { row = Gather (table, i) y = Greater (row, i) }",
        table=np.arange(5, dtype=np.int32)[::-1].copy(),
    )
    model = tosa_tools.convert(source, target="ethos-u85")
    library = load_library(tosa_tools.compile(model, accelerator="ethos-u85-256"), tmp_path)
    (indices,) = buffers(model.inputs)
    library.model_load_test_inputs(pointers([indices]))
    wanted = run_onnxruntime(source, {"i": indices})["y"].astype(np.uint8) * np.uint8(255)
    assert library.model_count_test_errors(pointers([wanted])) == 0


def macros_of(compiled):
    return dict(re.findall(r"^#define MODEL_(\w+) (.*)", compiled.files["model.h"].decode(), re.M))


def test_the_npus_cache_is_stated_and_has_its_own_place_in_the_arena():
    flags = ["--memory-mode", "Dedicated_Sram"]
    compiled = tosa_tools.compile(small_cnn(), accelerator="ethos-u65-256", vela_flags=flags)
    model = TfliteModel.GetRootAs(compiled.files["model.tflite"])
    graph, offsets = (
        model.Subgraphs(0),
        model.Buffers(model.Metadata(0).Buffer()).DataAsNumpy().view("<i4")[3:],
    )
    (_, scratch_size), (fast, fast_size) = (
        (offsets[index], graph.Tensors(index).Shape(0))
        for index in graph.Operators(0).InputsAsNumpy()[2:4]
    )
    assert scratch_size <= fast and fast % 16 == 0 and fast + fast_size < compiled.arena_bytes
    assert compiled.fast_memory_bytes == fast_size == compiled.sram_bytes
    assert macros_of(compiled).items() >= {
        ("FAST_MEMORY_SIZE", str(fast_size)),
        ("MEMORY_MODE", '"Dedicated_Sram"'),
        ("VELA_VERSION", f'"{version("ethos-u-vela")}"'),
    }


def test_a_section_of_ones_own_keeps_the_alignment(tmp_path):
    compiled = tosa_tools.compile(small_cnn(), accelerator=U55)
    assert macros_of(compiled)["FAST_MEMORY_SIZE"] == "0"
    assert compiled.test_vector_bytes == 32 * 32 * 3 + 16
    compiled.save(tmp_path)
    section = '-DMODEL_MODEL_ATTRIBUTES=__attribute__((section(".npu")))'
    text = subprocess.check_output([*STRICT_C99, section, "-E", "model.c"], cwd=tmp_path, text=True)
    assert re.search(
        r'aligned\(16\)\)\)\s*__attribute__\(\(section\(".npu"\)\)\)\s*const uint8_t model_model',
        text,
    )
    subprocess.run([*STRICT_C99, section, "-c", "model.c"], cwd=tmp_path, check=True)
