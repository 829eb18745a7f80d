"""Runs Vela's command for each line of JSON that it reads, and replies with the status of each.

Vela can crash or hang, so each job has a process of its own. This imports nothing of our package.
"""

import csv
import ctypes
import json
import os
import select
import signal
import sys
from pathlib import Path
from typing import Any

from ethosu import regor
from ethosu.vela import vela

_TABLES = ("source", "optimised", "perf", "queue")
_OTHER_MEMORIES = {"dram", "onchipflash", "offchipflash"}


def compile_in(folder: Path, arguments: list[str]) -> dict[str, Any] | None:
    """Return the fields of `running.Figures`, or None if these arguments compile nothing."""
    model = _run_command([*arguments, "--enable-debug-db", f"--output-dir={folder}"])
    if model is None:
        return None
    # Only the summary has the clock and the names of the settings.
    (summary,) = csv.DictReader(next(folder.glob("*_summary_*.csv")).read_text().splitlines())
    tables = model.opt_database.tables
    return {
        "cycles": model.perf_report.totalCycles,
        "seconds": float(summary["inference_time"]),
        "sram_bytes": round(float(summary["sram_memory_used"]) * 1024),
        "system": summary["system_config"],
        "memory_mode": summary["memory_mode"],
        "has_model_in_sram": _OTHER_MEMORIES.isdisjoint(map(str.lower, model.perf_report.memories)),
        "tables": {name: _rows(tables[name]) for name in _TABLES},
    }


def _run_command(arguments: list[str]) -> Any:
    """Return what the command got from `regor.compile`.

    Only the command turns flags into the compiler's settings, and it does not return the result.
    """
    original, result = regor.compile, None

    def compile_and_keep(*args: Any, **keywords: Any) -> Any:
        nonlocal result
        return (result := original(*args, **keywords))

    regor.compile = compile_and_keep
    try:
        vela.main(arguments)
    finally:
        regor.compile = original
    return result


def _rows(table: Any) -> list[dict[str, str]]:
    return [dict(zip(table.header, row, strict=False)) for row in table.data]


def _do(directory: str, folder: Path, arguments: list[str]) -> None:
    with (folder / "log").open("wb") as log:
        for stream in (1, 2):
            os.dup2(log.fileno(), stream)
    os.chdir(directory)
    if figures := compile_in(folder, arguments):
        (folder / "figures.json").write_text(json.dumps(figures))


def _serve() -> None:
    """Without fork, this process does one job, and its own status is that of the job."""
    for line in sys.stdin:
        directory, folder, arguments = json.loads(line)
        ended, alive = os.pipe()
        if sys.platform == "win32" or not (child := os.fork()):
            _do(directory, Path(folder), arguments)
            # Python's own clean-up takes as long as a small model does.
            sys.stdout.flush()
            ctypes.CDLL(None if sys.platform != "win32" else "ucrtbase").fflush(None)
            os._exit(0)
        os.close(alive)
        if ended not in select.select([ended, 0], [], [])[0]:  # Whoever asked has been killed.
            os.kill(child, signal.SIGKILL)
        os.close(ended)
        os.write(1, b"status %d\n" % os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]))


if __name__ == "__main__":
    _serve()
