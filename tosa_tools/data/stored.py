"""A TOSA file's own inputs and outputs, as data is read for them and written from them."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from tosa_tools.data.coercion import Expected
from tosa_tools.ir.graph import Graph, Value
from tosa_tools.ir.provenance import Port, Record
from tosa_tools.spec.types import Array, DType


def expected_inputs(graph: Graph) -> list[Expected]:
    """In file order, and then those that were fixed."""
    record, found = graph.record or Record(), []
    for value in graph.main.inputs:
        port = record.inputs.get(value.name)
        dtype = _dtype(value, port)
        # TOSA's integers have no sign. Only a record can say that one is meant as signed.
        either_sign = _is_signless(value) and (port is None or dtype.kind == "u")
        found.append(Expected(value.name, dtype, value.shape, either_sign=either_sign))
    return found + [Expected.constant(name, value) for name, value in record.constants.items()]


def with_signedness(graph: Graph, outputs: Mapping[str, Array]) -> dict[str, Array]:
    """Those that are unsigned in ONNX become unsigned again, with the same bits."""
    ports = (graph.record or Record()).outputs
    return {v.name: outputs[v.name].view(_dtype(v, ports.get(v.name))) for v in graph.main.outputs}


def _is_signless(value: Value) -> bool:
    return value.dtype in (DType.INT8, DType.INT16, DType.INT32)


def _dtype(value: Value, port: Port | None) -> np.dtype[Any]:
    unsigned = f"uint{value.dtype.bits}"
    if port and _is_signless(value) and port.scale is None and port.onnx_dtype == unsigned:
        return np.dtype(unsigned)
    return value.dtype.numpy
