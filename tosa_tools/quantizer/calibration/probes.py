"""Makes inputs from the samples, to see what a model does on data that they lack."""

from collections.abc import Collection, Iterator
from dataclasses import replace
from itertools import cycle, islice

import numpy as np

from tosa_tools.data.samples import Sample, Samples
from tosa_tools.metrics.columns import MOST_QUANTITIES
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


def with_perturbed(samples: Samples, count: int) -> Samples:
    """Put perturbed copies first, which are still valid inputs.

    Pixels, tokens and time steps are shuffled. A few features may differ in their units, so each
    shrinks by a factor of its own. It keeps its sign, and stays whole if it was.
    """

    def read() -> Iterator[Sample]:
        rng = np.random.default_rng(0)

        def perturb(x: Array) -> Array:
            if max(x.shape, default=0) > MOST_QUANTITIES:
                return rng.permuted(x, axis=int(np.argmax(x.shape)))
            moved = x * rng.uniform(0, 1, x.shape)
            return np.asarray(np.rint(moved) if (x % 1 == 0).all() else moved, x.dtype)

        for base in islice(cycle(samples), count):
            yield replace(base, arrays={name: perturb(x) for name, x in base.arrays.items()})
        yield from samples

    return replace(samples, count=count + len(samples), read=read)
