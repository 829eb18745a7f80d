"""Holds the result of a layer-by-layer comparison."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from tosa_tools.comparison.layers.metrics import Layer
from tosa_tools.ir.provenance import Origin
from tosa_tools.spec.types import Array

_NEGLIGIBLE_DB = 120.0  # The rounding of fp32, in a layer that only moves data.
_MASKED_OUT_SHARE = 0.25


@dataclass(frozen=True)
class Skipped:
    """Describes a node that was not compared: 'fused' with others, or 'folded' to a constant."""

    origin: Origin
    reason: str
    into: str | None  # The layer whose metrics cover it.

    def to_json(self) -> dict[str, Any]:
        return vars(self.origin) | {"reason": self.reason, "into": self.into}


@dataclass
class LayerReport:
    layers: list[Layer]  # In graph order.
    not_compared: list[Skipped]
    is_quantized: bool
    arrays: dict[str, tuple[Array, Array]]  # Reference and candidate of the worst layers.
    warnings: list[str]
    repro: list[Path] = field(default_factory=list)  # The files that were written.
    samples: int = 0

    @property
    def first_divergence(self) -> Layer | None:
        return next((layer for layer in self.layers if not layer.ok), None)

    @property
    def unjudged(self) -> list[Layer]:
        """Return the layers that could not run, or much of whose error only saturation explains."""
        masked_out = (layer for layer in self.layers if layer.ok and layer.masked_out)
        return [
            layer for layer in masked_out if layer.masked_out >= _MASKED_OUT_SHARE * layer.elements
        ]

    @property
    def ranking(self) -> list[Layer]:
        """Return the layers of a quantised model that add noise, the noisiest first."""
        noisy = {x: x.own.snr_db for x in self.layers if x.own and x.own.snr_db < _NEGLIGIBLE_DB}
        return sorted(noisy, key=noisy.__getitem__) if self.is_quantized else []

    def to_json(self) -> dict[str, Any]:
        first = self.first_divergence
        return {
            "first_divergence": first.place() if first else None,
            "layers": [layer.to_json() for layer in self.layers],
            "layer_samples": self.samples,
            "noise_ranking": [
                layer.place() | {"own_snr_db": layer.to_json()["own_snr_db"]}
                for layer in self.ranking
            ],
            "not_compared": [node.to_json() for node in self.not_compared],
            "repro": [str(path) for path in self.repro],
        }
