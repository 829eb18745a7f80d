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
from tosa_tools.support.messages import Message, Option

if TYPE_CHECKING:
    from tosa_tools.search.npu.compiler import Measured


class Finisher:
    def __init__(self, whole: Fit, options: ConvertOptions, passes: Passes) -> None:
        self._is_streamed, self._npu, self.tuner = (
            bool(options.stream),
            npu_of(whole.config.target),
            None,
        )
        self._tuned: dict[Graph, Measured] = {}
        if options.accelerator:
            from tosa_tools.search.npu.tuning import Tuner

            assert isinstance(whole.config.target, EthosU)
            self.tuner = Tuner(whole.config.target, options, passes)

    def _plain(self, built: Built) -> Built:
        return build(built.fit, built.precisions, as_step=True) if self._is_streamed else built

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

    def finish(self, choice: Choice) -> Choice:
        window = choice.built
        if self.tuner is None:
            choice = replace(choice, built=self._plain(window))
        else:
            self.tuner.require_fit(best := self.tuned(choice))
            choice = replace(choice, built=best.built, cost=best.cost, trials=self.tuner.log)
        if not self._is_streamed:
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
