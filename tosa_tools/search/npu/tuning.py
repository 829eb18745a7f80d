"""Finds the form of a file that Vela makes fastest within the budgets, and keeps a log."""

from contextlib import suppress
from typing import TYPE_CHECKING

from tosa_tools.devices.ethos_u.target import EthosU
from tosa_tools.devices.ethos_u.vela.failures import explain, over_budget
from tosa_tools.devices.ethos_u.vela.scheduling import schedule
from tosa_tools.options import ConvertOptions
from tosa_tools.pipeline.build import Built
from tosa_tools.pipeline.progress import Passes
from tosa_tools.search.log import Cost, LoggedTrial
from tosa_tools.search.npu.compiler import Compiler, Measured
from tosa_tools.search.npu.forms import FormSearch, most_trials
from tosa_tools.support.errors import CompilationError
from tosa_tools.support.messages import Message, Option

if TYPE_CHECKING:
    from tosa_tools.pipeline.accuracy import Accuracy


class Tuner:
    def __init__(self, target: EthosU, options: ConvertOptions, passes: Passes) -> None:
        self.compiler, self._passes = Compiler(target, options), passes
        if options.calibration is None:
            passes.expect(0, samples=100)  # The progress is then in per cent.
        self._log: dict[Cost, LoggedTrial] = {}

    @property
    def log(self) -> list[LoggedTrial]:
        return [*self._log.values()]

    def measure(self, built: Built, accuracy: "Accuracy | None") -> Measured:
        (measured,) = self.compiler.measure([built])
        if measured.cost is None:
            raise explain(measured.run, measured.source, self.compiler.options)
        self._note(measured, accuracy)
        return measured

    def rank(self, measured: Measured) -> tuple[float, int]:
        assert measured.cost
        return self.compiler.excess(measured.cost), measured.cost.cycles

    def fastest(self, plain: Measured, accuracy: "Accuracy | None") -> Measured:
        """Search for the best forms. They are exact, so all have the same accuracy."""
        progress, most = self._passes.start(is_expected=False), most_trials(plain.built.graph) + 1
        trials = iter(range(1, most))

        def note(measured: Measured) -> None:
            self._note(measured, accuracy)
            progress(next(trials, most), most)

        best = FormSearch(self.compiler, plain, note).run()
        if self.compiler.sram and self.rank(best)[0]:
            with suppress(CompilationError):  # Compiling tries other schedules too.
                run = schedule(best.source, self.compiler.options, self.compiler.sram)
                best = Measured(best.built, best.source, run)
        self._note(best, accuracy)
        progress(1, 1)
        return best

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

    def _note(self, measured: Measured, accuracy: "Accuracy | None") -> None:
        if (cost := measured.cost) and measured.run.tflite:
            figures = (accuracy.snr_db, accuracy.agreement) if accuracy else ({}, {})
            names = tuple(dict.fromkeys(rewrite.name for rewrite in measured.built.rewrites))
            self._log.setdefault(cost, LoggedTrial(cost, *figures, names))
