"""Groups the nodes that compute each compared tensor, and picks the one to report for it."""

from collections.abc import Collection, Hashable, Sequence
from dataclasses import dataclass

import onnx

from tosa_tools.ir.provenance import Origin

_WEIGHTED = ("Conv", "MatMul", "Gemm", "LSTM", "GRU", "RNN", "Einsum", "Attention")


@dataclass(frozen=True, eq=False)
class TracedNode:
    """Describes a node of the reference that ran.

    `reads` and `writes` hold tensor names, or any other key for a tensor without a name.
    """

    origin: Origin
    reads: Sequence[Hashable]
    writes: Sequence[Hashable]
    is_constant: bool = False
    node: onnx.NodeProto | None = None


@dataclass(frozen=True)
class Group:
    """Holds the nodes between the nearest compared tensors and `tensor`, in graph order.

    `lead` is the node that reports name for the group.
    """

    tensor: str
    lead: Origin
    steps: Sequence[TracedNode]

    @property
    def fused(self) -> list[str]:
        origins = dict.fromkeys(step.origin for step in self.steps)
        return [origin.node for origin in origins if origin != self.lead]

    @property
    def op_types(self) -> set[str]:
        return {step.origin.op_type for step in self.steps}


def find_groups(steps: Sequence[TracedNode], compared: Collection[str]) -> dict[str, Group]:
    behind: dict[Hashable, frozenset[int]] = {}
    groups: dict[str, Group] = {}
    for index, step in enumerate(steps):
        members = frozenset({index}).union(*(behind.get(key, ()) for key in step.reads))
        for key in step.writes:
            behind.pop(key, None)
            if isinstance(key, str) and key in compared:
                found = [steps[member] for member in sorted(members)]
                groups.setdefault(key, Group(key, _lead(found), found))
            elif step.reads and not step.is_constant:
                behind[key] = members
    return groups


def _lead(steps: Sequence[TracedNode]) -> Origin:
    """Return the last node with weights, or else the last that is not a Q/DQ node."""
    origins = list(dict.fromkeys(step.origin for step in steps))
    weighted = [o for o in origins if any(word in o.op_type for word in _WEIGHTED)]
    if len(weighted) > 1 and origins[-1].op_type == "If":
        return origins[-1]  # Tensors inside a branch chosen at run time are not compared.
    working = [o for o in origins if o.op_type not in ("QuantizeLinear", "DequantizeLinear")]
    return (weighted or working or origins)[-1]
