"""Runs an operator in another element type, where onnxruntime has no kernel for its own."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from onnx.defs import OpSchema

from tosa_tools.reference.ort.runtime import Kernels, NodeCall, OrtError
from tosa_tools.spec.types import is_float

_INTEGER_FALLBACKS = ("int32", "uint32", "int64", "float64", "float32")
_NO_KERNEL = ("Could not find an implementation", "does not support double", "Unsupported input")
_ONNX_NAMES = {"float32": "float", "float64": "double"}
# The results of these operators depend on the width of the type, so it cannot be changed.
_TYPE_BOUND = ("BitCast", "QuantizeLinear", "QLinearConv", "QLinearMatMul")


def run_widening(kernels: Kernels, call: NodeCall) -> list[Any]:
    try:
        return kernels.run(call)
    except OrtError as error:
        if not any(phrase in str(error) for phrase in _NO_KERNEL):
            raise
        for wider, own_types in _alternatives(call):
            try:
                results = kernels.run(wider)
            except OrtError:
                continue
            with np.errstate(all="ignore"):
                pairs = zip(results, own_types, strict=True)
                return [x if x is None or own is None else x.astype(own) for x, own in pairs]
        raise


def _alternatives(call: NodeCall) -> Iterator[tuple[NodeCall, list[Any]]]:
    """Yield the call with one type parameter changed, and the type to cast each output back to."""
    schema = call.schema
    if schema is None or call.op_type in _TYPE_BOUND:
        return
    takes = _parameters(schema.inputs, len(call.inputs))
    gives = _parameters(schema.outputs, len(call.outputs))
    for constraint in schema.type_constraints:
        name = constraint.type_param_str
        bound = [i for i, x in enumerate(call.inputs) if takes[i] == name and hasattr(x, "dtype")]
        if not bound:
            continue
        own = call.inputs[bound[0]].dtype
        for other in ("float32",) if is_float(own) else _INTEGER_FALLBACKS:
            if f"tensor({_ONNX_NAMES.get(other, other)})" not in constraint.allowed_type_strs:
                continue
            with np.errstate(all="ignore"):
                inputs = [x.astype(other) if i in bound else x for i, x in enumerate(call.inputs)]
            if is_float(own) or all(np.array_equal(inputs[i], call.inputs[i]) for i in bound):
                yield replace(call, inputs=inputs), [own if t == name else None for t in gives]


def _parameters(formals: Sequence[OpSchema.FormalParameter], count: int) -> list[str]:
    """Return the type parameters of `count` arguments. The last formal one may be variadic."""
    return [formals[min(index, len(formals) - 1)].type_str for index in range(count)]
