"""Runs Vela on a graph, in a folder that is gone afterwards."""

import json
import re
import time
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

from tosa_tools.devices.ethos_u.vela.races import Edits
from tosa_tools.devices.ethos_u.vela.workers import run_in_worker
from tosa_tools.ir.graph import Graph, Operator, Value
from tosa_tools.serial.writer import write_graph
from tosa_tools.support.programs import Finished, workspace

_NUMBERED = re.compile(r"t(\d+)_")


@dataclass(frozen=True)
class Figures:
    """Holds Vela's estimates for a model that it has compiled."""

    cycles: int = 0
    seconds: float = 0.0
    sram_bytes: int = 0  # Without the model.
    system: str = ""
    memory_mode: str = ""
    has_model_in_sram: bool = False  # The memory mode has nothing but SRAM.
    tables: dict[str, list[dict[str, str]]] = field(default_factory=dict)  # Of its debug database.


@dataclass(frozen=True)
class VelaRun:
    """Holds how Vela ended, its file and its figures. Those are empty if it failed."""

    process: Finished
    seconds: float
    tflite: bytes = b""
    figures: Figures = field(default_factory=Figures)
    avoided_fault: str | None = None  # What was wrong with the schedule that Vela chose first.
    edits: Edits = field(default_factory=Edits)  # Of the command stream, since Vela wrote it.

    @property
    def sram_bytes(self) -> int:
        return self.figures.sram_bytes + (len(self.tflite) if self.figures.has_model_in_sram else 0)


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

    @cached_property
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
        (path := folder / "model.tosa").write_bytes(source.serialized)
        start = time.monotonic()
        process = run_in_worker(folder, [str(path), *options, "--verbose-allocation"], time_limit)
        run = VelaRun(process, time.monotonic() - start)
        if process.status != 0 or not (folder / "figures.json").exists():
            return run
        figures = Figures(**json.loads((folder / "figures.json").read_bytes()))
        return replace(run, tflite=(folder / "model_vela.tflite").read_bytes(), figures=figures)
