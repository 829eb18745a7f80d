"""Accumulates the error metrics of each layer over the samples."""

from dataclasses import dataclass, field
from typing import Any

from tosa_tools.comparison.metrics import finite_or_none
from tosa_tools.metrics.errors import TensorError
from tosa_tools.reference.layers import Group
from tosa_tools.spec.types import Shape


@dataclass(eq=False)
class Layer:
    """Holds the metrics of a tensor that both models have, and the nodes that compute it."""

    group: Group
    shape: Shape
    step: float | None = None  # The largest quantisation scale of the values that hold it.
    problem: str | None = None  # Why the values could not be compared.
    total: TensorError = field(
        default_factory=TensorError
    )  # In a normal run, with the inherited error.
    own: TensorError | None = None  # On the reference's inputs. None if that run did not get here.
    failed_samples: int = 0  # Those on which rounding does not explain its own error.
    gain: float | None = None  # A factor by which all its channels are off.
    offset: float | None = None  # An amount by which all its channels are off.
    elements: int = 0  # Over the samples on which its own error was measured.
    masked_out: int = 0  # Of those, the ones whose error only saturation inside can explain.
    saturated: int = 0  # Elements of the reference outside the quantised range.
    drifts: bool = False  # Whether the normal run is beyond the tolerance.
    worst_sample: str | None = None

    @property
    def node(self) -> str:
        return self.group.lead.node

    @property
    def op_type(self) -> str:
        return self.group.lead.op_type

    @property
    def tensor(self) -> str:
        return self.group.tensor

    @property
    def fused(self) -> list[str]:
        return self.group.fused

    @property
    def ok(self) -> bool:
        is_systematic = self.gain is not None or self.offset is not None
        return not (self.problem or self.failed_samples or is_systematic)

    @property
    def status(self) -> str:
        return "diverges" if not self.ok else "inherits" if self.drifts else "ok"

    @property
    def snr_db(self) -> float | None:
        return None if self.problem else self.total.snr_db

    @property
    def own_snr_db(self) -> float | None:
        return self.own.snr_db if self.own else None

    def place(self) -> dict[str, Any]:
        return {"node": self.node, "op_type": self.op_type, "tensor": self.tensor}

    def to_json(self) -> dict[str, Any]:
        return self.place() | {
            "ok": self.ok,
            "status": self.status,
            "shape": list(self.shape),
            "problem": self.problem,
            "snr_db": finite_or_none(self.snr_db),
            "max_abs_error": None if self.problem else self.total.largest,
            "own_snr_db": finite_or_none(self.own_snr_db),
            "own_max_abs_error": self.own.largest if self.own else None,
            "non_finite_mismatches": self.total.mismatches,
            "step": self.step,
            "saturated": self.saturated,
            "gain": self.gain,
            "offset": self.offset,
            "worst_sample": self.worst_sample,
            "fused": self.fused,
        }
