"""Formats a graph as readable text. Working graphs and invalid graphs are accepted too."""

import json
import re
from typing import Any

import numpy as np

from tosa_tools.ir.graph import Block, Graph, Operator, Value
from tosa_tools.spec.types import Array, format_scalar

_SHOWN_ELEMENTS = 12
_PLAIN_NAME = re.compile(r"[\w./:\-]+")


def dump(graph: Graph) -> list[str]:
    """Return the graph as lines of text.

    Numbers have enough digits to read back as the same bits.
    """
    lines = [f"TOSA {graph.version}{', upgraded to 1.0' if graph.upgraded else ''}"]
    for block in graph.blocks:
        lines += _BlockText(block).lines()
    return lines


def _quoted(text: str) -> str:
    return text if _PLAIN_NAME.fullmatch(text) else json.dumps(text, ensure_ascii=False)


def _elements(data: Array) -> str:
    shown = [format_scalar(element) for element in data.flat[:_SHOWN_ELEMENTS]]
    return f"[{', '.join(shown)}{', ...' if data.size > _SHOWN_ELEMENTS else ''}]"


def _attribute(value: Any) -> str:
    if isinstance(value, str):
        return _quoted(str(value))
    if isinstance(value, bytes):
        return f"<{len(value)} bytes>"
    if isinstance(value, tuple | list):
        return f"[{', '.join(map(str, value))}]"
    return format_scalar(value) if isinstance(value, np.generic | bool) else str(value)


class _BlockText:
    def __init__(self, block: Block) -> None:
        self._block = block
        self._numbers: dict[Value, int] = {}

    def lines(self) -> list[str]:
        block = self._block
        region = f" in region {_quoted(block.region)}" if block.region else ""
        body = [f"input {self._typed(value)}" for value in block.inputs]
        body += [self._variable(value) for value in block.values if value.variable]
        body += map(self._operator, range(len(block.operators)), block.operators)
        body += [f"output {self._typed(value)}" for value in block.outputs]
        return [f"block {_quoted(block.name)}{region}", *(f"  {line}" for line in body)]

    def _name(self, value: Value) -> str:
        if value.name:
            return f"%{_quoted(value.name)}"
        return f"%{self._numbers.setdefault(value, len(self._numbers))}"

    def _typed(self, value: Value) -> str:
        return f"{self._name(value)}: {value.type_text}"

    def _variable(self, value: Value) -> str:
        assert value.variable
        initial = value.variable.initial
        text = f"variable {_quoted(value.variable.name)} as {self._typed(value)}"
        return text if initial is None else f"{text} = {_elements(initial)}"

    def _operand(self, value: Value) -> str:
        """Format an operand, with its value if it is a small constant such as a zero point."""
        if value.data is None or value.data.size > _SHOWN_ELEMENTS:
            return self._name(value)
        return f"{self._name(value)}={_elements(value.data)}"

    def _operator(self, index: int, operator: Operator) -> str:
        arguments = [self._operand(value) for value in operator.inputs]
        arguments += [f"{key}={_attribute(item)}" for key, item in operator.attributes.items()]
        arguments += [_elements(v.data) for v in operator.outputs if v.data is not None]
        results = ", ".join(map(self._typed, operator.outputs))
        text = f"{index}: {results} = {operator.kind}({', '.join(arguments)})"
        source = ", ".join(map(str, operator.origins)) or operator.location
        return f"{text}  # {source}" if source else text
