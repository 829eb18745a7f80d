"""Defines `Dataset`, which says how recordings, pictures and tables become a model's input."""

import math
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass
from numbers import Integral, Real
from typing import TYPE_CHECKING, Any

from tosa_tools.errors import UnreadableFileError, UsageError, check_choice, wrong_option
from tosa_tools.files import PathLike

if TYPE_CHECKING:
    from tosa_tools.spec.types import Array

# The kinds of file that each keyword applies to.
KEYWORDS: dict[str, tuple[str, ...]] = {
    **dict.fromkeys(("sample_rate", "audio_max"), ("recording",)),
    "hop": ("recording", "table"),
    **dict.fromkeys(("mean", "std", "pixel_max", "channel_order", "resize"), ("picture",)),
    **dict.fromkeys(("columns", "decimal", "header"), ("table",)),
}
# These would change no value of other data, so it is not misread without them.
DESCRIPTIVE = ("sample_rate", "resize", "decimal", "header")
# These describe one file. The others describe the model, so a TOSA file's record keeps them.
_PER_FILE = ("decimal", "header")
_CHOICES = {
    "channel_order": ("rgb", "bgr"),
    "resize": ("stretch", "crop"),
    "decimal": ("point", "comma"),
}


@dataclass(frozen=True, eq=False)
class Dataset:
    """Pairs data with its preprocessing. `docs/data.md` describes the keywords."""

    sources: "PathLike | Mapping[str, Any] | Array | Iterable[Any]"
    _: KW_ONLY
    sample_rate: int | None = None
    hop: int | None = None
    audio_max: float | None = None
    mean: float | Sequence[float] | None = None
    std: float | Sequence[float] | None = None
    pixel_max: float | None = None
    channel_order: str | None = None
    resize: str | None = None
    columns: Sequence[str | int] | None = None
    decimal: str | None = None
    header: bool | None = None

    def __post_init__(self) -> None:
        for keyword in ("sample_rate", "hop"):
            value = getattr(self, keyword)
            if value is not None and not (isinstance(value, Integral) and int(value) > 0):
                raise wrong_option(keyword, f"it must be a whole number, 1 or more, not {value!r}")
        for keyword in ("audio_max", "pixel_max"):
            if (value := getattr(self, keyword)) is not None:
                _check_number(keyword, value)
        for keyword in ("mean", "std"):
            for value in self.numbers(keyword):
                _check_number(keyword, value)
        for keyword, choices in _CHOICES.items():
            if (value := getattr(self, keyword)) is not None:
                check_choice(keyword, value, choices)
        if isinstance(self.columns, str) or not isinstance(self.columns, Collection | None):
            reason = f"it must be a list of names or numbers, not {self.columns!r}"
            raise wrong_option("columns", reason)

    def numbers(self, keyword: str) -> list[Any]:
        """Return a keyword that takes one number or several as a list, which is empty if unset."""
        value = getattr(self, keyword)
        return [] if value is None else list(value) if isinstance(value, Iterable) else [value]


def _is_finite(value: Real) -> bool:
    try:
        return math.isfinite(value)
    except OverflowError:  # Python's integers go beyond every float.
        return False


def _check_number(keyword: str, value: Any) -> None:
    if not (isinstance(value, Real) and _is_finite(value)):
        raise wrong_option(keyword, f"it must be a finite number, not {value!r}")
    if keyword != "mean" and value <= 0:
        raise wrong_option(keyword, f"it must be a number above 0, not {value!r}")


def from_record(settings: object, name: str) -> Dataset:
    """Check the keywords that a TOSA file's record has for one input."""
    fault = f"the TOSA file's record of how to read input '{name}' is damaged, or too new"
    way_on = "convert the model again, or give the data as arrays"
    known = KEYWORDS.keys() - _PER_FILE
    if not (isinstance(settings, Mapping) and settings.keys() <= known):
        raise UnreadableFileError(f"{fault}; {way_on}")
    try:
        return Dataset((), **settings)
    except UsageError as error:
        raise UnreadableFileError(f"{fault} ({error}); {way_on}") from None
