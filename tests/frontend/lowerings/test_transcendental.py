import numpy as np
import pytest

from tests.support.models import check, single

FUNCTIONS = {
    "Tan": np.tan,
    "Asin": np.arcsin,
    "Acos": np.arccos,
    "Atan": np.arctan,
    "Sinh": np.sinh,
    "Cosh": np.cosh,
    "Asinh": np.arcsinh,
    "Acosh": np.arccosh,
    "Atanh": np.arctanh,
    "Log1p": np.log1p,
    "Expm1": np.expm1,
}


def check_function(op_type, x, rtol, atol):
    with np.errstate(all="ignore"):
        expected = FUNCTIONS[op_type](x.astype(np.float64)).astype(x.dtype)
    check(single(op_type, {"x": x}, opset=29), {"x": x}, expected, rtol=rtol, atol=atol)


@pytest.mark.parametrize("op_type", FUNCTIONS)
def test_the_documented_error_holds_over_all_of_fp32(op_type):
    near_one = 1 + np.arange(-300, 300) * 2.0**-24
    sizes = [np.geomspace(1e-37, 3e38, 20_000), np.linspace(0, 2, 50_001), np.linspace(2, 90, 5000)]
    x = np.concatenate([*sizes, near_one, [np.inf, np.nan]]).astype(np.float32)
    check_function(op_type, np.concatenate([x, -x]), 1e-6, 0)


@pytest.mark.parametrize("op_type", FUNCTIONS)
def test_every_fp16_is_within_one_place(op_type):
    x = np.arange(0x7C01, dtype=np.uint16).view(np.float16)
    check_function(op_type, np.concatenate([x, -x]), 2.0**-10, 2.0**-24)
