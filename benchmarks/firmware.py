"""Measures what it costs to simulate firmware, and to verify it while compiling."""

from collections.abc import Iterator
from functools import partial
from pathlib import Path

import numpy as np
import onnx

import tosa_tools
from benchmarks import networks
from benchmarks.measuring import Row, best_costs, best_seconds, script
from tosa_tools.api.executors import load_firmware
from tosa_tools.options import RunOptions

_ACCELERATORS = {"ethos-u55": "ethos-u55-128", "ethos-u85": "ethos-u85-256"}


def _rows(name: str, source: onnx.ModelProto, target: str, folder: Path) -> Iterator[Row]:
    (x,), rng = source.graph.input, np.random.default_rng(0)
    shape = [dim.dim_value for dim in x.type.tensor_type.shape.dim]
    data = {x.name: rng.standard_normal((2, *shape), np.float32)}
    model = tosa_tools.convert(source, target=target, quantize="int8", calibration=data, min_snr=0)
    model.save(path := folder / "model.tosa")
    accelerator = _ACCELERATORS[target]
    command = [script("tosa-compile"), path, "--accelerator", accelerator, "-o", folder]
    plain, verified = best_costs(3, [[*command, "--no-verify"]], [command])
    _, simulator = load_firmware(folder / "model.tflite", RunOptions(), model.graph)
    inputs = {x.name: rng.integers(-128, 128, x.shape, x.dtype.lower()) for x in model.inputs}
    runs = partial(simulator.run, inputs), partial(model.run, inputs)
    for work, (ours, base), most in (
        (f"Simulating {name} against our executor", best_seconds(10, *runs), 5),
        (f"Compiling {name} against `--no-verify`", (verified.seconds, plain.seconds), 2),
    ):
        measured = f"{ours / base:.2f}x the time ({ours * 1e3:.1f} ms; {base * 1e3:.1f} ms)"
        yield Row(f"{work}, {accelerator}", measured, f"{most}x or less", ours <= most * base)


def firmware(folder: Path) -> Iterator[Row]:
    spotter = onnx.load(Path(__file__).parents[1] / "samples" / "keyword_spotter.onnx")
    for name, source in (("the keyword spotter", spotter), ("the detector", networks.detector())):
        for target in _ACCELERATORS:
            yield from _rows(name, source, target, folder)
