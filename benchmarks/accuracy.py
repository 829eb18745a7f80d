"""Measures each `quantize` mode on unseen samples, against onnxruntime, with its cost in Vela."""

import json
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import tosa_tools
from benchmarks.measuring import Row

_ACCELERATOR = "ethos-u85-256"
_UNSEEN_DB = 2.0  # By which other samples may fall short of the asked accuracy.
_MOST_TIME = 12  # Of `auto`, in times that of `int8`.


def _measure(source: Path, quantize: str, settings: dict[str, Any]) -> tuple[str, float, float]:
    """Return the figures in words, the worst output's decibels, and the conversion's seconds."""
    options = settings | {"quantize": quantize, "accelerator": _ACCELERATOR}
    if quantize != "auto":
        options["min_snr"] = 0  # A file that falls short is measured too.
    start = time.perf_counter()
    try:
        model = tosa_tools.convert(source, calibration=source.with_suffix(".npz"), **options)
    except tosa_tools.ConversionError:
        return "refused", 0, time.perf_counter() - start
    seconds = time.perf_counter() - start
    result = tosa_tools.diff(source, model, inputs=source.with_suffix(".unseen.npz"))
    snr_db = min(output.snr_db for output in result.outputs if not output.is_state)
    cost = tosa_tools.compile(model, accelerator=_ACCELERATOR)
    words = f"{snr_db:.1f} dB, {cost.cycles / 1e6:.3g}M cycles, {cost.flash_bytes / 1024:,.0f} KiB"
    if not result.is_conversion_right:
        words += ", a layer diverges"
    return words, snr_db, seconds


def accuracy(models: Path, _: Path) -> Iterator[Row]:
    """Measure each NAME.onnx that has NAME.npz to calibrate on, and NAME.unseen.npz to judge on."""
    sources = [x for x in sorted(models.glob("*.onnx")) if x.with_suffix(".unseen.npz").exists()]
    if not sources:
        raise SystemExit(f"{models} holds no NAME.onnx with a NAME.unseen.npz")
    for source in sources:
        path = source.with_suffix(".json")
        settings = {"min_snr": 25} | (json.loads(path.read_text()) if path.exists() else {})
        int8, int16, auto = (_measure(source, mode, settings) for mode in ("int8", "int16", "auto"))
        ratio, asked = auto[2] / int8[2], settings["min_snr"]
        measured = f"int8: {int8[0]}; int16: {int16[0]}; auto: {auto[0]}, {ratio:.1f}x the time"
        met = auto[1] >= asked - _UNSEEN_DB and ratio <= _MOST_TIME
        yield Row(source.stem, measured, f"{asked} dB", met)
