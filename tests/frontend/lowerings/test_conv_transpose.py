import numpy as np
import pytest
from hypothesis import assume, given
from hypothesis import strategies as st

from tests.support.models import check, count_operators, random, single


@given(st.data(), st.integers(1, 3), st.sampled_from(["float32", "float16"]))
def test_agrees_with_onnxruntime(data, rank, dtype):
    def listed(low, high, count=rank):
        return data.draw(st.lists(st.integers(low, high), min_size=count, max_size=count))

    group, inputs_each, outputs_each, batch = listed(1, 3, 4)
    sizes, kernel, strides, dilations = listed(1, 5), listed(1, 4), listed(1, 3), listed(1, 2)
    extra = [data.draw(st.integers(0, stride - 1)) for stride in strides]
    about = {"strides": strides, "dilations": dilations, "output_padding": extra, "group": group}
    span = (np.array(kernel) - 1) * dilations + 1
    whole = (np.array(sizes) - 1) * strides + span + extra
    way = data.draw(st.sampled_from(["pads", "output_shape", "SAME_UPPER", "SAME_LOWER", "VALID"]))
    if way == "pads":
        about["pads"] = pads = listed(0, 4, 2 * rank)
        assume((whole > np.add(pads[:rank], pads[rank:])).all())
    elif way == "output_shape":
        about["output_shape"] = np.maximum(whole - listed(0, 3), 1).tolist()
    else:
        about["auto_pad"] = way
        assume(way == "VALID" or (span + extra >= strides).all())
    arrays = {
        "x": random((batch, group * inputs_each, *sizes), dtype),
        "w": random((group * inputs_each, outputs_each, *kernel), dtype, 1) / 4,
        "b": random((group * outputs_each,), dtype),
    }
    names = list(arrays)[: data.draw(st.integers(2, 3))]
    inputs = {name: arrays[name] for name in names[: data.draw(st.integers(1, 3))]}
    constants = {name: arrays[name] for name in names if name not in inputs}
    check(single("ConvTranspose", inputs, constants, opset=17, **about), inputs)


@pytest.mark.parametrize(("group", "kind"), [(1, "TRANSPOSE_CONV2D"), (8, "DEPTHWISE_CONV2D")])
def test_one_operator_filters_all_channels(group, kind):
    inputs, weights = {"x": random((1, 8, 5, 5))}, {"w": random((8, 1, 4, 4))}
    model = single("ConvTranspose", inputs, weights, group=group, strides=[2, 2], pads=[1] * 4)
    counts = count_operators(check(model, inputs))
    assert {name: n for name, n in counts.items() if "CONV" in name} == {kind: 1}


def test_same_padding_multiplies_the_size_even_with_a_short_kernel():
    inputs, weights = {"x": np.float32([[[1, 2]]])}, {"w": np.float32([[[3]]])}
    model = single("ConvTranspose", inputs, weights, strides=[2], auto_pad="SAME_UPPER")
    check(model, inputs, np.float32([[[3, 0, 6, 0]]]))
