"""Describes a model's inputs and outputs as firmware sees them."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from tosa_tools.data.stored import stored_dtype
from tosa_tools.errors import CompilationError
from tosa_tools.ir.graph import Graph, Value
from tosa_tools.ir.provenance import Port, Record
from tosa_tools.ir.quant_params import QuantParams
from tosa_tools.spec.types import DType, Shape

_FIRMWARE_TYPES = (DType.BOOL, DType.INT8, DType.INT16, DType.INT32)
_FLOAT32 = np.finfo(np.float32)


@dataclass(frozen=True)
class DevicePort:
    role: str  # 'input' or 'output'.
    index: int
    value: Value
    dtype: np.dtype[Any]  # Unsigned where ONNX's tensor is.
    params: QuantParams | None
    perm: Shape | None
    range: tuple[int, int] | None


@dataclass(frozen=True)
class Interface:
    inputs: list[DevicePort]
    outputs: list[DevicePort]
    states: list[tuple[DevicePort, DevicePort]]  # Each input, with the output that feeds it.


def interface_of(graph: Graph) -> Interface:
    record = graph.record or Record()
    inputs = [_port("input", i, v, record.inputs) for i, v in enumerate(graph.main.inputs)]
    outputs = [_port("output", i, v, record.outputs) for i, v in enumerate(graph.main.outputs)]
    by_name = {port.value.name: port for port in outputs}
    states = [
        (port, by_name[name])
        for port in inputs
        if (name := record.states.get(port.value.name)) in by_name
    ]
    for state, output in states:
        _check_state(state, output)
    return Interface(inputs, outputs, states)


def _port(role: str, index: int, value: Value, ports: dict[str, Port]) -> DevicePort:
    if value.dtype not in _FIRMWARE_TYPES:
        raise CompilationError(f"{role} '{value.name}' is {value.dtype}, which C has no type for")
    port = ports.get(value.name)
    params, perm = (port.params, port.perm) if port else (None, None)
    if params:
        low, high = value.dtype.limits
        is_usable = float(_FLOAT32.tiny) <= params.scale <= float(_FLOAT32.max)
        if not (is_usable and low <= params.zero_point <= high):
            raise CompilationError(
                f"{role} '{value.name}' has scale {params.scale} and zero point "
                f"{params.zero_point}, which a TFLite file cannot hold"
            )
    return DevicePort(
        role, index, value, stored_dtype(value, port), params, perm, port.range if port else None
    )


def _check_state(state: DevicePort, output: DevicePort) -> None:
    are_both_real = state.params and output.params
    is_same_form = (state.dtype, state.params) == (output.dtype, output.params)
    if state.value.shape != output.value.shape or not (are_both_real or is_same_form):
        raise CompilationError(
            f"the file feeds output {output.value!r} back to input {state.value!r}, "
            "which it does not fit"
        )
