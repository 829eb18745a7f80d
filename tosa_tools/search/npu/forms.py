"""Chooses the forms in which Vela makes a file fastest.

One run of Vela tries a form at every place at once, and its cycles by operator say where each pays.
Further runs then change one place at a time, since places also bear on their neighbours.
"""

from collections import Counter
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property, partial
from math import inf

from tosa_tools.devices.ethos_u.vela.reports import cycles_by_node, tensors_at_peak
from tosa_tools.devices.ethos_u.verification.probes import Probe
from tosa_tools.ir.editing import Editor
from tosa_tools.ir.graph import Graph
from tosa_tools.ir.provenance import Origin, Rewrite
from tosa_tools.pipeline.build import Built, rebuild
from tosa_tools.rewrites.exact.axes import swapped_forms
from tosa_tools.rewrites.exact.bands import band_forms
from tosa_tools.rewrites.exact.catalog import layer_forms
from tosa_tools.rewrites.exact.form import Form, Places, apply_forms
from tosa_tools.rewrites.exact.thin import thin_forms
from tosa_tools.search.npu.compiler import Compiler, Measured, probes_for
from tosa_tools.support.errors import CompilationError, TosaToolsError

# The index of the chosen form, by the index of its place.
Picks = Mapping[int, int]
Score = tuple[float, float]

_LEAST_GAIN = 0.002  # Of the file's cycles.
_FREE_SHARE, _FREE_BYTES = 0.04, 8 << 10  # By so much, a memory without a budget may simply grow.
_ROUNDS = 3
_RUNNERS_UP = 2
# The trials are limited by a count that follows from the graph, so that the result is repeatable.
_SECONDS = 30
_USEFUL_TRIALS, _MOST_SECONDS = 32, 300  # A large graph may take longer, to get so many.
_START_SECONDS, _OPERATORS_PER_SECOND, _WEIGHTS_PER_SECOND = 0.08, 1500, 2e6


@dataclass(frozen=True)
class _Tried:
    picks: Picks
    score: Score
    cycles: Counter[int]  # By place.


def most_trials(graph: Graph) -> int:
    operators = [*graph.operators()]
    weights = sum(op.output.size for op in operators if op.kind == "CONST")
    seconds = len(operators) / _OPERATORS_PER_SECOND + weights / _WEIGHTS_PER_SECOND
    seconds += _START_SECONDS
    return int(max(_SECONDS / seconds, min(_USEFUL_TRIALS, _MOST_SECONDS / seconds)))


