"""Writes a valid, finalised graph as text in MLIR's TOSA dialect.

Operators are in MLIR's generic form, which changes less between its releases than the custom one.
"""

import math
import re
from collections.abc import Iterator, Sequence
from itertools import count
from typing import Any

import numpy as np

from tosa_tools.ir.graph import Block, Graph, Operator, Value
from tosa_tools.ir.provenance import Encoding, Record
from tosa_tools.serial.variables import with_plain_variables
from tosa_tools.spec.types import Array, DType

_ELEMENT_TYPES = {
    DType.BOOL: "i1",
    DType.INT4: "i4",
    DType.INT8: "i8",
    DType.INT16: "i16",
    DType.INT32: "i32",
    DType.INT48: "i48",
    DType.FP32: "f32",
    DType.FP16: "f16",
    DType.BF16: "bf16",
    DType.FP8E4M3: "f8E4M3FN",
    DType.FP8E5M2: "f8E5M2",
    DType.SHAPE: "index",
}
_ENUMS = {"mode": "resize_mode", "nan_mode": "nan_mode", "rounding_mode": "rounding_mode"}
_ENUM_SPELLINGS = {"NEAREST": "NEAREST_NEIGHBOR"}  # The wire format has the shorter name.
# Longer constants are written as their bytes, unless those depend on how MLIR packs the type.
_MOST_LITERALS = 16
_ALWAYS_LITERAL = (DType.BOOL, DType.INT4, DType.INT48, DType.SHAPE)
_INDENT = "  "


def mlir_lines(graph: Graph) -> Iterator[str]:
    """Yield the lines of a module whose function `main` is the graph."""
    graph = with_plain_variables(graph)
    main, record = graph.main, graph.record or Record()
    yield from _port_comments("Input", main.inputs, record.inputs)
    yield from _port_comments("Output", main.outputs, record.outputs)
    yield "module {"
    variables = {v.variable.name: v for block in graph.blocks for v in block.values if v.variable}
    yield from (_INDENT + _declaration(value) for value in variables.values())
    printer = _BlockPrinter(graph.blocks_by_name(), count())
    arguments = ", ".join(f"{printer.define(v)}: {_named_type(v)}" for v in main.inputs)
    results = ", ".join(map(_named_type, main.outputs))
    yield f"{_INDENT}func.func @main({arguments}) -> ({results})"
    yield f"{3 * _INDENT}attributes {_entry_function(main)} {{"
    yield from printer.body(main, "func.return", 2 * _INDENT)
    yield f"{_INDENT}}}"
    yield "}"


def listed_name(name: str) -> str:
    """Return a port's name as `tf.entry_function` has it, where commas separate the names."""
    return name.replace(",", ";")


def _entry_function(main: Block) -> str:
    """Write the attribute from which Arm's model-converter takes the names of a VGF's ports."""
    inputs, outputs = (
        _string(",".join(listed_name(value.name) for value in values))
        for values in (main.inputs, main.outputs)
    )
    return f"{{tf.entry_function = {{inputs = {inputs}, outputs = {outputs}}}}}"


def _port_comments(role: str, values: list[Value], ports: dict[str, Encoding]) -> Iterator[str]:
    """Say what the types cannot: a tensor's scale, its sign and its layout."""
    for value in values:
        if (port := ports.get(value.name)) is None:
            continue
        notes = []
        if params := port.params:
            notes.append(f"scale {params.scale!r}, zero point {params.zero_point}")
        elif port.onnx_dtype.startswith("uint"):
            notes.append("unsigned")
        if port.perm:
            notes.append(f"ONNX's axes in the order {list(port.perm)}")
        if notes:
            yield f"// {role} {_string(value.name)}: {'; '.join(notes)}"


