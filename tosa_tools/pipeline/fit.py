"""Defines what a file is built from. It imports little, since a float model needs no quantiser."""

from dataclasses import dataclass
from typing import TYPE_CHECKING

from tosa_tools.ir.graph import Graph
from tosa_tools.quantizer.planning.config import QuantConfig

if TYPE_CHECKING:
    from tosa_tools.quantizer.driver import Caches


@dataclass(frozen=True, repr=False)
class Fit:
    """Holds a float graph, and the statistics of all but the `held_out` samples."""

    graph: Graph
    config: QuantConfig
    caches: "Caches | None" = None  # Only a calibrated graph is built more than once.
    held_out: frozenset[int] = frozenset()
