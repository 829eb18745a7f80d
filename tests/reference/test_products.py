import numpy as np

from tests.support.models import single
from tosa_tools.reference.ort.runner import OnnxRunner


def test_unsigned_by_signed_products_do_not_saturate():
    inputs, weights = {"a": np.full((4, 32), 255, np.uint8)}, {"b": np.full((32, 16), 127, np.int8)}
    runner = OnnxRunner(single("MatMulInteger", inputs, weights), None, ["y"])
    assert (runner.run(inputs)["y"] == 32 * 255 * 127).all()