class _BlockPrinter:
    """Names the values of one block. Each call of a region gets its own copy of that block."""

    def __init__(self, blocks: dict[str, Block], numbers: Iterator[int]) -> None:
        self._blocks, self._numbers = blocks, numbers
        self._names: dict[Value, str] = {}

    def define(self, value: Value) -> str:
        name = self._names[value] = f"%{next(self._numbers)}"
        return name

    def body(self, block: Block, terminator: str, indent: str) -> Iterator[str]:
        for operator in block.operators:
            yield from self._operator(operator, indent)
        yield f'{indent}"{terminator}"({self._uses(block.outputs)}) : {_types(block.outputs)} -> ()'

    def _uses(self, values: Sequence[Value]) -> str:
        return ", ".join(self._names[value] for value in values)

    def _operator(self, operator: Operator, indent: str) -> Iterator[str]:
        if operator.kind == "IDENTITY" and operator.is_stateful:
            yield from (indent + line for line in self._variable_access(operator))
            return
        operands = self._uses(operator.inputs)
        results = ", ".join(map(self.define, operator.outputs))
        assigned = f"{results} = " if results else ""
        start = f'{assigned}"tosa.{operator.kind.lower()}"({operands})'
        end = f": {_types(operator.inputs)} -> {_types(operator.outputs)}{_location(operator)}"
        if not operator.regions:
            properties = ", ".join(f"{name} = {text}" for name, text in _properties(operator))
            yield f"{indent}{start}{f' <{{{properties}}}>' if properties else ''} {end}"
            return
        for index, name in enumerate(operator.regions):
            yield f"{indent}}}, {{" if index else f"{indent}{start} ({{"
            block, inner = self._blocks[name], _BlockPrinter(self._blocks, self._numbers)
            arguments = ", ".join(f"{inner.define(v)}: {_type(v)}" for v in block.inputs)
            yield f"{indent}^entry({arguments}):"
            yield from inner.body(block, "tosa.yield", indent + _INDENT)
        yield f"{indent}}}) {end}"

    def _variable_access(self, operator: Operator) -> Iterator[str]:
        """Write an IDENTITY that reads a variable, writes one, or does both."""
        source, result = operator.inputs[0], operator.output
        if source.variable:
            symbol = _string(source.variable.name)
            yield f"{self.define(source)} = tosa.variable_read @{symbol} : {_type(source)}"
        if result.variable:
            symbol = _string(result.variable.name)
            yield f"tosa.variable_write @{symbol}, {self._names[source]} : {_type(source)}"
        else:
            self._names[result] = self._names[source]


def _declaration(value: Value) -> str:
    assert value.variable
    symbol, initial = _string(value.variable.name), value.variable.initial
    if initial is None:
        return f"tosa.variable @{symbol} : {_type(value)}"
    return f"tosa.variable @{symbol} = {_dense(initial, value.dtype)}"


def _properties(operator: Operator) -> Iterator[tuple[str, str]]:
    if operator.kind in ("CONST", "CONST_SHAPE"):
        assert operator.output.data is not None
        yield "values", _dense(operator.output.data, operator.output.dtype)
    for name in operator.spec.attributes:
        value = operator.attributes[name]
        if (name, value) != ("nan_mode", "PROPAGATE"):  # That is the default.
            yield name, _attribute(operator, name, value)


def _attribute(operator: Operator, name: str, value: Any) -> str:
    if name in _ENUMS:
        return f"#tosa.{_ENUMS[name]}<{_ENUM_SPELLINGS.get(value, value)}>"
    if name == "acc_type":
        return _ELEMENT_TYPES[DType(value)]
    if name in ("min_val", "max_val"):
        dtype = operator.output.dtype
        return f"{_literal(np.asarray(value, dtype.numpy), dtype)} : {_ELEMENT_TYPES[dtype]}"
    if name == "axis":
        return f"{value} : i32"
    if operator.kind == "CUSTOM":
        return _string(value)
    if isinstance(value, tuple | list):
        entries = f": {', '.join(map(str, value))}" if value else ""
        return f"array<{'i32' if name == 'perms' else 'i64'}{entries}>"
    return "true" if value else "false"


def _dense(data: Array, dtype: DType) -> str:
    if data.size > _MOST_LITERALS and dtype not in _ALWAYS_LITERAL:
        elements = f'"0x{data.tobytes().hex().upper()}"'
    else:
        elements = _nested(data, dtype) if data.size else ""
    return f"dense<{elements}> : {_tensor_type(data.shape, dtype)}"


def _nested(data: Array, dtype: DType) -> str:
    if not data.ndim:
        return _literal(data, dtype)
    if data.ndim == 1 and not dtype.is_float:
        return str(data.tolist()).lower()
    return f"[{', '.join(_nested(row, dtype) for row in data)}]"


def _literal(scalar: Array, dtype: DType) -> str:
    if not dtype.is_float:
        return str(scalar.item()).lower()
    if math.isfinite(number := float(scalar)):
        return f"{number:.8e}"  # Nine digits give back the same bits of any float up to FP32.
    return f"0x{scalar.tobytes()[::-1].hex().upper()}"


def _tensor_type(shape: Sequence[int], dtype: DType) -> str:
    return f"tensor<{''.join(f'{size}x' for size in shape)}{_ELEMENT_TYPES[dtype]}>"


def _type(value: Value) -> str:
    if value.dtype is DType.SHAPE:
        return f"!tosa.shape<{value.size}>"
    return _tensor_type(value.shape, value.dtype)


def _types(values: Sequence[Value]) -> str:
    return f"({', '.join(map(_type, values))})"


def _named_type(value: Value) -> str:
    """Add the attribute in which Arm's tosa-translate keeps an input's or output's name."""
    return f"{_type(value)} {{tosa.tensor_name = {_string(value.name)}}}"


def _location(operator: Operator) -> str:
    return f" loc({_string(operator.origin.node)})" if operator.origin else ""


def _string(text: str | bytes) -> str:
    encoded = text.encode(errors="backslashreplace") if isinstance(text, str) else bytes(text)
    escaped = re.sub(rb'[^ -~]|["\\]', lambda match: b"\\%02X" % match[0][0], encoded)
    return f'"{escaped.decode()}"'
