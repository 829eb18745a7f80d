"""Reads all input data, matching files, folders and arrays to a model's inputs."""

import os
import re
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from tosa_tools.data.coercion import Expected, as_array, check_fixed, coerce, count_samples
from tosa_tools.data.formats import SUFFIXES, SingleArray, Stored, open_file
from tosa_tools.data.samples import Sample, Samples, combine
from tosa_tools.errors import UnreadableFileError, UsageError, nearest_hint
from tosa_tools.files import PathLike
from tosa_tools.spec.types import Array

Source = PathLike | Mapping[str, Any] | Array
Sources = Source | Iterable[Source]

_DEEPEST_FOLDER = 4


def read_samples(
    expected: Sequence[Expected], sources: Sources, optional: Collection[str] = ()
) -> Samples:
    """Read the samples for the inputs in `expected`, which is in the model's order.

    Each sample holds every input that is not fixed, but may lack the `optional` ones. Names and
    shapes are checked now, and values as each sample is read.
    """
    reader = _Reader(expected)
    reader.free = [port for port in reader.free if port.name not in optional]
    listed = _listed(sources)
    parts = [
        reader.source(source, f"sample {index}" if len(listed) > 1 else "the data")
        for index, source in enumerate(listed)
    ]
    samples = combine(parts, "no data")
    if missing := [str(port) for port in reader.free if port.name not in samples.inputs]:
        raise UsageError(f"there is no data for {', '.join(missing)}")
    if not len(samples):
        raise UsageError(f"the data holds no sample for {reader.listing()}")
    return samples


def read_outputs(expected: Sequence[Expected], sources: Sources) -> Samples:
    """Read saved outputs. Any of the model's outputs may be missing from them."""
    reader = _Reader(expected, "output")
    parts = [reader.source(source, "the saved outputs") for source in _listed(sources)]
    samples = combine(parts, "the saved outputs")
    if not (samples.inputs and len(samples)):
        raise UsageError(f"the saved outputs hold no sample for {reader.listing()}")
    return samples


def files_of(sources: Iterable[str]) -> Iterator[Path]:
    """Yield every file that these sources could mean, so that none of them is overwritten."""
    for text in sources:
        for path in (
            text,
            *(os.path.expanduser(rest) for _, rest in _splits_at_equals(text) if rest),
        ):
            yield from _files_below(Path(path), 0)


def _files_below(path: Path, depth: int) -> list[Path]:
    if not os.path.isdir(path):
        return [path]
    return [file for entry in _entries(path, depth) for file in _files_below(entry, depth + 1)]


def _splits_at_equals(text: str) -> list[tuple[str, str]]:
    return [(text[:index], text[index + 1 :]) for index, c in enumerate(text) if c == "="]


def _listed(sources: Any) -> list[Any]:
    single = isinstance(sources, str | os.PathLike | Mapping | np.ndarray)
    return list(sources) if isinstance(sources, Iterable) and not single else [sources]


