"""Runs a TOSA file on Arm's reference model, from the `tosa-tools` package."""

import json
import re
from collections.abc import Mapping
from pathlib import Path

import numpy as np
from numpy.typing import ArrayLike

from tosa_tools.ir.graph import Graph
from tosa_tools.runtime.executors import Executor, load_output
from tosa_tools.runtime.stored import coerce_inputs
from tosa_tools.serial.writer import write_graph
from tosa_tools.spec.types import Array, DType
from tosa_tools.support.errors import (
    ExecutionError,
    UnpredictableError,
    UsageError,
)
from tosa_tools.support.messages import Message, Option
from tosa_tools.support.programs import (
    installed_file,
    run_program,
    workspace,
)

_OPTION = Option("executor", "reference")
# The reference model can warn, compute with zeros and still exit with 0, so its output is checked.
_COMPLAINT = re.compile(r"WARNING AT|ERROR_IF\(\)|REQUIRE\(\)|FATAL ERROR|ASSERTION|[Ee]rror")


class ArmExecutor(Executor):
    """Runs each sample in a new process, because a bad file can abort the process that loads it."""

    def __init__(self, graph: Graph) -> None:
        self._program = _find_program()
        self._graph, self._file = graph, bytes(write_graph(graph))
        self._variables = [value.name for value in graph.main.values if value.variable]
        self._is_fresh = True

    def reset(self) -> None:
        self._is_fresh = True

    def run(self, inputs: Mapping[str, ArrayLike]) -> dict[str, Array]:
        if self._variables and not self._is_fresh:
            raise UsageError(Message(_OPTION, " cannot keep variables from step to step"))
        self._is_fresh = False
        arrays = list(coerce_inputs(self._graph, inputs).values())
        with workspace() as folder:
            self._prepare(folder, arrays)
            self._call(folder)
            return {
                value.name: load_output(folder / f"o{index}.npy", value, "reference model")
                for index, value in enumerate(self._graph.main.outputs)
            }

    def _prepare(self, folder: Path, arrays: list[Array]) -> None:
        main = self._graph.main
        (folder / "model.tosa").write_bytes(self._file)
        for index, (value, array) in enumerate(zip(main.inputs, arrays, strict=True)):
            data = np.array(array, order="C")
            np.save(folder / f"i{index}", data.view("u1") if value.dtype is DType.FP8E5M2 else data)
        description: dict[str, object] = {"tosa_file": "model.tosa"}
        for key, letter, names in (
            ("ifm", "i", [value.name for value in main.inputs]),
            ("ofm", "o", [value.name for value in main.outputs]),
            ("variable", "v", self._variables),
        ):
            description[f"{key}_name"] = names
            description[f"{key}_file"] = [f"{letter}{index}.npy" for index in range(len(names))]
        (folder / "desc.json").write_text(json.dumps(description))

    def _call(self, folder: Path) -> None:
        # With nothing on PATH, it cannot start gdb on itself after a fatal error.
        words = [str(self._program), "--test_desc=desc.json", "--tosa_level=NONE"]
        done = run_program(words, folder=folder, environment={"PATH": str(folder)})
        said = done.output
        if done.status or "WARNING AT" in said:
            first = _COMPLAINT.search(said)
            cause = " ".join(said[first.start() if first else 0 :].split())[:400]
            kind = UnpredictableError if "REQUIRE()" in said else ExecutionError
            raise kind(f"Arm's reference model failed with status {done.status}: {cause}")


def _find_program() -> Path:
    if (path := installed_file("tosa-tools", "tosa_tools/bin/tosa_reference_model")) is None:
        raise UsageError(
            Message(
                _OPTION,
                " needs Arm's reference model, which is not installed; "
                "get it with: pip install --upgrade tosa-tools",
            )
        )
    return path
