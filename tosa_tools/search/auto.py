"""Chooses for `auto` the cheapest precisions that reach the goal, within the budgets."""

import math
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import replace

import numpy as np
import onnx

from tosa_tools.ir.graph import Graph
from tosa_tools.metrics.goal import Goal
from tosa_tools.options import ConvertOptions
from tosa_tools.pipeline.accuracy import Accuracy
from tosa_tools.pipeline.build import Built
from tosa_tools.pipeline.prepare import Prepared
from tosa_tools.pipeline.progress import Passes
from tosa_tools.quantizer.planning.groups import (
    Group,
    Level,
    as_precisions,
    bits_of,
    find_groups,
    with_wide_feedback,
)
from tosa_tools.quantizer.planning.rules import float_states, remembered_values
from tosa_tools.runtime.ports import Signature
from tosa_tools.search import report
from tosa_tools.search.bisection import STANDARD_ERRORS, Bisection, Trial
from tosa_tools.search.choice import Choice, judged_outputs, shortfalls
from tosa_tools.search.finishing import Finisher
from tosa_tools.search.losses import HALF_DB
from tosa_tools.search.neighbors import neighbors
from tosa_tools.search.pins import pinned_types
from tosa_tools.search.precisions import SILENT, ask_less, by_rule
from tosa_tools.search.prediction.cost import CostModel, Prices
from tosa_tools.search.prediction.ranking import Ranking, as_db, levels_after
from tosa_tools.search.prediction.sensitivity import Sensitivity
from tosa_tools.search.trials import Trials
from tosa_tools.spec.types import DType
from tosa_tools.support.diagnostics import Diagnostic
from tosa_tools.support.errors import ConversionError, cannot_convert
from tosa_tools.support.messages import Message, Option

_OVERFITTED_DB = 3.0
_PROBE_DB, _MOST_BUILD_UP = 10.0, 100.0
_PARTED_DB, _MOST_CORRECTIONS = 8.0, 3
_DEAR = 100.0  # Cycles for a byte of a memory that is over its budget.
_TENSORS_IN_SRAM = 4, 32  # A tensor counts as large if fewer of its size would fit.