class _Reader:
    def __init__(self, expected: Sequence[Expected], role: str = "input") -> None:
        self.role, self.verb = role, "takes" if role == "input" else "gives"
        self.ports = {port.name: port for port in expected}
        self.free = [port for port in expected if port.fixed is None]

    def source(self, source: Any, label: str) -> Samples:
        if isinstance(source, str):
            port, path = self.split(source)
            return self.path(path, port)
        if isinstance(source, os.PathLike):
            return self.path(Path(source), None)
        if isinstance(source, np.ndarray):
            source = {self.only_input(label).name: source}
        if not isinstance(source, Mapping):
            raise UsageError(
                f"{label} is of type {type(source).__name__}; "
                f"expected a path, or a mapping from {self.role} names to arrays"
            )
        arrays = {str(k): Stored.of(as_array(v, f"'{k}' in {label}")) for k, v in source.items()}
        return self.named(arrays, label)

    def split(self, text: str) -> tuple[Expected | None, Path]:
        """Split NAME=FILE into an input and a path. Both the name and the path may contain '='."""
        cuts = [cut for cut in _splits_at_equals(text) if cut[1]]
        if not os.path.exists(text):
            for name, rest in reversed(cuts):
                if name in self.ports:
                    return self.ports[name], Path(os.path.expanduser(rest))
            for name, rest in cuts:
                if os.path.exists(os.path.expanduser(rest)):
                    raise self.unknown(name, text)
        return None, Path(text)

    def path(self, path: Path, port: Expected | None, depth: int = 0) -> Samples:
        if not os.path.isdir(path):
            # Reopen the file for each read, so that a folder of many files takes little memory.
            return replace(self.file(path, port), read=lambda: iter(self.file(path, port)))
        # ONNX keeps inputs and expected outputs in one folder.
        others = rf"{'output' if self.role == 'input' else 'input'}_[0-9]+\.pb"
        entries = [entry for entry in _entries(path, depth) if not re.fullmatch(others, entry.name)]
        parts = [self.path(entry, port, depth + 1) for entry in entries]
        if not parts and not depth:
            raise UnreadableFileError(f"{path} holds no data file ({', '.join(SUFFIXES)})")
        return combine(parts, str(path))

    def file(self, path: Path, port: Expected | None) -> Samples:
        contents, source = open_file(path), str(path)
        if isinstance(contents, SingleArray):
            port = port or self.owner(contents, path)
            return _column(contents.open(port), port, source, source)
        if port:
            contents = [{port.name: _pick(arrays, port, source)} for arrays in contents]
        labels = [f"{source}[{i}]" for i in range(len(contents))] if contents[1:] else [source]
        return combine(list(map(self.named, contents, labels)), source)

    def named(self, arrays: dict[str, Stored], source: str) -> Samples:
        ports = self.match(list(arrays), source)
        columns = [
            _column(x, ports[key], f"'{key}' in {source}", source) for key, x in arrays.items()
        ]
        return combine(columns, source)

    def match(self, keys: list[str], source: str) -> dict[str, Expected]:
        unknown = [key for key in keys if key not in self.ports]
        if not unknown:
            return self.ports
        positions = [f"arr_{index}" for index in range(len(keys))]
        if set(keys) != set(positions):
            raise self.unknown(unknown[0], source)
        for ports in (self.free, list(self.ports.values())):
            if len(ports) == len(keys):
                return dict(zip(positions, ports, strict=True))
        raise UsageError(
            f"{source} holds {len(keys)} unnamed array(s), "
            f"but the model {self.verb} {self.listing()}"
        )

    def owner(self, single: SingleArray, path: Path) -> Expected:
        """Return the input that a file with a single array is meant for."""
        if single.name in self.ports:
            return self.ports[single.name]
        if single.position is not None and single.position < len(self.ports):
            return list(self.ports.values())[single.position]
        if single.position is not None:
            raise UsageError(
                f"{path} is one {self.role} too many: the model {self.verb} {self.listing()}"
            )
        return self.ports.get(path.stem) or self.only_input(str(path))

    def only_input(self, source: str) -> Expected:
        if len(self.free) != 1:
            raise UsageError(
                f"{source} holds one unnamed array, but the model {self.verb} {self.listing()}; "
                "give each as NAME=FILE, or all in one .npz"
            )
        return self.free[0]

    def listing(self) -> str:
        return ", ".join(map(str, self.free)) or "no input"

    def unknown(self, name: str, source: str) -> UsageError:
        hint = nearest_hint(name, self.ports)
        return UsageError(f"{source}: the model has no {self.role} '{name}'; {hint}")


def _pick(arrays: dict[str, Stored], port: Expected, source: str) -> Stored:
    if port.name in arrays:
        return arrays[port.name]
    if len(arrays) != 1:
        raise UsageError(f"{source} holds {len(arrays)} arrays, and none is named '{port.name}'")
    return next(iter(arrays.values()))


def _column(stored: Stored, port: Expected, source: str, label: str) -> Samples:
    """Return the samples that one stored array gives for one input."""
    if port.fixed is not None:
        check_fixed(stored.whole(), port, source, may_repeat=True)
        return combine([], label)
    port = port.form_for(stored.dtype, stored.shape)
    count = count_samples(stored.shape, port, source)

    def read() -> Iterator[Sample]:
        if count is None:
            yield Sample(label, {port.name: _own_copy(stored.whole(), port, source)})
            return
        for index, row in enumerate(stored.rows()):
            array = _own_copy(row, port, f"sample {index} of {source}")
            yield Sample(f"{label}[{index}]", {port.name: array})

    is_series = count is not None
    return Samples(source, frozenset([port.name]), 1 if count is None else count, read, is_series)


def _own_copy(array: Array, port: Expected, source: str) -> Array:
    """Coerce one sample, and detach it from the file or the array that it came from."""
    return np.array(coerce(array, port, source), order="C")


def _entries(folder: Path, depth: int) -> list[Path]:
    """List a folder's data files and subfolders in natural order, with 2 before 10."""
    if depth > _DEEPEST_FOLDER:
        raise UsageError(f"{folder} is nested too deeply for a folder of samples")
    try:
        entries = [
            entry
            for entry in folder.iterdir()
            if not re.fullmatch(r"\..*|__MACOSX", entry.name)
            and (entry.suffix.lower() in SUFFIXES or entry.is_dir())
        ]
    except OSError as error:
        raise UnreadableFileError(f"cannot read {folder}: {error.strerror}") from None
    return sorted(entries, key=lambda e: (re.sub("[0-9]+", lambda n: n[0].zfill(20), e.name), e))
