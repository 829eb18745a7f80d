"""Asks Vela what files cost, several at a time and each only once."""

import hashlib
import os
from collections.abc import Iterable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass
from threading import get_ident

from tosa_tools.devices.ethos_u.target import EthosU
from tosa_tools.devices.ethos_u.vela.failures import failed_allocation
from tosa_tools.devices.ethos_u.vela.running import VelaInput, VelaRun, run_vela
from tosa_tools.devices.ethos_u.vela.scheduling import aiming_for
from tosa_tools.devices.ethos_u.vela.settings import vela_options, vela_version
from tosa_tools.devices.ethos_u.vela.workers import preload, stop_runs
from tosa_tools.devices.ethos_u.verification.probes import Probe, draw_probes
from tosa_tools.devices.ethos_u.verification.trials import Trial
from tosa_tools.firmware.self_test import make_test_vector
from tosa_tools.options import ConvertOptions
from tosa_tools.pipeline.build import Built
from tosa_tools.runtime.ports import Signature
from tosa_tools.search.log import Cost
from tosa_tools.support.errors import CompilationError

_MOST_WORKERS = 4


@dataclass(frozen=True, repr=False)
class Measured:
    built: Built
    source: VelaInput
    run: VelaRun

    @property
    def cost(self) -> Cost | None:
        """Return None if Vela failed. A file that its memory mode cannot hold has only an SRAM."""
        if self.run.tflite:
            return Cost(
                self.run.figures.cycles,
                self.run.sram_bytes,
                len(self.run.tflite) + self.built.cpu_bytes,
            )
        sizes = failed_allocation(self.run)
        return Cost(0, sizes[0], 0) if sizes else None


class Compiler:
    def __init__(self, target: EthosU, options: ConvertOptions) -> None:
        assert options.accelerator
        vela_version()
        self.target, self.sram, self.flash = target, options.sram, options.flash
        self.options = tuple(vela_options(options.accelerator, options.vela_flags, self.sram))
        self._runs: dict[bytes, Future[VelaRun]] = {}
        preload()

    def measure(self, files: Iterable[Built]) -> list[Measured]:
        """Compile the files as plain `vela` would. Vela works on one while the next is built."""
        options, started = [*self.options, *aiming_for(self.sram)], []
        threads, count = list[int](), min(os.cpu_count() or 1, _MOST_WORKERS)
        pool = ThreadPoolExecutor(count, initializer=lambda: threads.append(get_ident()))
        try:
            for built in files:
                assert built.on_npu
                key = hashlib.sha256((source := VelaInput(built.on_npu)).serialized).digest()
                if key not in self._runs:
                    self._runs[key] = pool.submit(run_vela, source, options)
                started.append((built, source, self._runs[key]))
            return [Measured(built, source, run.result()) for built, source, run in started]
        finally:
            pool.shutdown(wait=False, cancel_futures=True)
            stop_runs(threads)

    def excess(self, cost: Cost) -> float:
        """Return by how much a file is over its budgets, as a share of them."""
        pairs = (cost.sram_bytes, self.sram), (cost.flash_bytes, self.flash)
        return sum(max(used / budget - 1, 0) for used, budget in pairs if budget)

    def gives(self, built: Built, probes: Sequence[Probe]) -> bool:
        """Return whether the firmware gives the probes' outputs with no remedy for a fault."""
        options = *self.options, *aiming_for(self.sram)
        if (graph := built.on_npu) is None:
            return False
        try:
            # Forms may change which tensors a part hands to the CPU, so it gets its own probes.
            probes = probes if graph is built.graph else probes_for(built)
            return not Trial(graph, self.target, options, None, probes).build().run.avoided_fault
        except CompilationError:
            return False


def probes_for(built: Built) -> list[Probe]:
    graph = built.on_npu
    assert graph
    return draw_probes(graph, make_test_vector(Signature.of(graph), None).inputs)[0]
