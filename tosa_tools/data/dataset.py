"""Defines `Dataset`, which says how recordings, pictures and tables become a model's input."""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass
from numbers import Integral, Real
from typing import TYPE_CHECKING, Any

from tosa_tools.errors import check_choice, wrong_option
from tosa_tools.files import PathLike

if TYPE_CHECKING:
    from tosa_tools.spec.types import Array

# The keywords that apply to each kind of file.
KEYWORDS = {
    "recording": ("sample_rate", "hop"),
    "picture": ("mean", "std", "pixel_max", "channel_order", "resize"),
    "table": ("columns", "decimal", "header"),
}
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
        for keyword, least in (("mean", -math.inf), ("std", 0), ("pixel_max", 0)):
            for value in self.numbers(keyword):
                if not (isinstance(value, Real) and least < float(value) < math.inf):
                    wanted = "a finite number" if least else "a number above 0"
                    raise wrong_option(keyword, f"it must be {wanted}, not {value!r}")
        for keyword, choices in _CHOICES.items():
            if (value := getattr(self, keyword)) is not None:
                check_choice(keyword, value, choices)
        if isinstance(self.columns, str):
            raise wrong_option("columns", "it must be a list of names or numbers, not one string")

    def numbers(self, keyword: str) -> list[Any]:
        """Return a keyword that takes one number or several as a list, which is empty if unset."""
        value = getattr(self, keyword)
        return [] if value is None else list(value) if isinstance(value, Iterable) else [value]
