"""Parses the values of the flags that take NAME=VALUE, numbers or a size."""

import ast
import re
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any

from tosa_tools.support.errors import UsageError

_INTEGER = re.compile(r"[+-]?[0-9]{1,30}")
_FLOAT = re.compile(r"[+-]?(([0-9]+\.?[0-9]*|\.[0-9]+)(e[+-]?[0-9]+)?|inf|infinity|nan)", re.I)
_SIZE = re.compile(r"([0-9]{1,30}(?:\.[0-9]+)?) *(?:([kmgt])i?)?b?", re.I)
_BOOLS = {"true": True, "false": False}


@dataclass(frozen=True)
class Form:
    parse: Callable[[str], Any]  # It raises ValueError for text of another form.
    example: str = ""  # What an error says is expected, if the flag's metavar does not show it.


def parse_value(flag: str, text: str, form: Form, metavar: str) -> Any:
    try:
        return form.parse(text.strip())
    except ValueError:
        raise UsageError(f"{flag} {text}: expected {form.example or metavar}") from None


def parse_assignments(flag: str, texts: Iterable[str], form: Form, metavar: str) -> dict[str, Any]:
    def assignment(text: str) -> tuple[str, Any]:
        name, _, value = text.rpartition("=")  # A name may hold '=', and a value never does.
        return _name(name.strip()), form.parse(value.strip())

    found: dict[str, Any] = {}
    for text in texts:
        name, value = parse_value(flag, text, Form(assignment, form.example), metavar)
        if name in found and found[name] != value:
            raise UsageError(f"{flag} gives '{name}' twice, as {found[name]} and as {value}")
        found[name] = value
    return found


def _numbers(text: str) -> list[float]:
    words = re.split(r"\s*,\s*|\s+", text.strip("[]() "))
    if not all(map(_FLOAT.fullmatch, words)):
        raise ValueError(text)
    return list(map(float, words))


def _name(text: str) -> str:
    if not text:
        raise ValueError(text)
    return text


def _bytes(text: str) -> int:
    """Parse a size such as 512M. K, M, G and T are powers of 1024."""
    if not (match := _SIZE.fullmatch(text)):
        raise ValueError(text)
    power = " kmgt".index((match[2] or " ").lower())
    return int(float(match[1]) * (1 << 10 * power))


def _dimension(text: str) -> int:
    if not _INTEGER.fullmatch(text) or int(text) < 0:
        raise ValueError(text)
    return int(text)


def _range(text: str) -> tuple[int, int]:
    low, high = text.strip("[]()").split(",")
    return int(low), int(high)


def _stream(text: str) -> tuple[int, int]:
    axis, hop = text.split(":")
    return int(axis), _dimension(hop.strip())


def _shape(text: str) -> tuple[int, ...]:
    if not text:
        raise ValueError(text)
    if text[0] + text[-1] in ("[]", "()"):
        text = text[1:-1].strip()
    sizes = re.split(r"\s*[,xX\u00d7]\s*|\s+", text.removesuffix(",")) if text else []
    return tuple(_dimension(size) for size in sizes)


def _constant(text: str) -> Any:
    """Parse a scalar or nested lists.

    Python's parser finds the nesting, and `_scalars` the values.
    """
    if not re.fullmatch(r"[\w\s.,+\-\[\]()]+", text):
        raise ValueError(text)
    try:
        return _scalars(ast.literal_eval(re.sub(r"[\w.+-]+", r"'\g<0> '", text)))
    except (SyntaxError, RecursionError, MemoryError):
        raise ValueError(text) from None


def _scalars(words: Any) -> Any:
    if not isinstance(words, str):
        return [_scalars(word) for word in words]
    word = words.strip().lower()
    if word in _BOOLS:
        return _BOOLS[word]
    if _INTEGER.fullmatch(word):
        return int(word)
    if _FLOAT.fullmatch(word):
        return float(word)
    raise ValueError(word)


FORMS = {
    "name": Form(_name),
    "word": Form(lambda text: _name(text).lower()),
    "words": Form(lambda text: [word.strip() for word in text.split(",")]),
    "shape": Form(_shape, "NAME=1,3,224,224 with a number for each axis"),
    "size": Form(_dimension, "NAME=SIZE, such as batch=1"),
    "constant": Form(_constant, "NAME=16000, NAME=true or NAME=[1,2]"),
    "range": Form(_range, "INPUT=LOW,HIGH, such as ids=0,30521"),
    "stream": Form(_stream, "INPUT=AXIS:HOP, such as frames=1:8"),
    "numbers": Form(_numbers, "one number or several, such as 0.5,0.4,0.3"),
    "bytes": Form(_bytes, "a size such as 512M or 4G"),
}
