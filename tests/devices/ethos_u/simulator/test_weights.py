"""Our decoder of weights undoes Vela's encoder, and survives what ends Vela's decoder."""

from contextlib import suppress

import numpy as np
import pytest
from ethosu import mlw_codec
from hypothesis import given, settings
from hypothesis import strategies as st

from tosa_tools.devices.ethos_u.simulator.traps import TrapError
from tosa_tools.devices.ethos_u.simulator.weights.encodings import decode_standard


@st.composite
def weights(draw):
    """Each stretch has its own spread, palette and share of zeros, so it gets its own slices."""
    rng, stretches = np.random.default_rng(draw(st.integers(0, 1 << 30))), []
    for _ in range(rng.integers(1, 4)):
        count, spread = rng.choice([1, 13, 700, 5000]), rng.choice([1, 6, 40, 400])
        palette = rng.normal(0, spread, rng.choice([2, 30, 2000])).round().clip(-255, 255)
        is_kept = rng.random(count) < rng.choice([1, 0.4, 0.02])
        stretches.append(rng.choice(palette, count) * is_kept)
    return np.concatenate(stretches).astype(int).tolist()


@settings(max_examples=4 * settings().max_examples)
@given(weights())
def test_it_decodes_what_vela_encodes(values):
    assert decode_standard(bytes(mlw_codec.encode(values)), len(values)).tolist() == values


@given(st.binary(max_size=200))
def test_noise_is_decoded_within_the_limit_or_refused(data):
    with suppress(TrapError):
        assert len(decode_standard(data, 1000)) <= 1000


def test_a_long_run_of_zeros_meets_the_limit():
    with pytest.raises(TrapError, match="more than 100 weights"):
        decode_standard(bytes(mlw_codec.encode([1] + [0] * 5000)), 100)
