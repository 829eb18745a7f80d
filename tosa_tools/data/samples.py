"""Defines a sized, lazy collection of samples, and combines such collections."""

import hashlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import chain, repeat
from typing import Any

from tosa_tools.spec.types import Array
from tosa_tools.support.errors import UsageError

# Called after each sample with the number done and the total.
Progress = Callable[[int, int], None]
# For each input's name, keywords of `Dataset` with values that JSON can hold.
Settings = Mapping[str, Mapping[str, Any]]
# A sample's class, as numbers or words. A plain string is the name of its sub-folder.
Label = Array | str
LABELS = "labels"  # The name of their array.


@dataclass(frozen=True)
class Sample:
    name: str  # Where it came from, such as 'frames.npz[12]'.
    arrays: dict[str, Array]
    label: Label | None = None

    def digest(self) -> bytes:
        """Return a key that is the same for equal samples."""
        digest = hashlib.sha256()
        for name in sorted(self.arrays):
            digest.update(self.arrays[name].tobytes())
        return digest.digest()


@dataclass(frozen=True)
class Samples:
    """Yields samples on demand. It can be iterated many times, and holds one sample at a time."""

    source: str
    inputs: frozenset[str]
    count: int
    read: Callable[[], Iterator[Sample]]
    is_series: bool = False  # Given as a series, even if that has one sample.
    warnings: tuple[str, ...] = ()  # What the reader skipped.
    preprocessing: tuple[str, ...] = ()  # How recordings, pictures and tables became samples.
    settings: Settings = field(default_factory=dict)  # The same, for reading other data alike.

    def __len__(self) -> int:
        return self.count

    def __iter__(self) -> Iterator[Sample]:
        return self.read()


def with_labels(samples: Samples, labels: Sequence[Label] | Array) -> Samples:
    """Give a label to each sample that has none."""

    def read() -> Iterator[Sample]:
        for sample, label in zip(samples, labels, strict=True):
            yield sample if sample.label is not None else replace(sample, label=label)

    return replace(samples, read=read)


def combine(parts: Sequence[Samples], source: str) -> Samples:
    """Concatenate the parts that give the same inputs, and zip those that give different ones."""
    by_inputs: dict[frozenset[str], list[Samples]] = {}
    settings: dict[str, dict[str, Any]] = {}
    for part in parts:
        if part.inputs:
            by_inputs.setdefault(part.inputs, []).append(part)
        for name, keywords in part.settings.items():
            settings[name] = {**keywords, **settings.get(name, {})}  # The first source decides.
    combined = _zipped([_concatenated(same) for same in by_inputs.values()], source)
    return replace(combined, settings=settings)


def _concatenated(parts: list[Samples]) -> Samples:
    if len(parts) == 1:
        return parts[0]
    source = f"{parts[0].source} and {len(parts) - 1} more"
    return Samples(source, parts[0].inputs, sum(map(len, parts)), lambda: chain(*parts), True)


def _zipped(parts: list[Samples], source: str) -> Samples:
    """Merge parts sample by sample. A part that is not a series is repeated in every sample."""
    providers: dict[str, Samples] = {}
    for part in parts:
        for name in sorted(part.inputs):
            if (first := providers.setdefault(name, part)) is not part:
                raise UsageError(
                    f"{first.source} and {part.source} both give input '{name}', "
                    "but they are not samples of the same inputs"
                )
    series = [part for part in parts if part.is_series]
    if len({len(part) for part in series}) > 1:
        counts = ", ".join(f"{part.source} has {len(part)}" for part in series)
        raise UsageError(f"the inputs differ in their number of samples: {counts}")
    count = len(series[0]) if series else 1

    def read() -> Iterator[Sample]:
        shared = [next(iter(part)) for part in parts if not part.is_series]
        for own in zip(*series, strict=True) if series else repeat((), 1):
            arrays = {name: x for sample in (*shared, *own) for name, x in sample.arrays.items()}
            names = dict.fromkeys(sample.name for sample in own or shared)
            labels = (sample.label for sample in own or shared if sample.label is not None)
            yield Sample(" + ".join(names) or source, arrays, next(labels, None))

    return Samples(source, frozenset(providers), count, read, bool(series))
