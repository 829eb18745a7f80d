"""Defines the workloads. Each measures one kind of work, and says whether its target is met."""

import ctypes
import os
import sys
from collections.abc import Callable, Iterator
from functools import partial
from importlib import import_module
from pathlib import Path
from statistics import geometric_mean
from typing import Any

import numpy as np
import onnx
import onnxruntime

import tosa_tools
from benchmarks import networks
from benchmarks.firmware import firmware
from benchmarks.instructions import forest
from benchmarks.measuring import Row, best_costs, best_seconds, native, script
from tosa_tools.spec.types import Array

_TORCH_MLIR_PIPELINE = (
    "builtin.module(torch-onnx-to-torch-backend-pipeline,symbol-dce,"
    "torch-backend-to-tosa-backend-pipeline)"
)


def _sample(model: tosa_tools.Model) -> Array:
    (port,), rng = model.inputs, np.random.default_rng(1)
    if port.dtype == "INT8":
        return rng.integers(-128, 128, port.shape, np.int8)
    return rng.standard_normal(port.shape, np.float32)


def _silenced(function: Callable[[], Any]) -> Callable[[], Any]:
    """Wrap a function so that whatever it writes to stdout is discarded.

    The reference model prints version warnings from C++, which would land in the middle of our
    table.
    """

    def call() -> Any:
        stdout = os.dup(1)
        with open(os.devnull, "w") as nowhere:
            os.dup2(nowhere.fileno(), 1)
        try:
            return function()
        finally:
            ctypes.CDLL(None).fflush(None)
            os.dup2(stdout, 1)
            os.close(stdout)

    return call


def _against_reference(name: str, model: tosa_tools.Model, folder: Path) -> tuple[Row, float]:
    """Time our executor against Arm's reference model, and return the row and the speed-up."""
    model.save(path := folder / "model.tosa")
    loaded, x, content = tosa_tools.load(path), _sample(model), path.read_bytes()
    arm = _silenced(partial(import_module("tosa_tools.tosa_reference_model").run, content, [x]))
    ours = partial(loaded.run, {"x": x})
    (wanted,), (got,) = arm()[0], ours().values()
    np.testing.assert_allclose(got, np.reshape(wanted, got.shape), 0, 1e-3 * np.abs(wanted).max())
    theirs, *own = best_seconds(3, arm, *[ours] * 5)
    ratio = theirs / min(own)
    measured = f"{ratio:.1f}x ({min(own) * 1e3:.0f} ms; reference model {theirs * 1e3:.0f} ms)"
    return Row(f"Inference: {name}", measured, "4x or more", ratio >= 4), ratio


def inference(folder: Path) -> Iterator[Row]:
    images = np.random.default_rng(0).standard_normal((2, 1, 3, 224, 224), np.float32)
    options = {"target": "integer", "quantize": "int8", "calibration": {"x": images}, "min_snr": 0}
    int8 = partial(tosa_tools.convert, **options)
    ratios = []
    for name, build, convert in (
        ("ResNet-18 fp32", networks.resnet18, tosa_tools.convert),
        ("ResNet-18 int8", networks.resnet18, int8),
        ("MobileNet-style detector", networks.detector, tosa_tools.convert),
        ("transformer encoder", networks.transformer, tosa_tools.convert),
        ("CRNN", networks.crnn, tosa_tools.convert),
    ):
        row, ratio = _against_reference(name, convert(build()), folder)
        ratios.append(ratio)
        yield row
    mean = geometric_mean(ratios)
    yield Row("Inference: geometric mean", f"{mean:.1f}x", "10x or more", mean >= 10)


