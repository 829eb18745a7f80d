import numpy as np
import pytest

from tests.support.models import check, random, single


@pytest.mark.parametrize("size", [1, 2, 3, 4, 9])
def test_agrees_with_onnxruntime(size):
    x = random((2, 3, size, size))
    x[0, 0], x[0, 1, :, 0] = np.eye(size)[::-1], 0  # One needs pivoting, and one is singular.
    check(single("Det", {"x": x}), {"x": x})
