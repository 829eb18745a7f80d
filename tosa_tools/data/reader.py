"""Reads all input data, matching files, folders and arrays to a model's inputs."""

import os
import re
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from copy import copy
from dataclasses import replace
from functools import cache, partial
from math import prod
from pathlib import Path
from types import MappingProxyType
from typing import Any

import numpy as np

from tosa_tools.data.coercion import Expected, check_fixed, coerce, count_samples
from tosa_tools.data.contents import LazyArray, NamedArrays, SingleArray
from tosa_tools.data.dataset import Dataset, from_record
from tosa_tools.data.folders import (
    data_files_below,
    entries,
    is_data,
    is_subfolder,
    listed,
    matches,
    open_labels,
    splits_at_equals,
)
from tosa_tools.data.formats import KINDS, SUFFIXES, named_arrays, open_arrays, opener, suffix_of
from tosa_tools.data.notes import Notes
from tosa_tools.data.samples import LABELS, Sample, Samples, Settings, combine, with_labels
from tosa_tools.spec.types import Array
from tosa_tools.support.errors import TosaToolsError, UnreadableFileError, UsageError, nearest_hint
from tosa_tools.support.files import PathLike

Source = PathLike | Mapping[str, Any] | Array | Dataset
Sources = Source | Iterable[Source]

# Calibration makes many passes, and decoding is slow, so pictures are kept up to this many values.
_MOST_KEPT_VALUES = 1 << 25


def read_samples(
    expected: Sequence[Expected],
    sources: Sources,
    optional: Collection[str] = (),
    *,
    needs_scale: bool = False,
    recorded: Settings = MappingProxyType({}),
) -> Samples:
    """Read the samples for the inputs in `expected`, which is in the model's order.

    Each sample holds every input that is not fixed, but may lack the `optional` ones. Names and
    shapes are checked now, and values as each sample is read.

    With `needs_scale`, pictures and recordings for a float input are refused unless their scale is
    given. `recorded` is the `settings` of earlier samples, and supplies the keywords left unset.
    """
    reader = _Reader(expected)
    reader.needs_scale, reader.recorded = needs_scale, recorded
    reader.free = [port for port in reader.free if port.name not in optional]
    samples = reader.sources(sources, "no data")
    if reader.label_files:
        samples = reader.labeled(samples, reader.label_files, "the data")
    if missing := [str(port) for port in reader.free if port.name not in samples.inputs]:
        raise reader.notes.explain(f"there is no data for {', '.join(missing)}")
    if not len(samples):
        raise reader.notes.explain(f"the data holds no sample for {reader.listing()}")
    return reader.notes.attach(samples)


def read_outputs(expected: Sequence[Expected], sources: Sources) -> Samples:
    """Read saved outputs. Any of the model's outputs may be missing from them."""
    reader = _Reader(expected, "output")
    samples = reader.sources(sources, "the saved outputs")
    if not (samples.inputs and len(samples)):
        raise reader.notes.explain(f"the saved outputs hold no sample for {reader.listing()}")
    return reader.notes.attach(samples)


