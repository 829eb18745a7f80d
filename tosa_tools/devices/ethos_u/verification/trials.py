"""Compiles a graph and executes the firmware, and finds the first operator that goes wrong."""

from bisect import bisect_left
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cache

import numpy as np

from tosa_tools.devices.ethos_u.executor import FirmwareExecutor
from tosa_tools.devices.ethos_u.simulator.container import read_firmware
from tosa_tools.devices.ethos_u.simulator.traps import TrapError
from tosa_tools.devices.ethos_u.target import EthosU
from tosa_tools.devices.ethos_u.vela.failures import WrongFirmwareError, trapped
from tosa_tools.devices.ethos_u.vela.prefixes import cut_points, prefix
from tosa_tools.devices.ethos_u.vela.running import VelaInput, VelaRun
from tosa_tools.devices.ethos_u.vela.scheduling import schedule
from tosa_tools.devices.ethos_u.verification.probes import Probe
from tosa_tools.ir.graph import Graph, Operator
from tosa_tools.runtime.executors import BuiltinExecutor
from tosa_tools.support.errors import CompilationError
from tosa_tools.validator.checks import validate_graph


@dataclass(frozen=True)
class Build:
    source: VelaInput
    run: VelaRun


@dataclass(frozen=True)
class Trial:
    """Holds all that a build depends on, and the runs that it must get right."""

    graph: Graph
    target: EthosU
    options: tuple[str, ...]
    budget: int | None
    probes: Sequence[Probe] = ()

    def build(self) -> Build:
        """Return firmware that is right on the probes, or raise the error that says why not."""
        source = VelaInput(self.graph)
        run = schedule(source, self.options, self.budget)
        try:
            if self.probes:
                self._execute(run.tflite)
        except TrapError as trap:
            raise trapped(trap, run, source) from None
        return Build(source, run)

    def _execute(self, tflite: bytes) -> None:
        executor = FirmwareExecutor(read_firmware(tflite, "Vela's file"), self.graph)
        for probe in self.probes:
            for name, got in executor.run(probe.inputs).items():
                if got.tobytes() != probe.outputs[name].tobytes():
                    kind = f"u{got.itemsize}"  # A BOOL must be 0 or 1.
                    count = np.count_nonzero(got.view(kind) != probe.outputs[name].view(kind))
                    raise WrongFirmwareError(f"gets {count:,} of {got.size:,} values wrong")

    def cut_after(self, end: int) -> "Trial":
        executor = BuiltinExecutor(graph := prefix(self.graph, end))
        probes = [Probe(probe.inputs, executor.run(probe.inputs)) for probe in self.probes]
        return replace(self, graph=graph, probes=probes)


@dataclass(frozen=True)
class Fault:
    trial: Trial  # The shortest start of the graph that goes wrong.
    operator: Operator
    reason: str


def first_fault(trial: Trial, error: WrongFirmwareError) -> Fault:
    """Bisect over the starts of the graph, since outputs do not tell where their error began."""
    operators, ends = trial.graph.main.operators, cut_points(trial.graph)

    @cache
    def fault_from(index: int) -> Fault | None:
        """A start that does not compile by itself tells nothing, so the next one answers for it."""
        for end in ends[index:]:
            if validate_graph(prefix(trial.graph, end), device=trial.target).ok:
                shorter = trial.cut_after(end)
                with suppress(CompilationError):
                    try:
                        shorter.build()
                    except WrongFirmwareError as own:
                        return Fault(shorter, own.operator or operators[end], own.reason)
                    return None
        return Fault(trial, error.operator or operators[ends[-1]], error.reason)

    # The whole graph is the last candidate. Its outputs may differ from those of its longest start.
    found = fault_from(bisect_left(range(len(ends)), True, key=lambda x: bool(fault_from(x))))
    assert found
    return found
