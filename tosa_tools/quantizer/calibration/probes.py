"""Makes inputs from the samples, to see what a model does on data that they lack."""

from collections.abc import Collection, Iterator
from dataclasses import replace
from itertools import cycle, islice

import numpy as np

from tosa_tools.data.samples import Sample, Samples
from tosa_tools.spec.types import Array, is_float

_MIXED_FROM = 16  # Samples, which are held in memory.


def mixed(samples: Samples, count: int, states: Collection[str]) -> Samples:
    """Take each float element from another sample. It stays in range, but loses its context."""
    sources = list(islice(samples, 0, None, -(-len(samples) // _MIXED_FROM)))

    def read() -> Iterator[Sample]:
        rng = np.random.default_rng(0)

        def mix(name: str, x: Array) -> Array:
            every = np.stack([each.arrays[name] for each in sources])
            return np.take_along_axis(every, rng.integers(len(every), size=(1, *x.shape)), 0)[
                0, ...
            ]

        for base in islice(cycle(sources), count):
            given = ((name, x) for name, x in base.arrays.items() if name not in states)
            yield replace(base, arrays={n: mix(n, x) if is_float(x.dtype) else x for n, x in given})

    return replace(samples, count=count, read=read)
