"""Selects some of the samples, for a check that is too slow for all of them."""

from collections.abc import Collection, Iterator
from dataclasses import replace

from tosa_tools.data.samples import Sample, Samples


def selected(samples: Samples, count: int, names: Collection[str | None]) -> Samples:
    """Keep up to `count` samples that are evenly spread, and those that have one of the names."""
    if len(samples) <= count:
        return samples
    spread = {(2 * index + 1) * len(samples) // (2 * count) for index in range(count)}
    return picked(samples, spread | {i for i, x in enumerate(samples) if x.name in names})


def picked(samples: Samples, kept: Collection[int]) -> Samples:
    def read() -> Iterator[Sample]:
        return (sample for index, sample in enumerate(samples) if index in kept)

    return replace(samples, count=len(kept), read=read)
