"""Makes the file to write from the one whose accuracy was measured: its step, in its best forms."""

from collections.abc import Sequence
from dataclasses import replace
from typing import TYPE_CHECKING

from tosa_tools.devices.ethos_u.costs import estimated_cycles
from tosa_tools.devices.ethos_u.target import EthosU, npu_of
from tosa_tools.ir.graph import Graph
from tosa_tools.options import ConvertOptions
from tosa_tools.pipeline.build import Built, build
from tosa_tools.pipeline.fit import Fit
from tosa_tools.pipeline.progress import Passes
from tosa_tools.search.choice import Choice
from tosa_tools.support.errors import CompilationError, wrong_option
from tosa_tools.support.messages import Message, Option

if TYPE_CHECKING:
    from tosa_tools.search.alternatives import Candidate
    from tosa_tools.search.npu.compiler import Measured


class Finisher:
    def __init__(self, whole: Fit, options: ConvertOptions, passes: Passes) -> None:
        self._options, self._npu, self.tuner = options, npu_of(whole.config.target), None
        self._tuned: dict[Graph, Measured] = {}
        self._steps: dict[Graph, Built] = {}
        if options.accelerator:
            from tosa_tools.search.npu.tuning import Tuner

            assert isinstance(whole.config.target, EthosU)
            self.tuner = Tuner(whole.config.target, options, passes)

    def _plain(self, built: Built) -> Built:
        if self._options.stream and built.graph not in self._steps:
            self._steps[built.graph] = build(built.fit, built.precisions, as_step=True)
        return self._steps.get(built.graph, built)

    def cheapest(self, choices: Sequence[Choice]) -> Choice:
        """Return the choice that is cheapest before any search for its forms."""
        tuner = self.tuner
        assert tuner
        return min(choices, key=lambda choice: tuner.rank(self._measured(choice)))

    def _measured(self, choice: Choice) -> "Measured":
        assert self.tuner
        return self.tuner.measure(self._plain(choice.built), choice.accuracy)

    def tuned(self, choice: Choice) -> "Measured":
        """Return the fastest form of a file, which may be over its budgets."""
        assert self.tuner
        if (graph := choice.built.graph) not in self._tuned:
            self._tuned[graph] = self.tuner.fastest(self._measured(choice), choice.accuracy)
        return self._tuned[graph]

    def rank(self, choice: Choice) -> tuple[float, int]:
        assert self.tuner
        return self.tuner.rank(self.tuned(choice))

    def fits(self, choice: Choice) -> bool:
        return not self.rank(choice)[0]

    def _candidates(self, searched: Choice) -> list["Candidate"]:
        """Measure a choice and its others in the forms that were found, the choice first."""
        from tosa_tools.search.alternatives import Candidate

        assert self.tuner
        best, plain = self.tuned(searched), self._plain(searched.built)
        others = [self._plain(other.built) for other in searched.others]
        measured = [best, *self.tuner.in_forms_of(plain, others)]
        pairs = [*zip([searched, *searched.others], measured, strict=True)]
        # Without other precisions, the choice is whether the forms are worth their memory.
        pairs += [] if others else [(searched, self._measured(searched))]
        found = []
        for choice, each in pairs:
            if each and each.cost and (each is best or each.run.tflite):
                self.tuner.note(each, choice.accuracy)
                found.append(Candidate(choice, each, each.cost))
        return found

    def _picked(self, searched: Choice) -> tuple[Choice, Built]:
        """Return the file to write with its alternatives, and the window that it stems from."""
        from tosa_tools.search.alternatives import Offer

        tuner, (first, *others) = self.tuner, self._candidates(searched)
        assert tuner

        def is_right(each: "Candidate") -> bool:
            return each is first or tuner.is_exact(each.measured, self._plain(each.choice.built))

        passing = [first, *(each for each in others if each.choice.meets_goal)]
        best = next(filter(is_right, sorted(passing, key=lambda each: tuner.rank(each.measured))))
        offer = Offer(best, [first, *others], self._options)
        picked = offer.picked
        if picked is not best and not is_right(picked):
            raise wrong_option("alternative", "Vela's firmware for this one is wrong; take another")
        if self._options.alternative is None or not picked.measured.run.tflite:
            try:
                tuner.require_fit(picked.measured)
            except CompilationError as error:
                raise offer.with_nearest(error) from None
        chosen = replace(
            picked.choice,
            built=picked.measured.built,
            warnings=[*picked.choice.warnings, *offer.warnings],
            cost=picked.cost,
            trials=tuner.log,
            alternatives=offer.alternatives,
        )
        return chosen, picked.choice.built

    def finish(self, choice: Choice) -> Choice:
        if self.tuner is None or choice.built.on_npu is None:
            choice, window = replace(choice, built=self._plain(choice.built)), choice.built
        else:
            choice, window = self._picked(choice)
        if not self._options.stream:
            return choice
        if self.tuner and choice.cost:
            (measured,) = self.tuner.compiler.measure([window])
            step, whole = choice.cost.cycles, measured.run.figures.cycles
        else:
            step, whole = (
                round(estimated_cycles(x.graph, self._npu)) for x in (choice.built, window)
            )
        if not whole or step < whole:
            return choice
        figures = f": {step:,} cycles against {whole:,}" if self.tuner else ", by a rough estimate"
        start = f"a step is no cheaper than the whole window{figures}. Consider going without "
        return replace(choice, warnings=[*choice.warnings, Message(start, Option("stream"))])
