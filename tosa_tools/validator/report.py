"""Holds the result of validating a graph."""

from dataclasses import dataclass
from typing import Any

from tosa_tools.support.diagnostics import Diagnostic


@dataclass(frozen=True)
class Requirements:
    """Lists what a device needs to run the graph."""

    profiles: tuple[str, ...]
    extensions: tuple[str, ...]
    level: str

    def to_json(self) -> dict[str, Any]:
        return {
            "profiles": list(self.profiles),
            "extensions": list(self.extensions),
            "level": self.level,
        }

    def __str__(self) -> str:
        return ", ".join([*self.profiles, *self.extensions, f"level {self.level}"])


@dataclass(frozen=True)
class Report:
    """Holds a graph's errors and requirements.

    If there are errors, `requires` covers only the operators that could be checked.
    """

    errors: list[Diagnostic]
    requires: Requirements

    @property
    def ok(self) -> bool:
        return not self.errors

    def to_json(self) -> dict[str, Any]:
        errors = [error.to_json() for error in self.errors]
        return {"ok": self.ok, "errors": errors, "requires": self.requires.to_json()}
