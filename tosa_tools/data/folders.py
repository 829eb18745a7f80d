"""Finds the files that a source of data stands for: a path, a wildcard pattern or a folder."""

import glob
import os
import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from tosa_tools.data.coercion import Expected
from tosa_tools.data.contents import LazyArray, SingleArray
from tosa_tools.data.dataset import Dataset
from tosa_tools.data.formats import KINDS, open_arrays, suffix_of
from tosa_tools.data.samples import LABELS
from tosa_tools.support.errors import UnreadableFileError, UsageError
from tosa_tools.support.files import PathLike

_DEEPEST_FOLDER = 4
_LISTS = ".npy", ".json"
# What file managers leave behind. It is nobody's data, so it gets no warning.
_SYSTEM_FILES = re.compile(r"\._.*|\.DS_Store|__MACOSX|Thumbs\.db|desktop\.ini")


def listed(sources: Any) -> list[Any]:
    single = isinstance(sources, str | os.PathLike | Mapping | np.ndarray)
    return list(sources) if isinstance(sources, Iterable) and not single else [sources]


def repeatable(sources: Any) -> list[Any]:
    """Return the sources in a form that can be read twice, which a generator cannot."""
    return [
        replace(x, sources=repeatable(x.sources)) if isinstance(x, Dataset) else x
        for x in listed(sources)
    ]


def splits_at_equals(text: str) -> list[tuple[str, str]]:
    return [(text[:index], text[index + 1 :]) for index, c in enumerate(text) if c == "="]


def is_data(path: Path) -> bool:
    return not path.name.startswith(".") and path.suffix.lower() in KINDS


def is_subfolder(path: Path) -> bool:
    return not path.name.startswith(".") and os.path.isdir(path)


def matches(path: Path) -> list[Path]:
    """Expand a wildcard pattern. No shell does so after NAME=, and Windows' never do."""
    if os.path.lexists(path) or not {"*", "?"} & set(str(path)):
        return [path]
    found = glob.glob(str(path).replace("[", "[[]"), recursive=True)
    return _in_natural_order(map(Path, found)) or [path]


def open_labels(source: PathLike) -> list[LazyArray]:
    """Open the files of `labels=FILE`, or one named `labels.npy`. Any other source gives none."""
    text = os.fspath(source)
    if text.startswith(f"{LABELS}=") and not os.path.exists(text):
        paths = matches(Path(os.path.expanduser(text.partition("=")[2])))
    else:
        paths = [Path(text)] * (Path(text).name == f"{LABELS}.npy")
    found = []
    for path in paths:
        contents = open_arrays(path, suffix) if (suffix := suffix_of(path)) in _LISTS else None
        if not isinstance(contents, SingleArray):
            raise UsageError(f"{path} is no list of labels; give an .npy or a JSON list")
        found.append(contents.open(Expected(LABELS, np.dtype(np.int64), ())))
    return found


def entries(folder: Path, depth: int) -> list[Path]:
    if depth > _DEEPEST_FOLDER:
        raise UsageError(f"{folder} is nested too deeply for a folder of samples")
    try:
        return _in_natural_order(x for x in folder.iterdir() if not _SYSTEM_FILES.fullmatch(x.name))
    except OSError as error:
        raise UnreadableFileError(f"cannot read {folder}: {error.strerror}") from None


def _in_natural_order(paths: Iterable[Path]) -> list[Path]:
    """Sort paths with 2 before 10."""
    return sorted(paths, key=lambda x: (re.sub("[0-9]+", lambda n: n[0].zfill(20), str(x)), x))


def data_files_below(folder: Path, depth: int = 0) -> Iterator[Path]:
    for entry in entries(folder, depth):
        if is_subfolder(entry):
            yield from data_files_below(entry, depth + 1)
        elif is_data(entry):
            yield entry


def files_of(sources: Iterable[object]) -> Iterator[Path]:
    """Yield every file that these sources could mean, so that none of them is overwritten."""
    for source in sources:
        if isinstance(source, Dataset):
            yield from files_of([source.sources])
        elif isinstance(source, list | tuple):
            yield from files_of(source)
        elif isinstance(source, str | os.PathLike):
            text = os.fspath(source)
            rests = (os.path.expanduser(rest) for _, rest in splits_at_equals(text) if rest)
            for path in (match for each in (text, *rests) for match in matches(Path(each))):
                yield from data_files_below(path) if os.path.isdir(path) else [path]


def hiding_folders(sources: Iterable[object]) -> Callable[[str], str]:
    """Return a function that takes the sources' folders out of a text that others may read."""
    parents = {folder for path in files_of(sources) if path.exists() for folder in path.parents}
    names = sorted((str(folder) for folder in parents if folder.name), key=len, reverse=True)
    # Each folder is followed by a file's name, or else stands by itself and keeps its own name.
    pattern = re.compile(rf"(?<![\w.-])({'|'.join(map(re.escape, names))})([/\\]|(?![\w.-]))")
    return lambda text: (
        pattern.sub(lambda x: "" if x[2] else Path(x[1]).name, text) if names else text
    )


def kinds_in(sources: Iterable[object]) -> set[str | None]:
    """Return the kinds of data in these sources. None stands for a file whose name does not say."""
    return {KINDS.get(path.suffix.lower()) for path in files_of(sources) if os.path.exists(path)}
