"""Defines `Dataset`, which says how recordings, pictures and tables become a model's input."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from tosa_tools.options import Preprocessing
from tosa_tools.support.errors import UnreadableFileError, UsageError
from tosa_tools.support.files import PathLike

if TYPE_CHECKING:
    from tosa_tools.spec.types import Array

# The kinds of file that each keyword applies to.
KEYWORDS: dict[str, tuple[str, ...]] = {
    **dict.fromkeys(("sample_rate", "audio_max"), ("recording",)),
    "hop": ("recording", "table"),
    **dict.fromkeys(("mean", "std", "pixel_max", "channel_order", "resize"), ("picture",)),
    **dict.fromkeys(("columns", "label_column", "decimal", "header"), ("table",)),
}
# These would change no value of other data, so it is not misread without them.
DESCRIPTIVE = ("sample_rate", "resize", "decimal", "header")
# These describe one file. The others describe the model, so a TOSA file's record keeps them.
_PER_FILE = ("label_column", "decimal", "header")


@dataclass(frozen=True, eq=False)
class Dataset(Preprocessing):
    """Pairs data with its preprocessing. `docs/reference/data.md` describes the keywords."""

    sources: "PathLike | Mapping[str, Any] | Array | Iterable[Any]"

    def numbers(self, keyword: str) -> list[Any]:
        """Return a keyword that takes one number or several as a list, which is empty if unset."""
        value = getattr(self, keyword)
        return [] if value is None else list(value) if isinstance(value, Iterable) else [value]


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
