"""Compares the cost of our files on each Ethos-U with that of int8 TFLite files, through Vela."""

import csv
import json
import subprocess
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from statistics import geometric_mean
from tempfile import TemporaryDirectory

import tosa_tools
from benchmarks.measuring import Row, script

# For each target, the NPU's size and its system in Arm's own configuration file.
_SYSTEMS = {
    "ethos-u55": (128, "Ethos_U55_High_End_Embedded"),
    "ethos-u65": (256, "Ethos_U65_High_End"),
    "ethos-u85": (256, "Ethos_U85_SYS_DRAM_Mid"),
}
_MOST = 1.03  # Times the TFLite file's cycles.
_FIXED_CYCLES = 1000  # TOSA has no 32-bit table, so a softmax loads two 8-bit ones.


@dataclass(frozen=True)
class NpuCost:
    cycles: float
    sram_kib: float
    flash_kib: float


def _estimate(path: Path, target: str) -> NpuCost:
    size, system = _SYSTEMS[target]
    flags = f"--accelerator-config={target}-{size}", f"--system-config={system}"
    with TemporaryDirectory() as folder:
        command = [script("vela"), path.resolve(), *flags, "--config=Arm/vela.ini"]
        command += ["--memory-mode=Shared_Sram", f"--output-dir={folder}"]
        subprocess.run([*map(str, command)], check=True, capture_output=True)
        (summary,) = Path(folder).glob("*_summary_*.csv")
        (row,) = csv.DictReader(summary.read_text().splitlines())
    flash = float(row["off_chip_flash_memory_used"]) + float(row["dram_memory_used"])
    return NpuCost(float(row["cycles_total"]), float(row["sram_memory_used"]), flash)


def _convert(source: Path, target: str) -> tosa_tools.Model:
    samples, settings = source.with_suffix(".npz"), source.with_suffix(".json")
    options = {"quantize": "int8", "calibration": samples} if samples.exists() else {}
    options |= json.loads(settings.read_text()) if settings.exists() else {}
    if options.get("quantize") in ("int8", "int16"):  # Only the cost is measured here.
        options.setdefault("min_snr", 0)
    usual = {"accelerator": f"{target}-{_SYSTEMS[target][0]}", "io_layout": "nhwc"}
    return tosa_tools.convert(source, **usual | options)


def npu(pairs: Path, folder: Path) -> Iterator[Row]:
    """Measure each NAME.onnx that has a NAME.tflite beside it."""
    sources = [
        path for path in sorted(pairs.glob("*.onnx")) if path.with_suffix(".tflite").exists()
    ]
    if not sources:
        raise SystemExit(f"{pairs} holds no NAME.onnx with a NAME.tflite")
    ratios = []
    for source in sources:
        for target in _SYSTEMS:
            _convert(source, target).save(path := folder / "model.tosa")
            ours, rival = _estimate(path, target), _estimate(source.with_suffix(".tflite"), target)
            ratios.append(ours.cycles / rival.cycles)
            measured = (
                f"{ratios[-1]:.2f}x cycles ({ours.cycles:,.0f}), "
                f"{ours.sram_kib / rival.sram_kib:.2f}x SRAM ({ours.sram_kib:.1f} KiB), "
                f"{ours.flash_kib / rival.flash_kib:.2f}x flash ({ours.flash_kib:.1f} KiB)"
            )
            met = ours.cycles <= _MOST * rival.cycles + _FIXED_CYCLES
            yield Row(f"{source.stem} on {target}", measured, f"{_MOST}x + 1,000 cycles", met)
    mean = geometric_mean(ratios)
    yield Row("Cycles: geometric mean", f"{mean:.2f}x", f"{_MOST}x or less", mean <= _MOST)
