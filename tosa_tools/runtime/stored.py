"""Checks and converts data for a TOSA file's inputs and outputs, in their stored types."""

from collections.abc import Mapping
from dataclasses import replace

from numpy.typing import ArrayLike

from tosa_tools.data.coercion import Expected, as_array, check_fixed, coerce
from tosa_tools.ir.graph import Graph, Value
from tosa_tools.runtime.ports import Port, Signature
from tosa_tools.spec.types import Array, DType
from tosa_tools.support.errors import UsageError, nearest_hint


def expected_inputs(graph: Graph) -> list[Expected]:
    """List the graph's inputs in file order, followed by those that were fixed at conversion."""
    signature, found = Signature.of(graph), []
    for port in signature.inputs:
        # TOSA's integers have no sign. Only a record can say that one is meant as signed.
        is_signed = port.name in signature.record.inputs and not port.is_unsigned
        either_sign = _is_signless(port.value) and not is_signed
        expected = Expected(port.name, port.stored_dtype, port.shape, either_sign=either_sign)
        found.append(replace(expected, is_quantized=port.params is not None))
    return found + [Expected.constant(name, x) for name, x in signature.constants.items()]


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
    for name, encoding in graph.record.inputs.items() if graph.record else ():
        # The range is one of real values, so it is checked before an input is quantised.
        if encoding.range and name in arrays and encoding.params is None:
            port = Port(name, wanted[name], encoding)
            port.check_range(arrays[name].view(port.stored_dtype))
    return arrays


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
    return {x.name: outputs[x.name].view(x.stored_dtype) for x in Signature.of(graph).outputs}


def _is_signless(value: Value) -> bool:
    return value.dtype in (DType.INT8, DType.INT16, DType.INT32)
