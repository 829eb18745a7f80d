import itertools

import numpy as np
import pytest
from hypothesis import assume, given
from hypothesis import strategies as st

from tests.support.models import check, count_operators, random, refusal, run_onnxruntime, single
from tosa_tools.frontend.lowerings.nn.resampling import Axis

TRANSFORMATIONS = [
    "half_pixel",
    "half_pixel_symmetric",
    "pytorch_half_pixel",
    "align_corners",
    "asymmetric",
]
ROUNDINGS = ["round_prefer_floor", "round_prefer_ceil", "floor", "ceil"]
SCALES = [0.25, 1 / 3, 0.5, 0.6, 0.7, 1, 1.1, 1.5, 1.7, 2, 2.5, 3, 4]


def resize(inputs, opset=19, **about):
    types = {"roi": np.float32, "scales": np.float32, "sizes": np.int64}
    constants = {name: np.array(about.pop(name), types[name]) for name in types if name in about}
    order = ["x", *(name if name in constants else "" for name in types)]
    return single("Resize", inputs, constants, order=order, opset=opset, **about)


def draw_target(data, shape, kept):
    """Scales or sizes that change the shape, but not its first axes."""
    if data.draw(st.booleans()):
        scales = [1] * kept + [data.draw(st.sampled_from(SCALES)) for _ in shape[kept:]]
        sizes = (np.float32(scales) * np.float32(shape)).astype(int)
        assume(sizes.all() and tuple(sizes) != shape)
        return {"scales": scales}
    sizes = [*shape[:kept], *(data.draw(st.integers(1, 23)) for _ in shape[kept:])]
    assume(tuple(sizes) != shape)
    return {"sizes": sizes}


@given(
    st.data(),
    st.lists(st.integers(1, 14), min_size=1, max_size=4).map(tuple),
    st.sampled_from(TRANSFORMATIONS),
    st.sampled_from(ROUNDINGS),
    st.sampled_from(["float32", "int8", "uint8", "int32"]),
)
def test_nearest_picks_what_onnxruntime_picks(data, shape, transformation, rounding, dtype):
    inputs = {"x": random(shape, dtype)}
    target = draw_target(data, shape, data.draw(st.integers(0, len(shape) - 1)))
    about = {"coordinate_transformation_mode": transformation, "nearest_mode": rounding}
    check(resize(inputs, **about, **target), inputs, rtol=0, atol=0)


@given(
    st.data(),
    st.sampled_from(["linear", "cubic"]),
    st.sampled_from(TRANSFORMATIONS),
    st.booleans(),
    st.booleans(),
)
def test_interpolation_agrees_with_onnxruntime(data, mode, transformation, antialias, exclude):
    rank = 2 if mode == "cubic" else data.draw(st.integers(2, 3))
    shape = (2, 3, *(data.draw(st.integers(1, 12)) for _ in range(rank)))
    inputs = {"x": random(shape)}
    about = {
        "coordinate_transformation_mode": transformation,
        "antialias": int(antialias),
        "exclude_outside": int(exclude and (antialias or mode == "cubic")),
        "cubic_coeff_a": data.draw(st.sampled_from([-0.5, -0.75])),
    }
    check(resize(inputs, mode=mode, **about, **draw_target(data, shape, 2)), inputs)


@given(st.data(), st.sampled_from(["nearest", "linear", "cubic"]))
def test_crops_and_extrapolates(data, mode):
    inputs = {"x": random((1, 2, 6, 7))}
    top, left, bottom, right = (data.draw(st.integers(-3, 13)) / 10 for _ in range(4))
    about = {"coordinate_transformation_mode": "tf_crop_and_resize", "extrapolation_value": 9.0}
    sizes = [1, 2, data.draw(st.sampled_from([1, 4, 9])), data.draw(st.sampled_from([1, 5, 11]))]
    check(
        resize(inputs, mode=mode, roi=[0, 0, top, left, 1, 1, bottom, right], sizes=sizes, **about),
        inputs,
    )


@pytest.mark.parametrize("policy", ["stretch", "not_larger", "not_smaller"])
def test_axes_and_aspect_ratio(policy):
    inputs = {"x": random((1, 2, 6, 9))}
    check(
        resize(inputs, mode="linear", axes=[3, 2], sizes=[13, 4], keep_aspect_ratio_policy=policy),
        inputs,
    )


