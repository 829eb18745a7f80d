"""Times functions and whole processes. The contenders alternate, and the best time counts."""

import subprocess
import sys
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from importlib.metadata import distribution
from pathlib import Path

Command = Sequence[str | Path]

# A child's peak memory starts at its parent's, so a small launcher starts each command.
_LAUNCHER = """
import os, subprocess, sys, time
start = time.perf_counter()
child = subprocess.Popen(sys.argv[1:], stdout=subprocess.DEVNULL)
_, status, usage = os.wait4(child.pid, 0)
print(time.perf_counter() - start, usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024))
sys.exit(bool(status))
"""


@dataclass(frozen=True)
class Row:
    work: str
    measured: str
    wanted: str
    met: bool


@dataclass(frozen=True)
class Cost:
    seconds: float
    peak_bytes: int

    def __str__(self) -> str:
        return f"{self.seconds:.2f} s, {self.peak_bytes >> 20} MiB"


def best_seconds(rounds: int, *contenders: Callable[[], object]) -> list[float]:
    def once(function: Callable[[], object]) -> float:
        start = time.perf_counter()
        function()
        return time.perf_counter() - start

    laps = [[once(function) for function in contenders] for _ in range(rounds)]
    return [min(times) for times in zip(*laps, strict=True)]


def _cost(pipeline: Sequence[Command]) -> Cost:
    costs = []
    for command in pipeline:
        words = [sys.executable, "-S", "-c", _LAUNCHER, *map(str, command)]
        done = subprocess.run(words, capture_output=True, text=True)
        if done.returncode:
            raise RuntimeError(f"{command[0]} failed: {done.stderr[-2000:]}")
        seconds, peak = done.stdout.split()
        costs.append(Cost(float(seconds), int(peak)))
    return Cost(sum(cost.seconds for cost in costs), max(cost.peak_bytes for cost in costs))


def best_costs(rounds: int, *pipelines: Sequence[Command]) -> list[Cost]:
    """Run each pipeline `rounds` times, and return the cost of its fastest run.

    A pipeline's commands run one after another: their times add up, and the largest peak memory
    counts.
    """
    laps = [[_cost(pipeline) for pipeline in pipelines] for _ in range(rounds)]
    return [min(costs, key=lambda cost: cost.seconds) for costs in zip(*laps, strict=True)]


def script(name: str) -> Path:
    """Return the path of a console script that is installed beside this Python."""
    return Path(sys.executable).with_name(name)


def native(package: str, name: str) -> Path:
    """Return the path of a peer's native executable, so that its Python launcher is not timed."""
    files = distribution(package).files or ()
    return next(Path(str(f.locate())) for f in files if f.name == name and ".." not in f.parts)
