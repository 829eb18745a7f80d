from math import prod

import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

from tosa_tools.ir.shuffle import Shuffle


@st.composite
def transposes(draw, factors):
    """A shape whose sizes multiply to the product of `factors`, and a permutation of it."""
    shape = [1] * draw(st.integers(1, 5))
    for factor in factors:
        shape[draw(st.integers(0, len(shape) - 1))] *= factor
    return tuple(shape), tuple(draw(st.permutations(range(len(shape)))))


FACTORS = (2, 2, 2, 3, 3)
ELEMENTS = np.arange(prod(FACTORS))


@settings(max_examples=300)
@given(transposes(FACTORS), transposes(FACTORS))
def test_a_shuffle_moves_elements_as_numpy_does(first, second):
    once = ELEMENTS.reshape(first[0]).transpose(first[1]).ravel()
    twice = once.reshape(second[0]).transpose(second[1]).ravel()
    shuffle = Shuffle.of(*first)
    assert (shuffle.apply(ELEMENTS) == once).all()
    assert (shuffle.inverse.apply(once) == ELEMENTS).all()
    assert shuffle.is_identity == (once == ELEMENTS).all()
    assert shuffle.then(shuffle.inverse).is_identity
    assert Shuffle.of(first[0], shuffle.as_perm(first[0])) == shuffle
    if both := shuffle.then(Shuffle.of(*second)):
        assert (both.apply(ELEMENTS) == twice).all()
    if (perm := shuffle.as_perm(second[0])) is not None:
        assert (ELEMENTS.reshape(second[0]).transpose(perm).ravel() == once).all()
