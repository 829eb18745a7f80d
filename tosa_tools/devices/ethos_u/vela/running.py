"""Runs Vela on a graph, in a folder that is gone afterwards."""

import re
import sys
import time
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from tosa_tools.ir.graph import Graph, Operator, Value
from tosa_tools.serial.writer import write_graph
from tosa_tools.support.programs import Finished, run_program, workspace

_NUMBERED = re.compile(r"t(\d+)_")


@dataclass(frozen=True)
class VelaRun:
    """Holds how Vela ended, and its files. Those are empty if it failed."""

    process: Finished
    seconds: float
    tflite: bytes = b""
    summary: str = ""
    database: str = ""
    avoided_fault: str | None = None  # What was wrong with the schedule that Vela chose first.


class VelaInput:
    """Holds a graph as Vela gets it, and finds our values again by Vela's names for them.

    Vela copies names into its reports without escaping them, and adds suffixes. So each tensor
    gets a plain name that begins with its number.
    """

    def __init__(self, graph: Graph) -> None:
        self.graph = graph
        self._values = [value for block in self.graph.blocks for value in block.values]
        self._renamed = {
            value: replace(value, name=f"t{number}_{_plain(value.name)}", labels=())
            for number, value in enumerate(self._values)
        }

    def value_named(self, name: str) -> Value | None:
        match = _NUMBERED.match(name)
        return self._values[int(match[1])] if match else None

    def serialized(self) -> memoryview:
        def renamed(values: list[Value]) -> list[Value]:
            return [self._renamed[value] for value in values]

        blocks = [
            replace(
                block,
                inputs=renamed(block.inputs),
                outputs=renamed(block.outputs),
                values=renamed(block.values),
                operators=[
                    Operator(op.kind, renamed(op.inputs), renamed(op.outputs), op.attributes)
                    for op in block.operators
                ],
            )
            for block in self.graph.blocks
        ]
        return write_graph(Graph(blocks))


def _plain(name: str) -> str:
    return re.sub(r"\W", "_", name[-40:], flags=re.ASCII)


def run_vela(source: VelaInput, options: Sequence[str], time_limit: float | None = None) -> VelaRun:
    with workspace() as folder:
        return _run_in(folder, source, options, time_limit)


def _run_in(
    folder: Path, source: VelaInput, options: Sequence[str], time_limit: float | None
) -> VelaRun:
    (path := folder / "model.tosa").write_bytes(source.serialized())
    reports = ["--enable-debug-db", "--verbose-allocation", f"--output-dir={folder}"]
    # It runs in the user's folder, where their configuration file is. -P imports nothing there.
    words = [sys.executable, "-P", "-m", "ethosu.vela", str(path), *options, *reports]
    start = time.monotonic()
    process = run_program(words, time_limit=time_limit)
    run = VelaRun(process, time.monotonic() - start)
    if process.status != 0 or not (folder / "model_vela.tflite").exists():
        return run
    return replace(
        run,
        tflite=(folder / "model_vela.tflite").read_bytes(),
        summary=next(folder.glob("model_summary_*.csv")).read_text("utf-8"),
        database=(folder / "model_debug.xml").read_text("utf-8"),
    )
