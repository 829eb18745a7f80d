"""Finds the form of a file that Vela makes fastest within the budgets, and keeps a log."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import TYPE_CHECKING

from tosa_tools.devices.ethos_u.target import EthosU
from tosa_tools.devices.ethos_u.vela.failures import explain, over_budget
from tosa_tools.devices.ethos_u.vela.scheduling import schedule
from tosa_tools.ir.graph import Graph
from tosa_tools.options import ConvertOptions
from tosa_tools.pipeline.build import Built
from tosa_tools.pipeline.progress import Passes
from tosa_tools.search.log import Cost, LoggedTrial
from tosa_tools.search.npu.compiler import Compiler, Measured, probes_for
from tosa_tools.search.npu.forms import FormSearch, most_trials
from tosa_tools.support.errors import CompilationError, TosaToolsError
from tosa_tools.support.messages import Message, Option

if TYPE_CHECKING:
    from tosa_tools.pipeline.accuracy import Accuracy


class Tuner:
    def __init__(self, target: EthosU, options: ConvertOptions, passes: Passes) -> None:
        self.compiler, self._passes = Compiler(target, options), passes
        if options.calibration is None:
            passes.expect(0, samples=100)  # The progress is then in per cent.
        self._log: dict[Cost, LoggedTrial] = {}
        self._searches: dict[Graph, FormSearch] = {}

    @property
    def log(self) -> list[LoggedTrial]:
        return [*self._log.values()]

    def measure(self, built: Built, accuracy: "Accuracy | None") -> Measured:
        (measured,) = self.compiler.measure([built])
        if measured.cost is None:
            raise explain(measured.run, measured.source, self.compiler.options)
        self.note(measured, accuracy)
        return measured

    def rank(self, measured: Measured) -> tuple[float, int]:
        assert measured.cost
        return self.compiler.excess(measured.cost), measured.cost.cycles

    def fastest(self, plain: Measured, accuracy: "Accuracy | None") -> Measured:
        """Search for the best forms. They are exact, so all have the same accuracy."""
        progress, most = self._passes.start(is_expected=False), most_trials(plain.built.graph) + 1
        trials = iter(range(1, most))

        def note(measured: Measured) -> None:
            self.note(measured, accuracy)
            progress(next(trials, most), most)

        best = self._searches.setdefault(
            plain.built.graph, FormSearch(self.compiler, plain, note)
        ).run()
        if self.compiler.sram and self.rank(best)[0]:
            with suppress(CompilationError):  # Compiling tries other schedules too.
                run = schedule(best.source, self.compiler.options, self.compiler.sram)
                best = Measured(best.built, best.source, run)
        self.note(best, accuracy)
        progress(1, 1)
        return best

    def in_forms_of(self, searched: Built, others: Sequence[Built]) -> list[Measured | None]:
        """Measure other files in the forms that suited one. A search for each is too slow."""
        search, files = self._searches[searched.graph], dict[int, Built]()

        def in_turn() -> Iterator[Built]:
            for index, other in enumerate(others):
                with suppress(TosaToolsError):
                    files[index] = search.in_same_forms(other)
                    yield files[index]

        measured = self.compiler.measure(in_turn())
        return [*map(dict(zip(files, measured, strict=True)).get, range(len(others)))]

    def is_exact(self, measured: Measured, plain: Built) -> bool:
        """Return whether its firmware gives the bytes of the file without the forms."""
        with suppress(CompilationError):
            return self.compiler.gives(measured.built, probes_for(plain))
        return False

    def require_fit(self, measured: Measured) -> None:
        cost, sram, flash = measured.cost, self.compiler.sram, self.compiler.flash
        assert cost
        if sram and cost.sram_bytes > sram:
            raise over_budget(cost.sram_bytes, sram, measured.run, measured.source)
        if not measured.run.tflite:
            raise explain(measured.run, measured.source, self.compiler.options)
        if flash and cost.flash_bytes > flash:
            start = f"the model needs {cost.flash_bytes:,} bytes of flash, and "
            raise CompilationError(Message(start, Option("flash"), f" allows {flash:,}"))

    def note(self, measured: Measured, accuracy: "Accuracy | None") -> None:
        if (cost := measured.cost) and measured.run.tflite:
            figures = (accuracy.snr_db, accuracy.agreement) if accuracy else ({}, {})
            names = tuple(dict.fromkeys(rewrite.name for rewrite in measured.built.rewrites))
            self._log.setdefault(cost, LoggedTrial(cost, *figures, names))
