"""Defines the fuzz targets, which take damaged bytes. Any exception that escapes is a defect."""

import tempfile
from contextlib import suppress
from functools import cache
from pathlib import Path

import numpy as np

import tosa_tools.executor.program
import tosa_tools.serial.upgrade.linking
import tosa_tools.serial.writer  # noqa: F401 (loaded on demand, but to be instrumented now)
from tests.fuzz.seeds import later_models
from tests.serial.tables import model_of, varied_file
from tests.support.integer_graphs import I8, I32, built
from tests.support.onnx_text import parse
from tosa_tools.api.compile import compile
from tosa_tools.api.convert import convert
from tosa_tools.api.model import Model
from tosa_tools.api.run import run
from tosa_tools.devices.ethos_u.simulator.container import read_firmware
from tosa_tools.ir.builder import shape_constant
from tosa_tools.ir.finalize import finalize
from tosa_tools.serial.dump import dump
from tosa_tools.support.errors import (
    ConversionError,
    ExecutionError,
    TosaToolsError,
    UnreadableFileError,
)

SMALL = 1 << 16


def exercise_tosa(data):
    with suppress(UnreadableFileError):
        model = model_of(bytes(data))
        assert dump(model.graph)
        if model.validate().ok:
            use(model)


def use(model):
    try:
        assert model_of(model.to_bytes()).validate().ok
    except UnreadableFileError as error:
        raise AssertionError("we cannot read what we wrote") from error
    inputs = model.graph.main.inputs
    if sum(value.size for value in inputs) <= SMALL:
        ones = {value.name: np.ones(value.shape, value.dtype.numpy) for value in inputs}
        with suppress(ExecutionError):
            model.run(ones, loop_limit=20, memory_limit=16 * SMALL)


def exercise_onnx(data):
    with tempfile.TemporaryDirectory() as work, suppress(TosaToolsError):
        (path := Path(work, "model.onnx")).write_bytes(data)
        try:
            convert(path, budget=0.05).to_bytes()
        except ConversionError as error:
            assert all(each.code != "internal" for each in error.errors), error


def exercise_tflite(data):
    with tempfile.TemporaryDirectory() as work, suppress(TosaToolsError):
        (path := Path(work, "model.tflite")).write_bytes(data)
        inputs = read_firmware(data, "the file").inputs
        if sum(x.nbytes for x in inputs) <= SMALL:
            ones = {x.name: np.ones(x.shape, x.dtype) for x in inputs}
            run(path, ones, loop_limit=20, memory_limit=256 * SMALL)


@cache
def tflite_seeds():
    def make(g):
        x = g.filtered(g.input(I8, 1, 6, 6, 3), g.data(I8, (20, 3, 3, 3)), pad=(1,) * 4)
        x = g.looked_up(g.product(g.pooled(x, "AVG_POOL2D", 3, pad=(1,) * 4), x))
        settings = map(shape_constant, ((4, 2, 4, 2), (-1, -1), (1, 1)))
        x = g.emit("RESIZE", g.transpose(x, (0, 2, 1, 3)), *settings, mode="NEAREST")
        return g.emit("REDUCE_SUM", g.scaled(x, I32), axis=3)

    model = Model(finalize(built(make)[0]))
    npus = "ethos-u55-32", "ethos-u65-512", "ethos-u85-512"
    return [compile(model, accelerator=npu).files["model.tflite"] for npu in npus]


def tosa_seeds():
    from tests.serial.upgrade.cases import CASES

    older = [case.data for case in CASES.values()]
    return [varied_file(), *older, *(model_of(data).to_bytes() for data in older)]


def onnx_seeds():
    def ones(*shape):
        return np.ones(shape, np.float32)

    models = [
        parse(
            """m (float[1,1,4,4] x) => (float[1,2,1,1] y) {
            p = Pad<mode="reflect">(x, pads)
            c = Conv<strides=[1,1], pads=[0,0,0,0], dilations=[1,1], group=1>(p, w)
            m = MaxPool<kernel_shape=[2,2], strides=[2,2], ceil_mode=1>(c)
            y = AveragePool<kernel_shape=[2,2], auto_pad="VALID">(m) }""",
            pads=[0, 0, 1, 1, 0, 0, 1, 1],
            w=ones(2, 1, 3, 3),
        ),
        parse(
            """m (float[2,1,2] x) => (float[2,1,1,1] y, float[1,1,1] h) {
            y, h = LSTM<hidden_size=1, direction="forward", clip=2.0>(x, w, r) }""",
            w=ones(1, 4, 2),
            r=ones(1, 4, 1),
        ),
        parse(
            """m (float[2,3] x) => (float[1,2] y) {
            s = Shape(x)
            k = ConstantOfShape(s)
            a = Add(x, k)
            t = Transpose<perm=[1,0]>(a)
            c = Concat<axis=0>(t, t)
            g = Gather<axis=0>(c, one)
            r = Reshape(g, shape)
            l = Slice(r, zero, one)
            m = Gemm<alpha=2.0, transB=1>(l, w)
            y = Softmax<axis=1>(m) }""",
            zero=[0],
            one=[1],
            shape=[1, -1],
            w=ones(2, 2),
        ),
    ]
    return [model.SerializeToString() for model in (*models, *later_models())]


TARGETS = {
    "tosa": (exercise_tosa, tosa_seeds),
    "onnx": (exercise_onnx, onnx_seeds),
    "tflite": (exercise_tflite, tflite_seeds),
}
