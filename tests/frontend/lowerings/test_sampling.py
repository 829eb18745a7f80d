import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.support.models import check, random, refusal, single


@given(
    st.data(),
    st.sampled_from(["nearest", "linear", "cubic"]),
    st.sampled_from(["zeros", "border", "reflection"]),
    st.integers(0, 1),
)
def test_grid_sample(data, mode, padding, align):
    rank = 2 if mode == "cubic" else data.draw(st.integers(2, 3))
    sizes = [data.draw(st.integers(2, 6)) for _ in range(rank)]
    grid = random((2, *range(3, 3 + rank), rank)) * 2
    grid[0] = np.round(grid[0] * 4) / 4  # Ties and edges.
    inputs, constants = {"x": random((2, 3, *sizes))}, {"grid": grid}
    if data.draw(st.booleans()):
        inputs, constants = inputs | constants, {}
    about = {"mode": mode, "padding_mode": padding, "align_corners": align}
    check(single("GridSample", inputs, constants, opset=20, **about), inputs)


def test_a_wild_grid_reads_nothing_outside_the_image():
    inputs = {"x": random((1, 1, 2, 2)), "grid": np.float32([[[[np.nan, 0], [1e30, -1e30]]]])}
    check(single("GridSample", inputs, opset=16), inputs, np.float32([[[[np.nan, 0]]]]))


@pytest.mark.parametrize("align", [0, 1])
@pytest.mark.parametrize("size", [(2, 3, 4, 5), (1, 1, 2, 3, 4)])
def test_affine_grid(size, align):
    inputs = {"theta": random((size[0], len(size) - 2, len(size) - 1))}
    check(single("AffineGrid", inputs, {"size": np.int64(size)}, align_corners=align), inputs)


@given(
    st.integers(0, 99),
    st.sampled_from(["avg", "max"]),
    st.integers(0, 3),
    st.sampled_from(["half_pixel", "output_half_pixel"]),
)
def test_roi_align(seed, mode, ratio, transformation):
    start = random((4, 2), seed=seed) * 5 + 4
    rois = np.concatenate([start, start + abs(random((4, 2), seed=seed + 1)) * 12], 1)
    inputs, constants = {"x": random((2, 3, 7, 9))}, {"rois": rois, "n": np.int64([1, 0, 0, 1])}
    if ratio:
        inputs, constants = inputs | constants, {}
    about = {"output_height": 2, "output_width": 3, "spatial_scale": 0.5, "sampling_ratio": ratio}
    check(
        single(
            "RoiAlign",
            inputs,
            constants,
            opset=16,
            mode=mode,
            coordinate_transformation_mode=transformation,
            **about,
        ),
        inputs,
    )


def test_adaptive_sampling_of_run_time_boxes_is_refused():
    inputs = {"x": random((1, 1, 4, 4)), "rois": random((1, 4)), "n": np.int64([0])}
    assert "sampling_ratio" in str(refusal(single("RoiAlign", inputs)))


@given(st.lists(st.integers(1, 2), min_size=5, max_size=5), st.integers(3, 5))
def test_deform_conv(choices, operands):
    group, offset_group, stride, dilation, pad = choices
    counts = (6 + pad - dilation - 1) // stride + 1, 5 + pad - 2
    arrays = {
        "x": random((2, 4, 6, 5)),
        "w": random((6, 4 // group, 2, 3)),
        "offset": random((2, offset_group * 12, *counts)) * 2,
        "b": random((6,)),
        "mask": random((2, offset_group * 6, *counts)),
    }
    inputs = dict([*arrays.items()][:operands])
    about = {"strides": [stride, 1], "dilations": [dilation, 1], "pads": [pad, 0, 0, pad]}
    check(single("DeformConv", inputs, group=group, offset_group=offset_group, **about), inputs)
