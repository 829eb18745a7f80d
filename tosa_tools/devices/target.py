"""Defines a kind of device. The converter and the validator both ask it what it takes."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field

from tosa_tools.ir.graph import Block, Graph, Operator, Value
from tosa_tools.spec.profiles import PRO_FP
from tosa_tools.spec.types import DType
from tosa_tools.support.errors import InvalidModelError
from tosa_tools.support.messages import Message, Option
from tosa_tools.validator.checks import validate_graph
from tosa_tools.validator.collector import Place


@dataclass(frozen=True)
class Target:
    """By itself, it takes all that its profiles and extensions allow."""

    name: str
    features: frozenset[str]
    has_cpu: bool = field(default=False, kw_only=True)  # That runs what the device cannot.

    @property
    def is_integer(self) -> bool:
        """Return whether the target takes no float tensor at all."""
        return PRO_FP not in self.features

    @property
    def has_control_flow(self) -> bool:
        return "EXT-CONTROLFLOW" in self.features

    @property
    def avoids_control_flow(self) -> bool:
        """Return whether loops are unrolled by default. Vela calls its loops experimental."""
        return self.is_integer

    @property
    def legalizes_floats(self) -> bool:
        """Return whether `legalize` has work to do in a graph that stays float."""
        return False

    def takes(self, kind: str, dtype: DType) -> bool:
        """Return whether the target has this operator at all, for data of this type."""
        return not (dtype.is_float and self.is_integer)

    def legalize(self, graph: Graph) -> None:
        """Rewrite what the device lacks. A float tensor may yet become any integer type."""

    def avoid_hazards(self, graph: Graph) -> None:
        """Rewrite what its tools would get wrong. No pass may follow, since any could undo this."""

    def advice(self, graph: Graph) -> Iterable[str]:
        """Say what will make a valid, finalised graph slow on the device."""
        return ()

    def input_faults(self, block: Block, value: Value) -> Iterable[str]:
        return ()

    def operator_faults(
        self, block: Block, operator: Operator, users: Mapping[Value, Sequence[Operator]]
    ) -> Iterable[str]:
        return ()

    def hazards(self, graph: Graph) -> Iterable[tuple[Place, str, str | None]]:
        return ()

    def require_suited(self, graph: Graph) -> None:
        """Raise InvalidModelError unless the device can run a graph that is valid TOSA."""
        if not (report := validate_graph(graph, device=self)).ok:
            remedy = Option("target", self.name, "convert")
            headline = Message(
                f"the model does not suit target '{self.name}'; make it with ", remedy
            )
            raise InvalidModelError(headline, report.errors)
