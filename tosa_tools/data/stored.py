"""Checks and converts data for a TOSA file's inputs and outputs, in their stored types."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from tosa_tools.data.coercion import Expected, as_array, check_fixed, coerce
from tosa_tools.errors import UsageError, nearest_hint
from tosa_tools.ir.graph import Graph, Value
from tosa_tools.ir.provenance import Port, Record
from tosa_tools.messages import Message, Option, Placeholder
from tosa_tools.spec.types import Array, DType


def expected_inputs(graph: Graph) -> list[Expected]:
    """List the graph's inputs in file order, followed by those that were fixed at conversion."""
    record, found = graph.record or Record(), []
    for value in graph.main.inputs:
        port = record.inputs.get(value.name)
        dtype = stored_dtype(value, port)
        # TOSA's integers have no sign. Only a record can say that one is meant as signed.
        either_sign = _is_signless(value) and (port is None or dtype.kind == "u")
        is_quantized = port is not None and port.params is not None
        found.append(
            Expected(
                value.name, dtype, value.shape, either_sign=either_sign, is_quantized=is_quantized
            )
        )
    return found + [Expected.constant(name, value) for name, value in record.constants.items()]


def coerce_inputs(graph: Graph, inputs: Mapping[str, ArrayLike]) -> dict[str, Array]:
    """Check the arrays that a caller gives for one run, and return them in the graph's types."""
    if not isinstance(inputs, Mapping):
        raise UsageError(f"inputs must map names to arrays, but are a {type(inputs).__name__}")
    wanted = {value.name: value for value in graph.main.inputs}
    fixed = graph.record.constants if graph.record else {}
    for name in (name for name in inputs if name not in wanted):
        if name not in fixed:
            raise UsageError(f"there is no input {name!r}; {nearest_hint(str(name), wanted)}")
        given = as_array(inputs[name], f"input {name!r}")
        check_fixed(given, Expected.constant(name, fixed[name]), "the data", may_repeat=False)
    if missing := [value for name, value in wanted.items() if name not in inputs]:
        listed = ", ".join(f"{v.name!r} ({v.type_text})" for v in missing)
        raise UsageError(f"no data is given for input {listed}")
    arrays = {name: _coerce_input(value, inputs[name]) for name, value in wanted.items()}
    for name, port in graph.record.inputs.items() if graph.record else ():
        # The range is one of real values, so it is checked before an input is quantised.
        if port.range and name in arrays and port.params is None:
            check_range(name, port, arrays[name].view(stored_dtype(wanted[name], port)))
    return arrays


def check_range(name: str, port: Port, array: Array) -> None:
    """Refuse an input's values if they leave the range for which the file is right."""
    if port.range is None:
        return
    low, high = port.range
    numbers = array.astype(np.float64)  # A narrower float would round the bounds.
    if (outside := array[((numbers < low) | (numbers > high)) & np.isfinite(numbers)]).size:
        raise UsageError(
            Message(
                f"input {name!r} holds {outside[0]}, outside the range {low} to {high} for which "
                "the file is right; if ONNX takes that value, convert the model again with ",
                Option("ranges", {name: [Placeholder("LOW"), Placeholder("HIGH")]}, "convert"),
            )
        )


def _coerce_input(value: Value, data: ArrayLike) -> Array:
    array = as_array(data, f"input {value.name!r}")
    if array.shape != value.shape:
        raise UsageError(
            f"input {value.name!r} has shape {list(array.shape)}, but needs {list(value.shape)}"
        )
    expected = Expected(
        value.name,
        value.dtype.numpy,
        value.shape,
        either_sign=_is_signless(value),
        stored_as=value.dtype,
    )
    return coerce(array, expected, "the data")


def with_signedness(graph: Graph, outputs: Mapping[str, Array]) -> dict[str, Array]:
    """Reinterpret the outputs that are unsigned in ONNX as unsigned, keeping their bits."""
    ports = (graph.record or Record()).outputs
    return {
        v.name: outputs[v.name].view(stored_dtype(v, ports.get(v.name))) for v in graph.main.outputs
    }


def _is_signless(value: Value) -> bool:
    return value.dtype in (DType.INT8, DType.INT16, DType.INT32)


def stored_dtype(value: Value, port: Port | None) -> np.dtype[Any]:
    """Return the type of an input or output, which is unsigned where ONNX's is."""
    unsigned = f"uint{value.dtype.bits}"
    if port and _is_signless(value) and port.params is None and port.onnx_dtype == unsigned:
        return np.dtype(unsigned)
    return value.dtype.numpy
