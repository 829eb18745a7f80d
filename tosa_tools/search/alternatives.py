"""Offers the measured files that no other beats, and picks the one to write."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from tosa_tools.options import ConvertOptions
from tosa_tools.search.choice import Choice
from tosa_tools.search.log import Alternative, Cost
from tosa_tools.search.npu.compiler import Measured
from tosa_tools.search.pareto import front
from tosa_tools.support.diagnostics import Diagnostic
from tosa_tools.support.errors import CompilationError, wrong_option
from tosa_tools.support.messages import Message, Option

_GOALS = "max_drop", "min_snr", "sram", "flash"


@dataclass(frozen=True, eq=False)
class Candidate:
    choice: Choice
    measured: Measured
    cost: Cost

    @property
    def figures(self) -> tuple[float, ...]:
        """Return its costs and its losses of accuracy."""
        if (accuracy := self.choice.accuracy) is None:
            return (*vars(self.cost).values(),)
        top1 = [accuracy.top1.tosa] if accuracy.top1 else []
        merits = *top1, *accuracy.agreement.values(), *accuracy.snr_db.values()
        return *vars(self.cost).values(), *(-merit for merit in merits)


class Offer:
    def __init__(
        self, best: Candidate, others: Sequence[Candidate], options: ConvertOptions
    ) -> None:
        """`best` is listed even if another beats it, since its samples vouched for it."""
        self._options, unbeaten = options, front([best, *others], lambda each: each.figures)
        self._rows = sorted({best, *unbeaten}, key=lambda each: (each.figures, each is not best))
        self._best = self.picked = best
        if (number := options.alternative) is not None:
            if number > len(self._rows):
                raise wrong_option("alternative", f"there are only {len(self._rows)}")
            self.picked = self._rows[number - 1]

    def _misses(self, row: Candidate) -> tuple[str, ...]:
        sram, flash = self._options.sram, self._options.flash
        missed = {
            "accuracy": not row.choice.meets_goal,
            "SRAM": sram and row.cost.sram_bytes > sram,
            "flash": flash and row.cost.flash_bytes > flash,
        }
        return tuple(name for name, is_missed in missed.items() if is_missed)

    @property
    def alternatives(self) -> list[Alternative]:
        goals = {name: x for name in _GOALS if (x := getattr(self._options, name)) is not None}
        found = []
        for number, row in enumerate(self._rows, 1):
            misses, accuracy = self._misses(row), row.choice.accuracy
            keywords = goals | ({"alternative": number} if misses or row is not self._best else {})
            snr_db, agreement = (accuracy.snr_db, accuracy.agreement) if accuracy else ({}, {})
            figures = snr_db, agreement, accuracy.top1 if accuracy else None
            found.append(Alternative(row.cost, *figures, keywords, misses, row is self.picked))
        return found

    @property
    def warnings(self) -> list[str]:
        missed = " and ".join(self._misses(self.picked))
        return [f"this alternative misses the {missed} that was asked for"] if missed else []

    def with_nearest(self, error: CompilationError) -> CompilationError:
        """Add the alternatives to an error that says that nothing fits."""
        alternatives = [replace(each, is_chosen=False) for each in self.alternatives]
        lines = []
        for each in alternatives:
            cycles, sram, flash = vars(each.cost).values()
            cost = f"{cycles:,} cycles, {sram:,} bytes of SRAM, {flash:,} of flash"
            hint = Message("add ", Option("alternative", each.keywords.get("alternative")))
            lines.append(Diagnostic("alternative", f"nearest: {each.accuracy}, {cost}", hint=hint))
        extended = CompilationError(error.headline, [*error.errors, *lines])
        extended.alternatives = alternatives
        return extended