class FormSearch:
    def __init__(
        self, compiler: Compiler, plain: Measured, note: Callable[[Measured], None]
    ) -> None:
        """Start from a file that Vela has measured. `note` is told of each further one."""
        self._compiler, self._plain, self._note = compiler, plain, note
        self.best = self._fitted = plain
        self._left = most_trials(plain.built.graph)
        self._steps: list[tuple[Places, set[Rewrite]]] = []

    def run(self) -> Measured:
        layers = partial(layer_forms, self._compiler.target.npu)
        with suppress(CompilationError):  # Without inputs to check it on, no form is taken.
            for _ in range(_ROUNDS):
                if not self._fit_by_bands():
                    break
            if self.best.run.tflite:
                self._fitted = self.best
                self._improve(swapped_forms, share=0.15)
                self._improve(thin_forms, share=0.2)
                # One form can open the way for another.
                if self._improve(layers, share=0.7):
                    self._improve(swapped_forms, share=0.3)
                    self._improve(layers, share=1)
        return self.best

    def in_same_forms(self, other: Built) -> Built:
        """Give a file at other precisions the forms that were found, where it has them too."""
        for places, taken in self._steps:
            other = rebuild(other, self._compiler.target, partial(_apply_again, places, taken))
        return other

    def _score(self, measured: Measured) -> Score:
        """Rank by the budgets first. Memory that has none must pay for its growth twice over."""
        if (cost := measured.cost) is None or (plain := self._fitted.cost) is None:
            return inf, inf
        score = float(cost.cycles) or inf
        for budget, used, before in (
            (self._compiler.sram, cost.sram_bytes, plain.sram_bytes),
            (self._compiler.flash, cost.flash_bytes, plain.flash_bytes),
        ):
            if not budget and before:
                score *= max(used / (before * (1 + _FREE_SHARE) + _FREE_BYTES), 1) ** 2
        return self._compiler.excess(cost), score

    def _rebuilt(self, places: Places, picks: Picks, is_tagged: bool) -> Built:
        """Apply the picks. A tag makes Vela's report count each place as a node."""

        def choose(editor: Editor) -> Iterator[Form]:
            for place, alike in enumerate(_places(places, editor)):
                for forms in alike:
                    for operator in (op for form in forms for op in form.replaced if is_tagged):
                        operator.origins = (Origin(f"{place}", "place"),)
                    if place in picks:
                        yield forms[picks[place]]

        def change(graph: Graph) -> list[Rewrite]:
            return apply_forms(graph.main, choose)

        return rebuild(self.best.built, self._compiler.target, change)

    def _try(self, places: Places, choices: Sequence[Picks]) -> list[_Tried]:
        """Measure as many of the choices as there are trials left, and leave out invalid ones."""
        choices, valid = choices[: max(self._left, 0)], list[Picks]()
        self._left -= len(choices)

        def files() -> Iterator[Built]:
            for picks in choices:
                with suppress(TosaToolsError):
                    built = self._rebuilt(places, picks, is_tagged=True)
                    if built.on_npu:
                        valid.append(picks)
                        yield built

        found = []
        for measured, picks in zip(self._compiler.measure(files()), valid, strict=True):
            self._note(measured)
            nodes = cycles_by_node(measured.run, measured.source) if measured.run.tflite else []
            cycles = Counter({int(x.node): x.cycles for x in nodes if x.op_type == "place"})
            found.append(_Tried(picks, self._score(measured), cycles))
        return found

    def _counts(self, places: Places) -> list[int]:
        return [len(alike[0]) for alike in _places(places, Editor(self.best.built.working.main))]

    def _improve(self, places: Places, share: float) -> bool:
        """Spend this share of the trials that are left, and return whether a form was taken."""
        kept = int(self._left * (1 - share))
        self._left -= kept
        tried = self._search(places)
        self._left += kept
        return self._accept(places, tried)

    def _search(self, places: Places) -> list[_Tried]:
        if self._left < 1 or not (every := self._counts(places)):
            return []
        self._left += 1  # Vela has measured the file as it is.
        if not (tried := self._try(places, [{}])):
            return []
        least = _LEAST_GAIN * tried[0].cycles.total() / len(every)
        counts = {at: every[at] for at, cycles in tried[0].cycles.most_common() if cycles > least}
        most = min(max(counts.values(), default=0), max(self._left - 1, 1))
        tried += self._try(
            places, [{at: n for at in counts if n < counts[at]} for n in range(most)]
        )
        ranked = {at: _by_gain(at, tried, least) for at in counts}
        combined = {at: forms[0] for at, forms in ranked.items() if forms}
        tried += self._try(places, [combined] * all(combined != each.picks for each in tried))
        for _ in range(_ROUNDS):
            best = min(tried, key=lambda each: each.score)
            changes = [
                (at, form) for at in counts for form in (None, *ranked[at][: 1 + _RUNNERS_UP])
            ]
            fresh = [_changed(best.picks, [change]) for change in changes]
            fresh = [x for x in fresh if all(x != each.picks for each in tried)]
            tried += (singles := self._try(places, fresh[: self._left // 2]))
            better = sorted((x for x in singles if x.score < best.score), key=lambda x: x.score)
            if not better:
                break
            moves = [x for each in reversed(better) for x in _moves(best.picks, each.picks)]
            tried += self._try(places, [_changed(best.picks, moves)] * (len(better) > 1))
        return tried

    def _fit_by_bands(self) -> bool:
        """Cut the layers at the peak into bands, if SRAM is over its budget."""
        budget, cost = self._compiler.sram, self.best.cost
        if not (budget and cost and cost.sram_bytes > budget):
            return False
        alive = tensors_at_peak(self.best.run, self.best.source)
        peak = {Origin(x.node, x.op_type) for x in alive if x.node and x.op_type}
        places, tried = partial(band_forms, peak=peak, budget=budget), list[_Tried]()
        counts = dict(enumerate(self._counts(places)))
        for form in range(max(counts.values(), default=0)):
            choices = [{at: form} for at in counts if form < counts[at]]
            self._left += len(choices)  # No limit holds, since nothing else makes the file fit.
            found = self._try(places, choices)
            best = min((each.score for each in tried), default=(inf, inf))
            tried += found
            if min((each.score for each in found), default=best) >= best or not best[0]:
                break
        return self._accept(places, tried)

    def _accept(self, places: Places, tried: Sequence[_Tried]) -> bool:
        """Go on from the best file whose firmware gives the same bytes as the plain file."""
        excess, score = self._score(self.best)
        better = [x for x in tried if x.score < (excess, score * (1 - _LEAST_GAIN))]
        for each in sorted(better, key=lambda x: x.score)[:_ROUNDS]:
            (measured,) = self._compiler.measure([self._rebuilt(places, each.picks, False)])
            if not measured.run.tflite or self._compiler.gives(measured.built, self._probes):
                added = measured.built.rewrites[len(self.best.built.rewrites) :]
                self._steps.append((places, set(added)))
                self.best = measured
                return True
        return False

    @cached_property
    def _probes(self) -> list[Probe]:
        return probes_for(self._plain.built)


def _apply_again(places: Places, taken: set[Rewrite], graph: Graph) -> list[Rewrite]:
    def choose(editor: Editor) -> Iterator[Form]:
        for forms in places(editor):
            yield from [form for form in forms if form.rewrite in taken][:1]

    return apply_forms(graph.main, choose)


def _places(places: Places, editor: Editor) -> list[list[Sequence[Form]]]:
    """Group the places that are to get the same form, as the steps of a recurrent layer are."""
    groups: dict[Hashable, list[Sequence[Form]]] = {}
    for forms in places(editor):
        key = *((form.name, form.setting) for form in forms), forms[0].replaced[0].origins
        key += tuple((op.kind, op.inputs[0].dtype, op.output.type_text) for op in forms[0].replaced)
        groups.setdefault(key, []).append(forms)
    return [*groups.values()]


def _by_gain(place: int, tried: Sequence[_Tried], least: float) -> list[int]:
    """List the forms that made a place itself faster, the best first."""
    plain, *others = tried
    cycles = {x.picks[place]: x.cycles[place] for x in others if place in x.picks and x.cycles}
    faster = (form for form in cycles if cycles[form] < plain.cycles[place] - least)
    return sorted(faster, key=cycles.__getitem__)


def _moves(before: Picks, after: Picks) -> list[tuple[int, int | None]]:
    return [(at, after.get(at)) for at in {*before, *after} if before.get(at) != after.get(at)]


def _changed(picks: Picks, moves: Sequence[tuple[int, int | None]]) -> Picks:
    return {at: form for at, form in {**picks, **dict(moves)}.items() if form is not None}
