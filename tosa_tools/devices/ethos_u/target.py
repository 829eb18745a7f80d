"""Defines the target for an Ethos-U."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass

from tosa_tools.devices.ethos_u.npus import Npu
from tosa_tools.devices.target import Target
from tosa_tools.ir.graph import Block, Graph, Operator, Value
from tosa_tools.spec.types import DType
from tosa_tools.validator.collector import Place


@dataclass(frozen=True)
class EthosU(Target):
    """Imports its limits, rewrites and hazards late, since most commands need none."""

    npu: Npu

    def takes(self, kind: str, dtype: DType) -> bool:
        return super().takes(kind, dtype) and self.npu.takes(kind, dtype)

    def legalize(self, graph: Graph) -> None:
        from tosa_tools.devices.ethos_u.rules import legalize

        legalize(graph, self.npu)

    def avoid_hazards(self, graph: Graph) -> None:
        from tosa_tools.devices.ethos_u.rules import avoid_hazards

        avoid_hazards(graph, self.npu)

    def advice(self, graph: Graph) -> Iterable[str]:
        from tosa_tools.devices.ethos_u.advice import advice_on_cost

        return advice_on_cost(graph)

    def input_faults(self, block: Block, value: Value) -> Iterator[str]:
        if value in block.outputs:
            yield "is both an input and an output; Vela needs an IDENTITY between the two"

    def operator_faults(
        self, block: Block, operator: Operator, users: Mapping[Value, Sequence[Operator]]
    ) -> Iterable[str]:
        """List the limits that it exceeds. Its constants need not be well formed."""
        from tosa_tools.devices.ethos_u.limits import exceeded_limits

        if any(v.data is not None and v.data.shape != v.shape for v in operator.inputs):
            return ()
        reasons = list(exceeded_limits(self.npu, operator))
        if not (reasons or self.npu.stores_int48) and _stores_int48(block, operator, users):
            reasons = ["has INT48 only as a convolution's sum that one RESCALE alone reads"]
        return [f"{self.npu.name} {reason}" for reason in reasons]

    def hazards(self, graph: Graph) -> Iterator[tuple[Place, str, str | None]]:
        from tosa_tools.devices.ethos_u.hazards.find import find_hazards

        for block in graph.blocks:
            if all(map(_is_searchable, block.operators)):
                indices = {operator: index for index, operator in enumerate(block.operators)}
                for hazard in find_hazards(self.npu, block):
                    message = f"Vela, for the {self.npu.name}, {hazard.reason}"
                    yield Place(block, indices[hazard.operator]), message, None


def npu_of(target: Target) -> Npu | None:
    return target.npu if isinstance(target, EthosU) else None


def _stores_int48(
    block: Block, operator: Operator, users: Mapping[Value, Sequence[Operator]]
) -> bool:
    if operator.kind == "RESCALE":
        source = operator.inputs[0]
        return source.dtype is DType.INT48 and source.producer is None
    return operator.kind != "CONST" and any(
        value in block.outputs or [user.kind for user in users.get(value, ())] != ["RESCALE"]
        for value in operator.outputs
        if value.dtype is DType.INT48
    )


def _is_searchable(operator: Operator) -> bool:
    """Return whether the operator has only integers, and all of its settings are constant."""
    settings = set(operator.inputs) - set(operator.data_inputs)
    return not operator.touches_floats and all(value.data is not None for value in settings)
