"""Collects diagnostics, and checks the graph's requirements against the device."""

from dataclasses import replace
from typing import NamedTuple

from tosa_tools.ir.graph import Block, Graph, Operator
from tosa_tools.ir.provenance import Origin
from tosa_tools.spec.declaration import Demand
from tosa_tools.spec.profiles import (
    EXTENSIONS,
    LEVEL_8K,
    LEVEL_NONE,
    PROFILES,
    Level,
    Need,
    is_met,
    smallest_cover,
)
from tosa_tools.support.diagnostics import Code, Diagnostic
from tosa_tools.validator.report import Report, Requirements

_MAX_SOURCE = 500  # Characters; each diagnostic of an operator repeats them.


class Place(NamedTuple):
    """Locates a block, or the operator at `position` in it."""

    block: Block
    position: int | None = None

    @property
    def operator(self) -> Operator | None:
        return None if self.position is None else self.block.operators[self.position]


def source_of(operator: Operator | None) -> str | None:
    if operator is None:
        return None
    if origin := operator.origin:
        return str(Origin(origin.node[:_MAX_SOURCE], origin.op_type[:_MAX_SOURCE]))
    return operator.location[:_MAX_SOURCE] or None


class Collector:
    def __init__(self, graph: Graph, features: frozenset[str], level: Level) -> None:
        self._features, self._level = features, level
        self._needs: dict[Need, bool] = {}
        self._fits_8k = True
        blocks = {block.name: block for block in reversed(graph.blocks)}
        self._order = {name: index for index, name in enumerate(reversed(blocks))}
        self._diagnostics = [_with_source(diagnostic, blocks) for diagnostic in graph.diagnostics]

    def fail(self, place: Place, code: Code, message: str, tensor: str | None = None) -> None:
        self.add(place, Diagnostic(code, message, tensor=tensor))

    def add(self, place: Place, diagnostic: Diagnostic) -> None:
        operator = place.operator
        kind, source = operator.kind if operator else None, source_of(operator)
        self._diagnostics.append(
            replace(
                diagnostic,
                operator=kind,
                block=place.block.name,
                index=place.position,
                source=source,
            )
        )

    def demand(self, place: Place, demand: Demand, tensor: str | None = None) -> None:
        limit, amount, what = demand
        if amount <= getattr(LEVEL_8K, limit):
            return
        self._fits_8k = False
        if amount > (most := getattr(self._level, limit)):
            message = f"{what} is {amount}, but level {self._level.name} allows at most {most}"
            self.fail(place, Code.LEVEL, message, tensor)

    def has(self, wanted: Need) -> bool:
        """Record that the graph needs these features, and return whether the device has them."""
        if wanted not in self._needs:
            self._needs[wanted] = is_met(wanted, self._features)
        return self._needs[wanted]

    def need(self, place: Place, wanted: Need, tensor: str | None = None) -> None:
        if self.has(wanted):
            return
        missing = [choice - self._features for choice in wanted]
        fewest = min(map(len, missing))
        choices = dict.fromkeys(" and ".join(sorted(m)) for m in missing if len(m) == fewest)
        allowed = ", ".join(name for name in (*PROFILES, *EXTENSIONS) if name in self._features)
        message = f"needs {' or '.join(choices)}; allowed: {allowed or 'nothing'}"
        self.fail(place, Code.PROFILE, message, tensor)

    def report(self) -> Report:
        needed = smallest_cover(self._needs, self._features)
        requires = Requirements(
            tuple(name for name in PROFILES if name in needed),
            tuple(name for name in EXTENSIONS if name in needed),
            (LEVEL_8K if self._fits_8k else LEVEL_NONE).name,
        )
        return Report(sorted(dict.fromkeys(self._diagnostics), key=self._file_order), requires)

    def _file_order(self, diagnostic: Diagnostic) -> tuple[int, int]:
        block = -1 if diagnostic.block is None else self._order.get(diagnostic.block, -1)
        return block, -1 if diagnostic.index is None else diagnostic.index


def _with_source(diagnostic: Diagnostic, blocks: dict[str, Block]) -> Diagnostic:
    block = blocks.get(diagnostic.block or "")
    if block is None or diagnostic.index is None or diagnostic.index >= len(block.operators):
        return diagnostic
    return replace(diagnostic, source=source_of(block.operators[diagnostic.index]))