def runtime(folder: Path) -> Iterator[Row]:
    tosa_tools.convert(source := networks.resnet18()).save(folder / "model.tosa")
    model, options = tosa_tools.load(folder / "model.tosa"), onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    session, inputs = (
        onnxruntime.InferenceSession(source.SerializeToString(), options),
        {"x": _sample(model)},
    )
    ours, theirs = best_seconds(20, lambda: model.run(inputs), lambda: session.run(None, inputs))
    measured = f"{ours / theirs:.2f}x the time ({ours * 1e3:.0f} ms; {theirs * 1e3:.0f} ms)"
    yield Row("ResNet-18 fp32 against onnxruntime", measured, "3x or less", ours <= 3 * theirs)


def conversion(folder: Path) -> Iterator[Row]:
    onnx.save(networks.resnet18(), source := folder / "resnet18.onnx")
    imported, lowered = folder / "torch.mlir", folder / "tosa.mlirbc"
    ours, theirs = best_costs(
        5,
        [[script("tosa-convert"), source, "-o", folder / "ours.tosa"]],
        [
            [sys.executable, "-m", "torch_mlir.tools.import_onnx", source, "-o", imported],
            [
                *(native("torch-mlir", "torch-mlir-opt"), imported, "-o", lowered),
                *(f"--pass-pipeline={_TORCH_MLIR_PIPELINE}", "--emit-bytecode"),
            ],
            [
                native("tosa-tools", "tosa-translate"),
                "--serialize",
                lowered,
                "-o",
                folder / "t.tosa",
            ],
        ],
    )
    speed, memory = theirs.seconds / ours.seconds, ours.peak_bytes / theirs.peak_bytes
    work = "Converting ResNet-18 against torch-mlir"
    yield Row(f"{work}: speed", f"{speed:.1f}x ({ours}; {theirs})", "2x or more", speed >= 2)
    yield Row(f"{work}: peak memory", f"{memory:.2f}x", "0.65x or less", memory <= 0.65)


def scaling(folder: Path) -> Iterator[Row]:
    def whole_job(source: onnx.ModelProto) -> None:
        tosa_tools.convert(source, rnn="unroll").save(folder / "lstm.tosa")
        model = tosa_tools.load(folder / "lstm.tosa")
        assert tosa_tools.validate(model).ok
        model.run({"x": _sample(model)})

    jobs = (partial(whole_job, networks.long_lstm(steps)) for steps in (200, 2000))
    short, long = best_seconds(3, *jobs)
    measured = f"{long / short:.1f}x the time ({long:.2f} s; {short:.2f} s)"
    work = "LSTM of 2000 steps against 200: convert, validate, run"
    yield Row(work, measured, "15x or less", long <= 15 * short)


def memory(folder: Path) -> Iterator[Row]:
    networks.save_gibibyte_model(source := folder / "large.onnx")
    (cost,) = best_costs(1, [[script("tosa-convert"), source]])
    peak = cost.peak_bytes / 2**30
    measured = f"{peak:.2f} GiB ({cost.seconds:.1f} s)"
    yield Row("Converting 1 GiB of external weights", measured, "2.5 GiB or less", peak <= 2.5)


def start(folder: Path) -> Iterator[Row]:
    tosa_tools.convert(networks.long_lstm(2)).save(small := folder / "small.tosa")
    commands: dict[str, list[str | Path]] = {"tosa-validate FILE": [script("tosa-validate"), small]}
    for name in ("tosa-convert", "tosa-validate", "tosa-diff", "tosa-run"):
        commands[f"{name} --help"] = [script(name), "--help"]
    imports = [sys.executable, "-c", "import numpy, click"]
    floor, *costs = best_costs(9, [imports], *([command] for command in commands.values()))
    for name, cost in zip(commands, costs, strict=True):
        ratio = cost.seconds / floor.seconds
        measured = (
            f"{ratio:.2f}x the time ({cost.seconds * 1e3:.0f} ms; {floor.seconds * 1e3:.0f} ms)"
        )
        yield Row(f"`{name}` against the bare imports", measured, "2x or less", ratio <= 2)


_ALL = inference, runtime, conversion, scaling, memory, start, firmware, forest
WORKLOADS = {f.__name__: f for f in _ALL}
