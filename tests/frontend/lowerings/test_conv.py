import numpy as np
import pytest
from hypothesis import assume, given
from hypothesis import strategies as st

from tests.support.models import check, count_operators, random, run_onnxruntime, single


@given(st.data(), st.integers(1, 3), st.sampled_from(["float32", "float16"]))
def test_agrees_with_onnxruntime(data, rank, dtype):
    def listed(low, high, count=rank):
        return data.draw(st.lists(st.integers(low, high), min_size=count, max_size=count))

    group, inputs_each, outputs_each, batch = listed(1, 3, 4)
    sizes, kernel = listed(2, 7), listed(1, 3)
    about = {"strides": listed(1, 4), "dilations": listed(1, 2), "pads": listed(0, 4, 2 * rank)}
    padded = np.add(sizes, about["pads"][:rank]) + about["pads"][rank:]
    assume((padded > (np.array(kernel) - 1) * about["dilations"]).all())
    arrays = {
        "x": random((batch, group * inputs_each, *sizes), dtype),
        "w": random((group * outputs_each, inputs_each, *kernel), dtype, 1) / 4,
        "b": random((group * outputs_each,), dtype),
    }
    names = list(arrays)[: data.draw(st.integers(2, 3))]
    inputs = {name: arrays[name] for name in names[: data.draw(st.integers(1, 3))]}
    constants = {name: arrays[name] for name in names if name not in inputs}
    check(single("Conv", inputs, constants, opset=17, group=group, **about), inputs)


@pytest.mark.parametrize(("auto_pad", "pads"), [("SAME_UPPER", [1, 2]), ("SAME_LOWER", [2, 1])])
def test_same_padding_allows_for_dilation(auto_pad, pads):
    inputs, weights = {"x": random((1, 2, 8))}, {"w": random((3, 2, 3))}
    about = {"strides": [2], "dilations": [2]}
    expected = run_onnxruntime(single("Conv", inputs, weights, pads=pads, **about), inputs)
    check(single("Conv", inputs, weights, auto_pad=auto_pad, **about), inputs, expected)


def test_one_channel_for_each_group_is_a_single_depthwise_operator():
    inputs = {"x": random((1, 4, 5, 5))}
    converted = check(single("Conv", inputs, {"w": random((8, 1, 3, 3))}, group=4), inputs)
    assert count_operators(converted)["DEPTHWISE_CONV2D"] == 1
