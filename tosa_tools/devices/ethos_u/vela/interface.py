"""Checks that a TFLite file and C can hold a model's inputs and outputs."""

from collections.abc import Collection

import numpy as np

from tosa_tools.runtime.ports import Port, Signature
from tosa_tools.spec.types import DType
from tosa_tools.support.errors import CompilationError

_FIRMWARE_TYPES = (DType.BOOL, DType.INT8, DType.INT16, DType.INT32)
_FLOAT32 = np.finfo(np.float32)


def state_ports(signature: Signature) -> list[tuple[Port, Port]]:
    """List each state's input, with the output that feeds it."""
    outputs, states = {port.name: port for port in signature.outputs}, signature.states
    return [(port, outputs[states[port.name]]) for port in signature.inputs if port.name in states]


def check_interface(signature: Signature) -> None:
    check_ports(signature, _FIRMWARE_TYPES)


def check_ports(signature: Signature, dtypes: Collection[DType]) -> None:
    for port in signature.inputs + signature.outputs:
        _check_port(port, dtypes)
    for state, output in state_ports(signature):
        are_both_real = state.params and output.params
        is_same_form = (state.stored_dtype, state.params) == (output.stored_dtype, output.params)
        if state.shape != output.shape or not (are_both_real or is_same_form):
            raise CompilationError(
                f"the file feeds output {output.value!r} back to input {state.value!r}, "
                "which it does not fit"
            )


def _check_port(port: Port, dtypes: Collection[DType]) -> None:
    what = f"{port.role} '{port.name}'"
    if port.value.dtype not in dtypes:
        raise CompilationError(f"{what} is {port.dtype}, which C has no type for")
    if params := port.params:
        low, high = port.value.dtype.limits
        is_usable = float(_FLOAT32.tiny) <= params.scale <= float(_FLOAT32.max)
        if not (is_usable and low <= params.zero_point <= high):
            raise CompilationError(
                f"{what} has scale {params.scale} and zero point {params.zero_point}, "
                "which a TFLite file cannot hold"
            )
