"""Runs a TOSA file through Vulkan: as a VGF, in Arm's scenario runner, on its emulation layer."""

import json
import re
from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from tosa_tools.devices.vulkan import sdk
from tosa_tools.devices.vulkan.target import VULKAN
from tosa_tools.ir.graph import Graph
from tosa_tools.runtime.executors import Executor, load_output
from tosa_tools.runtime.stored import coerce_inputs
from tosa_tools.spec.types import Array
from tosa_tools.support.errors import ExecutionError, UsageError
from tosa_tools.support.messages import Message, Option
from tosa_tools.support.programs import Finished, run_program, workspace

TIME_LIMIT = 300.0  # In seconds, for each run. Most of it goes into compiling shaders.
_RUNNER = "scenario runner"
_NO_DRIVER = re.compile(r"IncompatibleDriver|Failed to load vulkan|InitializationFailed", re.I)


class VulkanExecutor(Executor):
    """Converts the model once, and runs each sample in a new process."""

    def __init__(self, graph: Graph, time_limit: float | None = None) -> None:
        self._runner, dump = sdk.locate(*sdk.SCENARIO_RUNNER), sdk.locate(*sdk.VGF_DUMP)
        self._environment = sdk.emulation_environment()
        VULKAN.require_suited(graph)
        self._graph, self._time_limit = graph, time_limit or TIME_LIMIT
        with workspace() as folder:
            self._check("model-converter", sdk.write_vgf(graph, folder, self._time_limit))
            words = [str(dump), "-i", sdk.VGF_NAME, "--scenario-template", "-o", "template.json"]
            self._check("vgf_dump", run_program(words, folder=folder, time_limit=self._time_limit))
            self._vgf = (folder / sdk.VGF_NAME).read_bytes()
            self._scenario = json.loads((folder / "template.json").read_bytes())
        self._files = _assign_files(self._scenario)

    def run(self, inputs: Mapping[str, ArrayLike]) -> dict[str, Array]:
        arrays = coerce_inputs(self._graph, inputs).values()
        with workspace() as folder:
            (folder / sdk.VGF_NAME).write_bytes(self._vgf)
            (folder / "scenario.json").write_text(json.dumps(self._scenario))
            for index, array in enumerate(arrays):
                np.save(folder / self._files[f"input_{index}_ref"], np.array(array, order="C"))
            process = run_program(
                [str(self._runner), "--scenario", str(folder / "scenario.json")],
                environment=self._environment,
                time_limit=self._time_limit,
            )
            self._check(_RUNNER, process)
            if device := re.search(r"Device: (.*?)(?:, Type:|$)", process.output, re.M):
                self.device = device[1].strip()
            return {
                value.name: load_output(folder / self._files[f"output_{index}_ref"], value, _RUNNER)
                for index, value in enumerate(self._graph.main.outputs)
            }

    def _check(self, program: str, process: Finished) -> None:
        if process.status is None:
            stopped = f"Arm's {program} had no result after {self._time_limit:g} s; raise "
            raise ExecutionError(Message(stopped, Option("time_limit"), " to wait longer"))
        if process.status and _NO_DRIVER.search(process.output):
            raise UsageError(
                "no Vulkan driver could be loaded; install your GPU's, or Mesa's for the CPU, or "
                f"name one in VK_DRIVER_FILES. Arm's {program} {sdk.cause_of(process)}"
            )
        if process.status:
            raise ExecutionError(f"Arm's {program} {sdk.cause_of(process)}")


def _assign_files(scenario: dict[str, Any]) -> dict[str, str]:
    """Fill the template's tensors with file names, and return those by the tensors' ids.

    An output that is listed twice has two tensors in the template, but only one binding.
    """
    files: dict[str, str] = {}
    for command in scenario["commands"]:
        dispatch, first_at = command["dispatch_graph"], dict[tuple[int, int], Any]()
        for binding in dispatch["bindings"]:
            first = first_at.setdefault((binding["set"], binding["id"]), binding)
            files[binding["resource_ref"]] = f"{first['resource_ref']}.npy"
        dispatch["bindings"] = list(first_at.values())
    for tensor in (
        resource["tensor"] for resource in scenario["resources"] if "tensor" in resource
    ):
        tensor["src" if "src" in tensor else "dst"] = f"{tensor['uid']}.npy"
    return files
