"""Samples as a sized, lazy collection, and the ways in which two of them combine."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from itertools import chain, repeat

from tosa_tools.errors import UsageError
from tosa_tools.spec.types import Array

# Is told after each sample how many are done, and how many there are.
Progress = Callable[[int, int], None]


@dataclass(frozen=True)
class Sample:
    name: str  # Where it came from, such as 'frames.npz[12]'.
    arrays: dict[str, Array]


@dataclass(frozen=True)
class Samples:
    """Can be iterated many times, and holds one sample in memory at a time."""

    source: str
    inputs: frozenset[str]
    count: int
    read: Callable[[], Iterator[Sample]]
    is_series: bool = False  # Given as a series, even if that has one sample.

    def __len__(self) -> int:
        return self.count

    def __iter__(self) -> Iterator[Sample]:
        return self.read()


def combine(parts: Sequence[Samples], source: str) -> Samples:
    """Parts for the same inputs follow one another. Those for other inputs go side by side."""
    tracks: dict[frozenset[str], list[Samples]] = {}
    for part in parts:
        if part.inputs:
            tracks.setdefault(part.inputs, []).append(part)
    return _side_by_side([_in_turn(track) for track in tracks.values()], source)


def _in_turn(parts: list[Samples]) -> Samples:
    if len(parts) == 1:
        return parts[0]
    source = f"{parts[0].source} and {len(parts) - 1} more"
    return Samples(source, parts[0].inputs, sum(map(len, parts)), lambda: chain(*parts), True)


def _side_by_side(parts: list[Samples], source: str) -> Samples:
    """A part that is no series is the same in every sample."""
    givers: dict[str, Samples] = {}
    for part in parts:
        for name in sorted(part.inputs):
            if (first := givers.setdefault(name, part)) is not part:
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
            yield Sample(" + ".join(names) or source, arrays)

    return Samples(source, frozenset(givers), count, read, bool(series))
