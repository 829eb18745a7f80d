"""Lets a message name an option without knowing how its reader spells it.

A Python caller reads `quantize='int16'` where a user of the commands reads a flag.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Self


class Placeholder(str):
    """Stands for a value that the reader must supply, such as SIZE. It is never quoted."""

    __repr__ = str.__str__


@dataclass(frozen=True)
class Option:
    """Names a keyword of a public function, and perhaps a value to give it."""

    keyword: str
    value: object = None
    function: str | None = None  # Set if the keyword belongs to another function than the caller's.

    def __str__(self) -> str:
        if self.value is None:
            return f"`{self.keyword}`"
        argument = f"{self.keyword}={self.value!r}"
        return f"{self.function}({argument})" if self.function else argument


class Message(str):
    """Reads as text in Python's spelling, and keeps its options so that they can be respelled.

    Formatting one into an f-string loses the options, so join messages with `Message(a, b)`.
    """

    parts: tuple[str | Option, ...]

    def __new__(cls, *parts: str | Option) -> Self:
        message = super().__new__(cls, "".join(map(str, parts)))
        message.parts = tuple(
            piece for part in parts for piece in (part.parts if isinstance(part, cls) else [part])
        )
        return message

    def spelled(self, spell: Callable[[Option], str]) -> str:
        return "".join(part if isinstance(part, str) else spell(part) for part in self.parts)
