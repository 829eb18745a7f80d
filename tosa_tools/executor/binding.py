"""Prepares an operator's kernel, even if its constant operands arrive only at run time."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import tosa_tools.executor.kernels  # noqa: F401  # Fills KERNELS.
from tosa_tools.executor.kernels.registry import KERNELS, Kernel, KernelError, unpredictable
from tosa_tools.ir.graph import Operator, Value
from tosa_tools.ir.qdq import spec_of
from tosa_tools.spec.checking import infer_shape
from tosa_tools.spec.declaration import Call, Trait
from tosa_tools.spec.types import Array
from tosa_tools.support.diagnostics import Code

# The positions of the operands that each kernel reads when it is prepared.
_SETTINGS = {
    kind: tuple(index for index, operand in enumerate(spec_of(kind).inputs) if operand.constant)
    for kind in KERNELS
}


def bind(operator: Operator) -> tuple[Kernel, list[Value]]:
    """Return the operator's kernel, and the values to call it with."""
    inputs, settings = operator.inputs, _SETTINGS[operator.kind]
    if not settings:
        return _prepare(operator), inputs
    if any(inputs[index].data is None for index in settings):
        return _prepare_late(operator, settings), inputs
    return _prepare(operator), [v for index, v in enumerate(inputs) if index not in settings]


def _prepare(operator: Operator) -> Kernel:
    kernel = KERNELS[operator.kind].prepare(operator)
    if operator.output.shape or not operator.has(Trait.ELEMENTWISE):
        return kernel
    # At rank 0 numpy gives scalars, which cannot be updated in place.
    return lambda *arrays: kernel(*(x.reshape(1) for x in arrays)).reshape(())


def _prepare_late(operator: Operator, settings: tuple[int, ...]) -> Kernel:
    latest: dict[tuple[bytes, ...], Kernel] = {}

    def run(*arrays: Array) -> Any:
        key = tuple(arrays[index].tobytes() for index in settings)
        if (kernel := latest.get(key)) is None:
            kernel = _prepare(_with_constant_operands(operator, settings, arrays))
            latest.clear()
            latest[key] = kernel
        return kernel(*(x for index, x in enumerate(arrays) if index not in settings))

    return run


def _with_constant_operands(
    operator: Operator, settings: tuple[int, ...], arrays: Sequence[Array]
) -> Operator:
    """Copy the operator with these operands as constants, and check their values."""
    inputs = [
        replace(value, data=arrays[index].copy()) if index in settings else value
        for index, value in enumerate(operator.inputs)
    ]
    call = Call(inputs, operator.attributes)
    shape = infer_shape(operator.spec, call)
    if call.diagnostics:
        first = call.diagnostics[0]
        raise (unpredictable if first.code is Code.UNPREDICTABLE else KernelError)(first.message)
    if shape != operator.output.shape:
        raise KernelError(
            f"its operands give shape {list(shape or ())}, "
            f"but the output is declared as {list(operator.output.shape)}"
        )
    return replace(operator, inputs=inputs)
