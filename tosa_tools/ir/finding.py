"""One fault of a TOSA graph, with its place."""

from dataclasses import asdict, dataclass
from typing import Any

from tosa_tools.spec.codes import Code


@dataclass(frozen=True)
class Finding:
    code: Code
    message: str
    operator: str | None = None  # Its kind, such as CONV2D.
    block: str | None = None
    index: int | None = None  # The operator's position in its block.
    tensor: str | None = None
    source: str | None = None  # The node behind the operator, if the file records one.

    def to_json(self) -> dict[str, Any]:
        return asdict(self)

    def __str__(self) -> str:
        place = [f"block '{self.block}'"] if self.block is not None else []
        if self.operator:
            place.append(f"operator {self.index} ({self.operator})")
        if self.tensor is not None:
            place.append(f"tensor '{self.tensor}'")
        source = f" (from {self.source})" if self.source else ""
        return f"[{self.code}] {', '.join(place) or 'file'}: {self.message}{source}"
