"""Checks the restrictions that a device has beyond its profiles."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Protocol

from tosa_tools.ir.graph import Block, Graph, Operator, Value
from tosa_tools.support.diagnostics import Code
from tosa_tools.validator.collector import Collector, Place


class Device(Protocol):
    """Tells the validator what a kind of device refuses or gets wrong."""

    @property
    def name(self) -> str: ...

    @property
    def features(self) -> frozenset[str]: ...

    @property
    def is_integer(self) -> bool: ...

    def input_faults(self, block: Block, value: Value) -> Iterable[str]: ...

    def operator_faults(
        self, block: Block, operator: Operator, users: Mapping[Value, Sequence[Operator]]
    ) -> Iterable[str]:
        """Say what is wrong with a well-formed operator. `users` are those of an integer device."""

    def hazards(self, graph: Graph) -> Iterable[tuple[Place, str, str | None]]:
        """Give the place, the message and the tensor of what its tools would miscompile."""


class TargetCheck:
    """Checks one block against a device, if there is one."""

    def __init__(self, block: Block, device: Device | None, collector: Collector) -> None:
        self._block, self._device, self._collector = block, device, collector
        self._users = block.users() if device and device.is_integer else {}

    def check_inputs(self) -> None:
        place = Place(self._block)
        for value in self._block.inputs:
            if self._is_refused(value) and value not in self._users:
                self._refuse_float(place, value)
            for message in self._device.input_faults(self._block, value) if self._device else ():
                self._collector.fail(place, Code.TARGET, message, value.name)

    def refuses_floats(self, place: Place, operator: Operator) -> bool:
        """Return whether an integer target rejects the operator for a float tensor, and report it.

        Each operator gets one diagnostic. A constant is covered by that of its consumer.
        """
        value = next(filter(self._is_refused, operator.inputs + operator.outputs), None)
        if value and not (operator.kind == "CONST" and value in self._users):
            self._refuse_float(place, value)
        return value is not None

    def check_operator(self, place: Place, operator: Operator) -> None:
        if self._device:
            for message in self._device.operator_faults(self._block, operator, self._users):
                self._collector.fail(place, Code.TARGET, message)

    def _is_refused(self, value: Value) -> bool:
        return value.dtype.is_float and self._device is not None and self._device.is_integer

    def _refuse_float(self, place: Place, value: Value) -> None:
        assert self._device
        message = f"is {value.dtype}, but target '{self._device.name}' has no float tensors"
        self._collector.fail(place, Code.TARGET, message, value.name)


def check_hazards(graph: Graph, device: Device, collector: Collector) -> None:
    """Report what the device's tools would miscompile. That takes a graph which is valid TOSA."""
    if all(error.code is Code.TARGET for error in collector.report().errors):
        for place, message, tensor in device.hazards(graph):
            collector.fail(place, Code.TARGET, message, tensor)
