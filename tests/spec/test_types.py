import numpy as np
import pytest

from tosa_tools.spec.types import DType, format_scalar


@pytest.mark.parametrize("dtype", [dtype for dtype in DType if dtype.is_float])
def test_a_printed_float_reads_back_as_the_same_bits(dtype):
    values = np.frombuffer(np.random.default_rng(0).bytes(1024), dtype.numpy)
    for value in (*values, *np.array([-0.0, 0.1], dtype.numpy)):
        again = np.asarray(float(format_scalar(value))).astype(dtype.numpy)
        assert again.tobytes() == value.tobytes() or np.isnan(float(value))


def test_scalars_are_short():
    scalars = np.int8(65), np.float32(0.1), np.float16(-np.inf), np.True_
    assert list(map(format_scalar, scalars)) == ["65", "0.1", "-inf", "true"]
