"""Checks the restrictions that a target has beyond its profiles."""

from tosa_tools.diagnostics import Code
from tosa_tools.ir.graph import Block, Graph, Operator, Value
from tosa_tools.spec.types import DType
from tosa_tools.targets.hazards.search import find_hazards
from tosa_tools.targets.limits import exceeded_limits
from tosa_tools.targets.registry import Target
from tosa_tools.targets.vulkan import faulty_strides, repeated_outputs
from tosa_tools.validator.collector import Collector, Place


class TargetCheck:
    """Checks one block against a target."""

    def __init__(self, block: Block, target: Target, collector: Collector) -> None:
        self._block, self._target, self._collector = block, target, collector
        self._users = block.users() if target.is_integer else {}

    def check_inputs(self) -> None:
        for value in self._block.inputs:
            if self._is_refused(value) and value not in self._users:
                self._refuse_float(Place(self._block), value)
            if self._target.npu and value in self._block.outputs:
                message = "is both an input and an output; Vela needs an IDENTITY between the two"
                self._collector.fail(Place(self._block), Code.TARGET, message, value.name)

    def refuses_floats(self, place: Place, operator: Operator) -> bool:
        """Return whether an integer target rejects the operator for a float tensor, and report it.

        Each operator gets one diagnostic. A constant is covered by that of its consumer.
        """
        value = next(filter(self._is_refused, operator.inputs + operator.outputs), None)
        if value and not (operator.kind == "CONST" and value in self._users):
            self._refuse_float(place, value)
        return value is not None

    def check_npu(self, place: Place, operator: Operator) -> None:
        """Check the NPU's limits.

        The operator must be well formed, but its constants need not be.
        """
        npu = self._target.npu
        if npu is None or any(
            v.data is not None and v.data.shape != v.shape for v in operator.inputs
        ):
            return
        reasons = list(exceeded_limits(npu, operator))
        if not (reasons or npu.stores_int48) and self._stores_int48(operator):
            reasons = ["has INT48 only as a convolution's sum that one RESCALE alone reads"]
        for reason in reasons:
            self._collector.fail(place, Code.TARGET, f"{npu.name} {reason}")

    def check_vulkan(self, place: Place, operator: Operator) -> None:
        if self._target.is_vulkan and (strides := faulty_strides(operator)):
            message = (
                f"is wrong on NVIDIA's driver with stride {strides[0]}; allowed: powers of two"
            )
            self._collector.fail(place, Code.TARGET, message)

    def _is_refused(self, value: Value) -> bool:
        return self._target.is_integer and value.dtype.is_float

    def _refuse_float(self, place: Place, value: Value) -> None:
        message = f"is {value.dtype}, but target '{self._target.name}' has no float tensors"
        self._collector.fail(place, Code.TARGET, message, value.name)

    def _stores_int48(self, operator: Operator) -> bool:
        if operator.kind == "RESCALE":
            source = operator.inputs[0]
            return source.dtype is DType.INT48 and source.producer is None
        return operator.kind != "CONST" and any(
            value in self._block.outputs
            or [user.kind for user in self._users.get(value, ())] != ["RESCALE"]
            for value in operator.outputs
            if value.dtype is DType.INT48
        )


def _is_searchable(operator: Operator) -> bool:
    """Return whether the operator has only integers, and all of its settings are constant."""
    settings = set(operator.inputs) - set(operator.data_inputs)
    return not operator.touches_floats and all(value.data is not None for value in settings)


def check_hazards(graph: Graph, target: Target, collector: Collector) -> None:
    """Report what Arm's tools would miscompile. That takes a graph which is valid TOSA."""
    if any(error.code is not Code.TARGET for error in collector.report().errors):
        return
    if target.is_vulkan:
        outputs = [(value.name, value) for value in graph.main.outputs]
        for index in repeated_outputs(outputs):
            message = "repeats another output, and Arm's emulation layer writes only one of them"
            collector.fail(Place(graph.main), Code.TARGET, message, outputs[index][0])
    if target.npu is None:
        return
    for block in graph.blocks:
        if all(map(_is_searchable, block.operators)):
            indices = {operator: index for index, operator in enumerate(block.operators)}
            for hazard in find_hazards(target.npu, block):
                message = f"Vela, for the {target.npu.name}, {hazard.reason}"
                collector.fail(Place(block, indices[hazard.operator]), Code.TARGET, message)
