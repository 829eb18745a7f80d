"""Defines the package's exceptions. Each class carries the exit status that commands give it."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from tosa_tools.support.diagnostics import Diagnostic, summarized
from tosa_tools.support.messages import Message, Option

OUR_BUG = "This is a bug in onnx-tosa-tools; please report it"


class TosaToolsError(Exception):
    exit_status = 1
    code = "error"

    def __init__(self, message: str, errors: Sequence[Diagnostic] = ()) -> None:
        super().__init__(message + "".join(f"\n  {line}" for line in summarized(errors)))
        self.headline = message
        self.errors = list(errors)


class UsageError(TosaToolsError):
    """An argument, or data given for an input, is wrong."""

    exit_status = 2
    code = "usage"


class UnreadableFileError(TosaToolsError):
    """A file is missing, damaged or of another format."""

    exit_status = 2
    code = "unreadable"


class ConversionError(TosaToolsError):
    """A model cannot be converted to TOSA correctly. `errors` lists each reason."""

    code = "unsupported"


class VerificationError(ConversionError):
    """A model was converted, but its comparison with the ONNX model did not find a match."""

    code = "mismatch"
    verification: Any = None  # The comparison, as `diff` returns it.
    refused: Any = None  # The model, for the summary of `tosa-convert`.


class InvalidModelError(TosaToolsError):
    """A TOSA graph breaks the specification. `errors` lists each diagnostic."""

    code = "invalid"


class ExecutionError(TosaToolsError):
    """A valid graph cannot be run, or ran into a limit."""

    code = "execution"


class UnpredictableError(ExecutionError):
    """A REQUIRE of the specification failed, so no result is defined."""

    code = "unpredictable"


class CompilationError(TosaToolsError):
    """A device's compiler failed, or the model does not fit. `errors` names the nodes."""

    code = "compilation"
    alternatives: Sequence[Any] = ()  # The nearest files, if a search found none that fits.


class NoReferenceError(TosaToolsError):
    """onnxruntime cannot be trusted to say what an ONNX model computes."""

    code = "no-reference"


@contextmanager
def reporting_bugs() -> Iterator[None]:
    """Mark any exception that was not foreseen as our bug."""
    try:
        yield
    except (TosaToolsError, MemoryError, OSError):
        raise
    except Exception as error:
        if not hasattr(error, "__notes__"):
            error.add_note(f"{OUR_BUG}.")
        raise


def cannot_convert(reasons: Sequence[Diagnostic]) -> ConversionError:
    count = f"{len(reasons)} reasons" if len(reasons) > 1 else "1 reason"
    return ConversionError(f"the model cannot be converted, for {count}:", reasons)


def wrong_option(keyword: str, reason: str) -> UsageError:
    return UsageError(Message(Option(keyword), ": ", reason))


def check_choice(keyword: str, given: str, choices: Sequence[str]) -> str:
    if given not in choices:
        hint = nearest_hint(str(given), choices)
        raise UsageError(Message(Option(keyword), f" cannot be '{given}'; {hint}"))
    return given


def printable(text: object, *, lines: bool = False) -> str:
    """Escape the control characters in text from a model. `lines` keeps line breaks."""
    plain = str(text)
    if plain.isprintable():
        return plain
    return "".join(
        c if c.isprintable() or (lines and c == "\n") else c.encode("unicode_escape").decode()
        for c in plain
    )


def abridged(names: Iterable[object], most: int = 12) -> str:
    """Join names with commas, and count those that are too many to show."""
    every = list(map(str, names))
    named = ", ".join(every[:most])
    return f"{named} and {len(every) - most} more" if len(every) > most else named


def nearest_hint(name: str, known: Iterable[str]) -> str:
    """Return a hint for an unknown name: the nearest match, or else the list of choices."""
    from difflib import get_close_matches

    choices = list(known)
    if close := get_close_matches(name, choices, n=1):
        return f"did you mean '{close[0]}'?"
    listed = ", ".join(f"'{choice}'" for choice in choices[:12]) or "none"
    return f"the choices are {listed}{', ...' if len(choices) > 12 else ''}"
