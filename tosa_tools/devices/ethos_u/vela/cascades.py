"""Finds the cascades that Vela has scheduled wrongly.

In a cascade, a run of operations take turns at a few rows each, through rolling buffers. Whether
there is one depends on the memory, so no search of the graph can tell.
"""

from collections import Counter
from collections.abc import Mapping, Sequence

from tosa_tools.devices.ethos_u.simulator.commands import Operation
from tosa_tools.devices.ethos_u.simulator.layout import FeatureMap
from tosa_tools.devices.ethos_u.simulator.traps import TrapError


def check_cascades(operations: Sequence[Operation], owners: Mapping[int, str]) -> None:
    """`owners` maps the position of each stripe to the id of the operation that it is a part of."""
    stripes = [(owners[each.position], each) for each in operations if each.position in owners]
    remaining = Counter(owner for owner, _ in stripes)
    cascade: list[tuple[str, Operation]] = []
    unfinished: set[str] = set()
    for owner, stripe in stripes:
        cascade.append((owner, stripe))
        remaining[owner] -= 1
        (unfinished.add if remaining[owner] else unfinished.discard)(owner)
        if not unfinished:
            if _overwrites_rows(cascade):
                raise TrapError("overwrites rows of a rolling buffer before they are read")
            cascade = []


def _rows(x: FeatureMap) -> list[tuple[int, int]]:
    """Identify each row by its region and its address."""
    return [(x.region, address) for address in x.row_addresses()]


def _overwrites_rows(cascade: Sequence[tuple[str, Operation]]) -> bool:
    """Return whether an operation reads a row that another than its producer wrote last.

    An elementwise operation may work in place, so that three operations share one buffer. Vela
    then lets the first run ahead as far as the second allows, and forgets the third. It also
    forgets that a SLICE makes the second write other rows than it reads.
    """
    order = list(dict.fromkeys(owner for owner, _ in cascade))
    producers = dict(zip(order[1:], order, strict=False))
    writers: dict[tuple[int, int], str] = {}
    for owner, stripe in cascade:
        written = _rows(stripe.output) if stripe.output else []
        for read in (_rows(x.feature_map) for x in stripe.inputs):
            is_shifted = read != written and not set(read).isdisjoint(written)
            if is_shifted or {*map(writers.get, read)} - {None, producers.get(owner)}:
                return True
        writers |= dict.fromkeys(written, owner)
    return False
