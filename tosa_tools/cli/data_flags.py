"""Declares the flags that say how recordings, pictures and tables are read."""

from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, Annotated, Any, NamedTuple

from typer import Option

from tosa_tools.cli.common import note, warn
from tosa_tools.cli.parsing import parse_numbers
from tosa_tools.errors import wrong_option

if TYPE_CHECKING:
    from tosa_tools.data.dataset import Dataset

DATA_HELP = (
    "Arrays (.npz, .npy, .json, .pb, .bin), recordings (.wav, .flac, .ogg, .mp3), pictures (.png, "
    ".jpg, .bmp, .webp, .tif) or tables (.csv, .tsv), as FILE, FOLDER or NAME=FILE. "
    "Can be repeated."
)

SampleRateFlag = Annotated[
    int | None,
    Option("--sample-rate", metavar="HZ", help="Recordings: the rate that they must have."),
]
HopFlag = Annotated[
    int | None,
    Option("--hop", metavar="N", help="Recordings and logs: the step between frames."),
]
AudioMaxFlag = Annotated[
    float | None,
    Option("--audio-max", metavar="1|32768", help="Recordings: the value of full scale."),
]
MeanFlag = Annotated[
    str | None,
    Option("--mean", metavar="M[,M,M]", help="Pictures: subtract this from each channel."),
]
StdFlag = Annotated[
    str | None, Option("--std", metavar="S[,S,S]", help="Pictures: then divide by this deviation.")
]
PixelMaxFlag = Annotated[
    float | None,
    Option("--pixel-max", metavar="1|255", help="Pictures: the value of white, before --mean."),
]
ChannelOrderFlag = Annotated[
    str | None, Option("--channel-order", metavar="rgb|bgr", help="Pictures: by default rgb.")
]
ResizeFlag = Annotated[
    str | None, Option("--resize", metavar="stretch|crop", help="Pictures: by default stretch.")
]
ColumnsFlag = Annotated[
    str | None,
    Option("--columns", metavar="x,y,4-6", help="Tables: the columns to read, by name or number."),
]
DecimalFlag = Annotated[
    str | None,
    Option("--decimal", metavar="point|comma", help="Tables: the decimal mark, if it is unclear."),
]
HeaderFlag = Annotated[
    bool | None,
    Option(
        "--header/--no-header",
        help="Tables: whether the first row is a header, if that is unclear.",
        show_default=False,
    ),
]


class Preprocessing(NamedTuple):
    keywords: dict[str, Any]
    sources: list[str]  # All the data that the command was given.


def preprocessing_from(flags: dict[str, Any], has_data: bool) -> Preprocessing:
    """Pick the flags above out of a command's arguments, and parse them as `Dataset`'s keywords."""
    from tosa_tools.data.dataset import KEYWORDS

    given = {keyword: flags[keyword] for keyword in KEYWORDS if flags[keyword] is not None}
    if given and not has_data:
        raise wrong_option(next(iter(given)), "it says how to read data, and none was given")
    for keyword in given.keys() & {"mean", "std"}:
        given[keyword] = parse_numbers(f"--{keyword}", given[keyword])
    for keyword in given.keys() & {"channel_order", "resize", "decimal"}:
        given[keyword] = given[keyword].lower()
    if "columns" in given:
        given["columns"] = [column.strip() for column in given["columns"].split(",")]
    return Preprocessing(given, [*(flags.get("calibration") or ()), *(flags.get("inputs") or ())])


def dataset(sources: Sequence[str] | None, preprocessing: Preprocessing) -> "Dataset | None":
    """Pair sources with the flags, except those that only the command's other data can use."""
    from tosa_tools.data.dataset import KEYWORDS, Dataset
    from tosa_tools.data.folders import kinds_in

    if not sources:
        return None
    keywords = preprocessing.keywords
    if keywords and (others := [x for x in preprocessing.sources if x not in sources]):
        own, theirs = kinds_in(sources), kinds_in(others)
        keywords = {
            keyword: value
            for keyword, value in keywords.items()
            if own & {None, *KEYWORDS[keyword]} or not theirs & {None, *KEYWORDS[keyword]}
        }
    return Dataset(sources, **keywords)


def show_remarks(preprocessing: Iterable[str], warnings: Iterable[str]) -> None:
    for line in preprocessing:
        note(line)
    for warning in warnings:
        warn(warning)