@pytest.mark.parametrize("mode", ["nearest", "linear"])
def test_old_opsets(mode):
    inputs = {"x": random((1, 2, 5, 7))}
    up, down = np.float32([1, 1, 1.5, 3]), np.float32([1, 1, 0.6, 1.7])
    check(single("Upsample", inputs, opset=7, mode=mode, scales=up.tolist()), inputs)
    check(single("Upsample", inputs, {"scales": up}, opset=9, mode=mode), inputs)
    check(single("Resize", inputs, {"scales": down}, opset=10, mode=mode), inputs)
    about = {"coordinate_transformation_mode": "tf_half_pixel_for_nn", "nearest_mode": "floor"}
    check(resize(inputs, 11, mode=mode, roi=[], scales=[], sizes=[1, 2, 8, 3], **about), inputs)


@pytest.mark.parametrize(
    ("mode", "transformation", "rounding"),
    [
        ("nearest", "asymmetric", "floor"),
        ("nearest", "half_pixel", "round_prefer_floor"),
        ("linear", "half_pixel", "floor"),
        ("linear", "asymmetric", "floor"),
        ("linear", "align_corners", "floor"),
    ],
)
@pytest.mark.parametrize("sizes", [[40, 26], [160, 104], [10, 39]])
def test_what_networks_use_is_one_resize(mode, transformation, rounding, sizes):
    inputs = {"x": random((1, 2, 20, 13))}
    about = {"coordinate_transformation_mode": transformation, "nearest_mode": rounding}
    counts = count_operators(
        check(resize(inputs, mode=mode, sizes=[1, 2, *sizes], **about), inputs)
    )
    assert counts["RESIZE"] == 1
    assert set(counts) <= {"RESIZE", "TRANSPOSE", "CONST_SHAPE"}


@pytest.mark.parametrize("mode", ["nearest", "linear", "cubic"])
@pytest.mark.parametrize(
    ("shape", "sizes"),
    [
        ((1, 5, 6, 3), (1, 9, 8, 3)),
        ((1, 1, 1, 1), (1, 1, 3, 300)),
        ((1, 1, 2, 20000), (1, 1, 4, 500)),
    ],
)
def test_fp16_channels_last_and_sizes_beyond_resize(mode, shape, sizes):
    x = random(shape, np.float16)
    wide = {"x": x.astype(np.float32)}
    # onnxruntime takes a cubic with channels last only with antialiasing, which enlarging ignores.
    about = {"antialias": 1} if mode == "cubic" and shape[1] > 1 else {}
    judged = resize(wide, mode=mode, sizes=sizes, **about)
    expected = run_onnxruntime(judged, wide)["y"].astype(np.float16)
    check(resize({"x": x}, mode=mode, sizes=sizes), {"x": x}, expected, atol=1e-2)


def test_bytes_interpolate_within_one_step():
    inputs = {"x": random((1, 2, 5, 6), np.uint8)}
    check(resize(inputs, mode="linear", sizes=[1, 2, 9, 13]), inputs, atol=1)
    assert "rounds" in str(refusal(resize(inputs, mode="cubic", sizes=[1, 2, 9, 13])))


def test_a_scale_whose_size_overflows_is_refused():
    model = resize({"x": random((1, 1, 4, 4))}, scales=np.float32([1, 1, 2, 3e38]))
    assert "too large for level 8K" in str(refusal(model))


def test_run_time_scales_are_refused():
    inputs = {"x": random((1, 1, 2, 2)), "scales": np.float32([1, 1, 2, 2])}
    assert "scales must be known" in str(
        refusal(single("Resize", inputs, order=["x", "", "scales"]))
    )


@pytest.mark.parametrize("rounding", ROUNDINGS)
@pytest.mark.parametrize("transformation", TRANSFORMATIONS)
def test_nearest_ties_fall_as_in_onnxruntime(transformation, rounding):
    about = {"coordinate_transformation_mode": transformation, "nearest_mode": rounding}
    for size, count in itertools.product([2, 6, 14, 21, 26, 36], range(1, 50, 3)):
        inputs = {"x": np.arange(size, dtype=np.float32)}
        expected = run_onnxruntime(resize(inputs, sizes=[count], **about), inputs)["y"]
        picked = Axis(size, count, count / size, transformation).nearest(rounding)
        assert picked.tolist() == expected.tolist()


def test_a_crop_to_the_same_size_follows_onnx():
    inputs = {"x": np.float32([[0, 4, 8]])}
    about = {"mode": "linear", "coordinate_transformation_mode": "tf_crop_and_resize"}
    model = resize(inputs, roi=[0, 0.5, 1, 1], sizes=[1, 3], **about)
    check(model, inputs, np.float32([[4, 6, 8]]))
