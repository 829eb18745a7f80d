"""Which nodes lie behind each compared tensor, and which of them answers for it."""

from collections.abc import Collection, Hashable, Sequence
from dataclasses import dataclass

import onnx

from tosa_tools.ir.provenance import Origin

_WEIGHTED = ("Conv", "MatMul", "Gemm", "LSTM", "GRU", "RNN", "Einsum", "Attention")


@dataclass(frozen=True, eq=False)
class TracedNode:
    """A node of the reference. A key is a tensor's name, or whatever stands for a nameless one."""

    origin: Origin
    reads: Sequence[Hashable]
    writes: Sequence[Hashable]
    is_constant: bool = False
    node: onnx.NodeProto | None = None


@dataclass(frozen=True)
class Group:
    """The nodes from the nearest compared tensors to this one, in graph order."""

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
    """The node with the weights. Failing that, the last that does more than change the grid."""
    origins = list(dict.fromkeys(step.origin for step in steps))
    weighted = [o for o in origins if any(word in o.op_type for word in _WEIGHTED)]
    if len(weighted) > 1 and origins[-1].op_type == "If":
        return origins[-1]  # A branch that is chosen at run time cannot be seen into.
    working = [o for o in origins if o.op_type not in ("QuantizeLinear", "DequantizeLinear")]
    return (weighted or working or origins)[-1]
