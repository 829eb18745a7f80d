"""Parses the values of the flags that take NAME=VALUE, numbers or a size."""

import ast
import re
from collections.abc import Callable, Iterable
from typing import Any, TypeVar

from tosa_tools.errors import UsageError

T = TypeVar("T")

_INTEGER = re.compile(r"[+-]?[0-9]{1,30}")
_FLOAT = re.compile(r"[+-]?(([0-9]+\.?[0-9]*|\.[0-9]+)(e[+-]?[0-9]+)?|inf|infinity|nan)", re.I)
_SIZE = re.compile(r"([0-9]{1,30}(?:\.[0-9]+)?) *(?:([kmgt])i?)?b?", re.I)
_BOOLS = {"true": True, "false": False}


def parse_shapes(texts: Iterable[str]) -> dict[str, tuple[int, ...]]:
    return _assignments("--shape", texts, _shape, "NAME=1,3,224,224 with a number for each axis")


def parse_dims(texts: Iterable[str]) -> dict[str, int]:
    return _assignments("--dim", texts, _dimension, "NAME=SIZE, such as batch=1")


def parse_constants(texts: Iterable[str]) -> dict[str, Any]:
    """Parse NAME=VALUE pairs, where a value is a number, a bool or nested lists of them."""
    return _assignments("--const", texts, _constant, "NAME=16000, NAME=true or NAME=[1,2]")


def parse_states(texts: Iterable[str]) -> dict[str, str]:
    return _assignments("--state", texts, _name, "INPUT=OUTPUT")


def parse_ranges(texts: Iterable[str]) -> dict[str, tuple[int, int]]:
    return _assignments("--range", texts, _range, "INPUT=LOW,HIGH, such as ids=0,30521")


def parse_types(flag: str, texts: Iterable[str], form: str) -> dict[str, str]:
    return _assignments(flag, texts, lambda text: _name(text).lower(), form)


def parse_numbers(flag: str, text: str) -> list[float]:
    words = re.split(r"\s*,\s*|\s+", text.strip("[]() "))
    if not all(map(_FLOAT.fullmatch, words)):
        raise UsageError(f"{flag} {text}: expected one number or several, such as 0.5,0.4,0.3")
    return list(map(float, words))


def _name(text: str) -> str:
    if not text:
        raise ValueError(text)
    return text


def parse_size(flag: str, text: str) -> int:
    """Parse a size such as 512M into bytes. K, M, G and T are powers of 1024."""
    if not (match := _SIZE.fullmatch(text.strip())):
        raise UsageError(f"{flag} {text}: expected a size such as 512M or 4G")
    power = " kmgt".index((match[2] or " ").lower())
    return int(float(match[1]) * (1 << 10 * power))


def _assignments(
    flag: str, texts: Iterable[str], parse: Callable[[str], T], form: str
) -> dict[str, T]:
    found: dict[str, T] = {}
    for text in texts:
        name, _, written = text.rpartition("=")  # A name may hold '=', and a value never does.
        try:
            if not (name := name.strip()):
                raise ValueError(text)
            value = parse(written.strip())
        except ValueError:
            raise UsageError(f"{flag} {text}: expected {form}") from None
        if name in found and found[name] != value:
            raise UsageError(f"{flag} gives '{name}' twice, as {found[name]} and as {value}")
        found[name] = value
    return found


def _dimension(text: str) -> int:
    if not _INTEGER.fullmatch(text) or int(text) < 0:
        raise ValueError(text)
    return int(text)


def _range(text: str) -> tuple[int, int]:
    low, high = text.strip("[]()").split(",")
    return int(low), int(high)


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