class _Reader:
    def __init__(self, expected: Sequence[Expected], role: str = "input") -> None:
        self.role, self.verb = role, "takes" if role == "input" else "gives"
        self.ports = {port.name: port for port in expected}
        self.free = [port for port in expected if port.fixed is None]
        self.dataset = Dataset(())  # The preprocessing of the source that is being read.
        self.needs_scale = False
        self.recorded: Settings = {}
        self.notes = Notes()
        self.kept_values = 0
        self.takes_labels = role == "input" and LABELS not in self.ports
        self.label_files: list[LazyArray] = []

    def sources(self, sources: Any, label: str) -> Samples:
        every = listed(sources)
        alone = "the data" if self.role == "input" else label
        parts = [
            self.source(source, f"sample {index}" if every[1:] else alone)
            for index, source in enumerate(every)
        ]
        return combine(parts, label)

    def source(self, source: Any, label: str) -> Samples:
        if isinstance(source, Dataset):
            outer, self.dataset = self.dataset, source
            with self.notes.checking_keywords(source):
                samples = self.sources(source.sources, label)
            self.dataset = outer
            return samples
        if isinstance(source, str | os.PathLike):
            if self.takes_labels and (labels := open_labels(source)):
                self.label_files += labels
                return combine([], label)
            port, path = self.split(source) if isinstance(source, str) else (None, Path(source))
            return combine([self.path(match, port) for match in matches(path)], str(path))
        if isinstance(source, np.ndarray):
            source = {self.only_input(label).name: source}
        if not isinstance(source, Mapping):
            raise UsageError(
                f"{label} is of type {type(source).__name__}; "
                f"expected a path, or a mapping from {self.role} names to arrays"
            )
        return self.named(named_arrays(source, label), label, "the data")

    def split(self, text: str) -> tuple[Expected | None, Path]:
        """Split NAME=FILE into an input and a path. Both the name and the path may contain '='."""
        cuts = [cut for cut in splits_at_equals(text) if cut[1]]
        if not os.path.exists(text):
            for name, rest in reversed(cuts):
                if name in self.ports:
                    return self.ports[name], Path(os.path.expanduser(rest))
            for name, rest in cuts:
                if os.path.exists(os.path.expanduser(rest)):
                    raise self.unknown(name, text)
        return None, Path(text)

    def path(self, path: Path, port: Expected | None) -> Samples:
        if not os.path.isdir(path):
            return self.file(path, port)
        files = [file for file in data_files_below(path) if not self.is_of_other_role(file)]
        if not files:
            raise UnreadableFileError(f"{path} holds no data file ({', '.join(SUFFIXES)})")
        return self.folder(path, port, self.samples_among(files, port), path, 0)

    def is_of_other_role(self, path: Path) -> bool:
        """Return whether a file is an output that ONNX keeps among inputs, or the reverse."""
        other = "output" if self.role == "input" else "input"
        return re.fullmatch(rf"{other}_[0-9]+\.pb", path.name) is not None

    def samples_among(self, files: list[Path], port: Expected | None) -> set[Path]:
        """Tell a folder's samples from what is kept beside them, such as labels and previews."""
        kinds = {file: KINDS[file.suffix.lower()] for file in files}
        present = [kind for kind in dict.fromkeys(KINDS.values()) if kind in kinds.values()]
        kind = present[0]
        if present[1:]:
            fitting = (
                x for x in present if any(self.fits(f, port) for f in files if kinds[f] == x)
            )
            kind = next(fitting, max(present, key=list(kinds.values()).count))
        chosen = {file for file in files if kinds[file] == kind}
        if port:
            return chosen
        # Files that are named after inputs belong together, whatever their kinds.
        given = {file.stem for file in chosen}
        chosen |= {file for file in files if file.stem in self.ports and file.stem not in given}
        if self.free and {each.name for each in self.free} <= {file.stem for file in chosen}:
            return {file for file in chosen if file.stem in self.ports or self.fits(file, None)}
        return chosen

    def fits(self, path: Path, port: Expected | None) -> bool:
        """Return whether a file suits the model.

        A recording or a picture is tried without keywords, so that a wrong or missing one gives
        its error, and does not make another kind of file the samples.
        """
        trial = copy(self)
        trial.notes, trial.needs_scale = Notes(), False
        if KINDS[path.suffix.lower()] != "table":
            trial.dataset, trial.recorded = Dataset(()), {}
        try:
            return bool(trial.file(path, port).inputs)
        except TosaToolsError:
            return False

    def folder(
        self, path: Path, port: Expected | None, chosen: set[Path], top: Path, depth: int
    ) -> Samples:
        parts = []
        for entry in entries(path, depth):
            if is_subfolder(entry):
                part = self.folder(entry, port, chosen, top, depth + 1)
                parts.append(part if depth else with_labels(part, [entry.name] * len(part)))
            elif entry in chosen:
                parts.append(self.file(entry, port))
            elif not self.is_of_other_role(entry):
                self.notes.skip_file(entry, top, is_data(entry))
        return combine(parts, str(path))

    def file(self, path: Path, port: Expected | None) -> Samples:
        suffix = suffix_of(path)
        if KINDS[suffix] != "array":
            return self.preprocessed(KINDS[suffix], path, port or self.named_like(path))
        # Reopen the file for each read, so that many files take little memory and no descriptor.
        arrays = partial(self.arrays, path, suffix, port)
        return replace(arrays(), read=lambda: iter(arrays()))

    def preprocessed(self, kind: str, path: Path, port: Expected) -> Samples:
        recorded = from_record(self.recorded.get(port.name, {}), port.name)
        data = opener(kind)(path, port, self.dataset, recorded)
        if self.needs_scale and data.missing_scale:
            raise UsageError(data.missing_scale)
        self.notes.add_file(data, kind, path, port)
        if kind == "picture" and self.kept_values < _MOST_KEPT_VALUES:
            self.kept_values += prod(data.shape)
            data = replace(data, whole=cache(data.whole))
        settings = {port.name: data.settings} if data.settings else {}
        samples = replace(_samples_of(data, port, str(path), str(path)), settings=settings)
        return with_labels(samples, data.labels) if data.labels and samples.inputs else samples

    def arrays(self, path: Path, suffix: str, port: Expected | None) -> Samples:
        contents, source = open_arrays(path, suffix), str(path)
        if isinstance(contents, SingleArray):
            port = port or self.owner(contents, path)
            return _samples_of(contents.open(port), port, source, source)
        if port:
            contents = [_pick(arrays, port, source, self.takes_labels) for arrays in contents]
        labels = [f"{source}[{i}]" for i in range(len(contents))] if contents[1:] else [source]
        parts = [self.named(x, label, source) for x, label in zip(contents, labels, strict=True)]
        return combine(parts, source)

    def named(self, arrays: NamedArrays, label: str, container: str) -> Samples:
        arrays = dict(arrays)
        labels = arrays.pop(LABELS) if self.takes_labels and {*arrays} > {LABELS} else None
        ports = self.match(list(arrays), label)
        for key in arrays:
            if key not in ports:
                self.notes.skip_array(key, container, self.role, self.ports)
        parts = [
            _samples_of(open_array(), ports[key], f"'{key}' in {label}", label)
            for key, open_array in arrays.items()
            if key in ports
        ]
        samples = combine(parts, label)
        try:
            return self.labeled(samples, [labels()], container) if labels else samples
        except TosaToolsError as error:  # Such as pickled text. The samples serve without.
            self.notes.warn(f"skipped the labels: {error}")
            return samples

    def labeled(self, samples: Samples, arrays: Sequence[LazyArray], source: str) -> Samples:
        rows = [row for x in arrays for row in np.atleast_1d(x.whole())]
        if len(samples) == 1:
            return with_labels(samples, [np.array(rows)])
        if len(rows) == len(samples):
            return with_labels(samples, [*map(np.asarray, rows)])
        self.notes.warn(
            f"skipped the {len(rows)} labels of {source}: it has {len(samples)} samples"
        )
        return samples

    def match(self, keys: list[str], source: str) -> dict[str, Expected]:
        """Return the inputs by their keys in the data. Other keys are spare."""
        if not keys or any(key in self.ports for key in keys):
            return self.ports
        unnamed = {key for key in keys if re.fullmatch("arr_[0-9]+", key)}
        positions = [f"arr_{index}" for index in range(len(unnamed))]
        if not unnamed or unnamed != set(positions):
            raise self.unknown(keys[0], source)
        for ports in (self.free, list(self.ports.values())):
            if len(ports) == len(positions):
                return dict(zip(positions, ports, strict=True))
        raise UsageError(
            f"{source} holds {len(positions)} unnamed array(s), "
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
        return self.named_like(path)

    def named_like(self, path: Path) -> Expected:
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


def _pick(arrays: NamedArrays, port: Expected, source: str, takes_labels: bool) -> NamedArrays:
    labels = {LABELS: arrays[LABELS]} if takes_labels and {*arrays} > {LABELS} else {}
    names = [port.name] if port.name in arrays else [*(arrays.keys() - labels.keys())]
    if len(names) != 1:
        raise UsageError(f"{source} holds {len(arrays)} arrays, and none is named '{port.name}'")
    return {port.name: arrays[names[0]]} | labels


def _samples_of(data: LazyArray, port: Expected, source: str, label: str) -> Samples:
    """Return the samples that one array gives for one input."""
    if port.fixed is not None:
        check_fixed(data.whole(), port, source, may_repeat=True)
        return combine([], label)
    port = port.form_for(data.dtype, data.shape)
    count = count_samples(data.shape, port, source)

    def read() -> Iterator[Sample]:
        if count is None:
            yield Sample(label, {port.name: _own_copy(data.whole(), port, source)})
            return
        for index, row in enumerate(data.rows()):
            array = _own_copy(row, port, f"sample {index} of {source}")
            yield Sample(f"{label}[{index}]", {port.name: array})

    is_series = count is not None
    return Samples(source, frozenset([port.name]), 1 if count is None else count, read, is_series)


def _own_copy(array: Array, port: Expected, source: str) -> Array:
    """Coerce one sample, and detach it from the file or the array that it came from."""
    return np.array(coerce(array, port, source), order="C")
