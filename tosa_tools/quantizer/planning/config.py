"""Holds everything but the graph that decides which integer graph is written."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace

from tosa_tools.devices.target import Target
from tosa_tools.ir.graph import Value
from tosa_tools.quantizer.calibration.statistics import Statistics
from tosa_tools.quantizer.planning.precision import GIVEN_SCALES, Precisions
from tosa_tools.spec.types import DType


@dataclass(frozen=True)
class QuantConfig:
    """Without statistics, only the model's own scales and what they prove are known."""

    target: Target
    statistics: Statistics | None = None
    precisions: Precisions = GIVEN_SCALES
    io_types: Mapping[str, DType] = field(default_factory=dict)  # Those that the user fixed.

    @property
    def is_calibrated(self) -> bool:
        return self.statistics is not None

    def is_stored_as_integer(self, port: str) -> bool:
        """Return whether a float input or output becomes an integer one, once it has a scale."""
        return self.target.is_integer or port in self.io_types

    def for_copy(self, copies: Mapping[Value, Value]) -> "QuantConfig":
        """Return the same configuration for a clone of the graph."""
        statistics = self.statistics and self.statistics.for_copy(copies)
        return replace(self, statistics=statistics, precisions=self.precisions.for_copy(copies))