class AutoSearch:
    def __init__(
        self, prepared: Prepared, source: onnx.GraphProto, options: ConvertOptions, passes: Passes
    ) -> None:
        assert prepared.reference and prepared.data
        # The predictions need samples that the weights were not fitted to.
        fit = self._fit = next(iter(prepared.folds), prepared.whole)
        self._prepared, self._options, self._aim = prepared, options, prepared.reference.goal
        self._outputs, stream = judged_outputs(prepared.reference, options), prepared.data.stream
        pinned = pinned_types(fit, source, options.precision, stream.is_cut)
        self._groups = find_groups(fit.graph.main, by_rule(fit, DType.INT8), pinned)
        if stream.has_long_memory:
            # A small error can tip such a state onto another course, too seldom to be measured.
            self._groups = with_wide_feedback(fit.graph, self._groups)
        sensitivity = self._sensitivity(passes)
        self._noise = sensitivity.noise(self._groups)
        self._trials = Trials(prepared, fit, passes, sensitivity.importance)
        self._errors: list[ConversionError] = []
        self._measured: dict[tuple[Level, ...], Accuracy | None] = {}
        self._files: dict[tuple[Level, ...], tuple[Built, Accuracy]] = {}
        self._is_strict, self._corrections = (
            False,
            0 if float_states(fit.graph) else _MOST_CORRECTIONS,
        )
        self._searches: list[tuple[Bisection, Ranking]] = []
        self._trial_of: dict[Graph, Trial] = {}
        if remembered := remembered_values(fit.graph):
            self._allow_for_memory([x for x in self._groups if not remembered.isdisjoint(x.values)])

    def _sensitivity(self, passes: Passes) -> Sensitivity:
        fit, reference, data = self._fit, self._prepared.reference, self._prepared.data
        assert reference and data and fit.config.statistics and fit.caches
        gains = {}
        for port in Signature.of(fit.graph).outputs:
            if port.name in reference.results:
                deviations = port.in_stored_layout(reference.deviations(port.name))
                gains[port.name] = 1 / np.where(deviations, deviations, 1)
        found = Sensitivity(fit.graph, fit.config.statistics, self._groups, fit.caches.weights)
        found.measure(data.samples, data.fold_of_each_sample, gains, passes.start(), data.rounds)
        return found

    def _allow_for_memory(self, remembered: list[Group]) -> None:
        """Scale the noise that goes into the states by what one trial shows.

        It builds up over more steps than a gradient is carried back through.
        """
        changes, aim = self._ranking(Prices()).widenings(), self._aim.min_snr + _PROBE_DB
        count = next((n for n, x in enumerate(changes, 1) if as_db(x.noise) >= aim), len(changes))
        levels = levels_after(changes[:count], self._groups)
        with suppress(ConversionError):
            accuracy = self._trials.cross_validated(as_precisions(levels))
            margin = accuracy.margin(Goal(self._aim.min_snr), self._trials.results)
            measured = 10 ** (-max(self._aim.min_snr + margin, 0) / 10)
            own = sum(self._noise[group][levels[group]] for group in remembered)
            factor = min(
                1 + max(measured - changes[count - 1].noise, 0) / (own or 1), _MOST_BUILD_UP
            )
            for group in remembered:
                self._noise[group] = {level: x * factor for level, x in self._noise[group].items()}

    def _ranking(self, prices: Prices) -> Ranking:
        graph = self._fit.graph
        return Ranking(graph.main, CostModel(graph, self._fit.config.target, prices), self._noise)

    def choose(self, finisher: Finisher) -> Choice:
        """Let Vela choose among the files that pass. If none fits, make its memory dearer."""
        choices = self._choices(Prices())
        cheapest = next(choices)
        if finisher.tuner is None or cheapest.built.on_npu is None:
            return cheapest
        best = finisher.cheapest([cheapest, *choices][::-1])
        for prices in self._dearer_prices(finisher, best):
            if finisher.fits(best):
                break
            best = min(best, finisher.cheapest([*self._choices(prices)]), key=finisher.rank)
        return replace(best, others=[*self._others(self._trial_of[best.built.graph])])

    def _others(self, chosen: Trial) -> Iterator[Choice]:
        tried = [trial for search, _ in self._searches for trial in search.tried]
        for trial in neighbors(chosen, tried, *self._searches[-1], bool(self._aim.max_drop)):
            with suppress(ConversionError):
                yield self._described(self._confirmed(trial), *self._whole(trial))

    def _dearer_prices(self, finisher: Finisher, choice: Choice) -> Iterator[Prices]:
        cost, sram, flash = finisher.tuned(choice).cost, self._options.sram, self._options.flash
        assert cost
        prices = Prices(flash=_DEAR) if flash and cost.flash_bytes > flash else Prices()
        if sram and cost.sram_bytes > sram:
            for count in _TENSORS_IN_SRAM:
                yield replace(prices, large_tensor=sram / count, large_sram=_DEAR)
        else:
            yield prices

    def _choices(self, prices: Prices) -> Iterator[Choice]:
        """Yield the files that reach the goal, the cheapest first, or else the most accurate."""
        found, is_any_confirmed = self._search(prices), False
        for trial in reversed(found):
            if (confirmed := self._confirmed(trial)).margin >= 0:
                is_any_confirmed = True
                yield self._choice(confirmed)
        if found[-1].margin < 0:
            yield self._choice(found[-1])
        elif not is_any_confirmed:
            self._is_strict = True
            yield from self._choices(prices)

    def _search(self, prices: Prices) -> list[Trial]:
        predicted = {group: dict(by_level) for group, by_level in self._noise.items()}
        found = self._corrected_search(prices)
        if found[-1].margin >= 0 or self._noise == predicted:
            return found
        # A correction can overshoot: 32 bits get a wider range, which a square pays for twice.
        self._noise = predicted
        return max(found, self._corrected_search(prices), key=lambda trials: trials[-1].margin)

    def _corrected_search(self, prices: Prices) -> list[Trial]:
        ranking, has_states = self._ranking(prices), bool(float_states(self._fit.graph))
        bisection = Bisection(self._attempt, self._outputs, self._aim, has_states)
        changes = ranking.widenings()
        while self._corrections and self._correct(bisection.first_guess(self._groups, changes)):
            self._corrections -= 1
            changes = ranking.widenings()
        self._corrections = 0
        self._searches.append((bisection, ranking))
        if not (found := bisection.search(self._groups, changes)):
            raise self._errors[0]
        return found + bisection.narrow(found[-1], ranking)

    def _correct(self, levels: Mapping[Group, Level]) -> bool:
        """If a trial falls far short of its prediction, charge that to the layer that loses it."""
        measured = self._measured_db(levels)
        predicted = self._ranking(Prices()).predicted_db(levels)
        if measured > min(predicted, self._aim.min_snr) - _PARTED_DB:
            return False
        is_changed = False
        for group in self._suspects(levels):
            # Every further bit quarters its noise.
            for level in group.levels:
                share = 4.0 ** (bits_of(levels[group]) - bits_of(level))
                self._noise[group][level] += share * 10 ** (-max(measured, 0) / 10)
            is_changed |= levels[group] != group.levels[-1]
        return is_changed

    def _suspects(self, levels: Mapping[Group, Level]) -> list[Group]:
        """Return the groups of the layer that loses the most, or the one that is shown to."""
        loss = self._trials.loss(as_precisions(levels))
        groups = [x for x in self._groups if loss and not loss.inner.isdisjoint(x.values)]
        if len(groups) < 2:
            return groups
        likeliest = max(groups, key=lambda group: self._noise[group][levels[group]])
        widened = self._measured_db({**levels, likeliest: likeliest.levels[-1]})
        return [likeliest] if widened > self._measured_db(levels) + HALF_DB else groups

    def _measured_db(self, levels: Mapping[Group, Level]) -> float:
        accuracy = self._cross_validated(levels)
        return min(accuracy.as_seen().snr_db.values(), default=math.inf) if accuracy else math.inf

    def _cross_validated(self, levels: Mapping[Group, Level]) -> Accuracy | None:
        if (key := tuple(levels[group] for group in self._groups)) not in self._measured:
            try:
                self._measured[key] = self._trials.cross_validated(as_precisions(levels))
            except ConversionError as error:
                self._errors.append(error)
                self._measured[key] = None
        return self._measured[key]

    def _attempt(self, levels: Mapping[Group, Level]) -> Accuracy | None:
        """The file for all samples nearly always does as well, so it is built only at the end."""
        accuracy = self._cross_validated(levels)
        if not (accuracy and self._is_strict) or self._margin(accuracy) < 0:
            return accuracy
        try:
            return accuracy.with_run(self._file(levels)[1])
        except ConversionError as error:
            self._errors.append(error)
            return None

    def _margin(self, accuracy: Accuracy) -> float:
        return accuracy.margin(self._aim, self._outputs, STANDARD_ERRORS)

    def _file(self, levels: Mapping[Group, Level]) -> tuple[Built, Accuracy]:
        """Return the file that is fitted to all samples, and its run on those."""
        if (key := tuple(levels[group] for group in self._groups)) not in self._files:
            self._files[key] = self._trials.whole(as_precisions(levels))
        return self._files[key]

    def _confirmed(self, trial: Trial) -> Trial:
        try:
            return replace(
                trial, margin=min(trial.margin, self._margin(self._file(trial.levels)[1]))
            )
        except ConversionError:
            return replace(trial, margin=-math.inf)

    def _whole(self, trial: Trial) -> tuple[Built, Accuracy]:
        built, fitted = self._file(trial.levels)
        return built, trial.accuracy.with_run(fitted)

    def _described(self, trial: Trial, built: Built, accuracy: Accuracy) -> Choice:
        self._trial_of[built.graph] = trial
        by_node = report.node_precisions(self._fit.graph.main, trial.precisions)
        widened = report.widenings(trial.levels, self._noise)
        return Choice(built, accuracy, by_node, widened, meets_goal=trial.margin >= 0)

    def _choice(self, trial: Trial) -> Choice:
        outputs, aim, (built, accuracy) = self._outputs, self._aim, self._whole(trial)
        hint = SILENT if self._prepared.has_silent_alarm else ask_less(self._options)
        fitted = Accuracy(accuracy.runs[-1:], accuracy.classified[-1:])
        if fitted.margin(aim, outputs) > accuracy.margin(aim, outputs) + _OVERFITTED_DB:
            hint = Message("they go beyond each other, so give more to ", Option("calibration"))
        # Where the samples are too few to rule out flips, the search has ended at the most bits.
        goal = replace(aim, min_snr=self._options.required_snr)
        if reasons := shortfalls(accuracy.as_seen(), outputs, goal, hint):
            # What kept a more accurate file from being built is the better explanation.
            causes = self._errors[-1].errors if self._errors else self._causes(trial)
            raise cannot_convert([*reasons, *causes])
        unproven = shortfalls(accuracy, outputs, goal, hint)
        notes = [f"{each.message}, so the file has the most bits" for each in unproven]
        return replace(self._described(trial, built, accuracy), warnings=notes, meets_goal=True)

    def _causes(self, trial: Trial) -> list[Diagnostic]:
        answers, max_drop = trial.accuracy.answers, self._aim.max_drop
        are_too_few = answers and max_drop and answers.samples_to_vouch(max_drop)
        if are_too_few and trial.accuracy.margin(Goal(self._aim.min_snr), self._outputs) >= 0:
            return []
        measured = report.measured_loss(self._trials.loss(trial.precisions), trial.levels)
        poor = report.poor_forms(self._trials.losses_beyond_plan(trial.precisions))
        return [*measured, *(x for x in poor if all(x.node != other.node for other in measured))]
