"""Describes one error in a TOSA graph, or one reason why an ONNX model does not convert."""

import re
from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass, replace
from enum import StrEnum
from typing import Any

from tosa_tools.support.messages import Message

_FEWEST_GROUPED, _MOST_NAMED = 3, 3


class Code(StrEnum):
    """Names each kind of error that a TOSA graph can have. The values are stable."""

    VERSION = "version"
    NEWER = "newer-than-1.0"
    NO_UPGRADE = "no-1.0-form"
    BAD_ENUM = "bad-enum"
    ATTRIBUTE_TABLE = "attribute-table"
    DATA_LENGTH = "data-length"
    ENTRY_POINT = "entry-point"
    UNDEFINED_NAME = "undefined-name"
    DUPLICATE_NAME = "duplicate-name"
    ORPHAN = "orphan"
    ORDER = "operator-order"
    NEVER_WRITTEN = "never-written"
    WRITTEN_TWICE = "written-twice"
    DIMENSION = "dimension"
    MISSING_REGION = "missing-region"
    RECURSIVE_REGION = "recursive-region"
    REGION_SIGNATURE = "region-signature"
    VARIABLE = "variable"
    OPERAND_COUNT = "operand-count"
    DTYPE = "dtype"
    RANK = "rank"
    SHAPE = "shape"
    OUTPUT_SHAPE = "output-shape"
    ATTRIBUTE = "attribute"
    OPERAND_VALUE = "operand-value"
    ZERO_POINT = "zero-point"
    WINDOW = "window"
    UNSIGNED = "unsigned"
    UNPREDICTABLE = "unpredictable"
    NOT_CONSTANT = "not-constant"
    PROFILE = "profile"
    LEVEL = "level"
    TARGET = "target"


@dataclass(frozen=True)
class Diagnostic:
    """Describes one error and its location.

    With a `Code` the location is in a TOSA graph. With any other code it is in an ONNX model.
    """

    code: Code | str
    message: str
    _: KW_ONLY
    node: str | None = None
    op_type: str | None = None
    opset: int | None = None
    hint: str | None = None  # What the user can do about it.
    operator: str | None = None  # Its kind, such as CONV2D.
    block: str | None = None
    index: int | None = None  # The operator's position in its block.
    tensor: str | None = None
    source: str | None = None  # The operator's source node, if the file records one.

    def to_json(self) -> dict[str, Any]:
        return dict(vars(self))

    @property
    def text(self) -> Message:
        """Return one line with the place, the message and the hint."""
        if isinstance(self.code, Code):
            source = f" (from {self.source})" if self.source else ""
            return Message(f"[{self.code}] {self._tosa_place()}: ", self.message, source)
        opset = f", opset {self.opset}" if self.opset else ""
        place = f"node '{self.node}' ({self.op_type}{opset}): " if self.op_type else ""
        return Message(place, self.message, *(("; ", self.hint) if self.hint else ()))

    def _tosa_place(self) -> str:
        place = [f"block '{self.block}'"] if self.block is not None else []
        if self.operator:
            place.append(f"operator {self.index} ({self.operator})")
        if self.tensor is not None:
            place.append(f"tensor '{self.tensor}'")
        return ", ".join(place) or "file"

    def __str__(self) -> str:
        return str(self.text)


def summarized(diagnostics: Sequence[Diagnostic]) -> list[Message]:
    """Return the lines to show. ONNX nodes with the same reason share one, and no hint repeats."""
    groups: dict[object, list[Diagnostic]] = {}
    for index, item in enumerate(diagnostics):
        reason = item.code, item.op_type, item.hint, re.sub(r"\d+", "", item.message)
        groups.setdefault(reason if item.op_type else index, []).append(item)
    lines, hints = [], list[str]()
    for group in groups.values():
        alone = group if len(group) < _FEWEST_GROUPED else [group[0]]
        for item in alone:
            if others := [f"'{other.node}'" for other in group[len(alone) :]]:
                named = ", ".join(others[:_MOST_NAMED])
                if len(others) > _MOST_NAMED:
                    named += ", ..."
                item = replace(
                    item, message=f"{item.message} (likewise {len(others)} more: {named})"
                )
            if item.op_type and item.hint and any(hint.endswith(item.hint) for hint in hints):
                item = replace(item, hint=None)
            hints.append(item.hint or "")
            lines.append(item.text)
    return lines
