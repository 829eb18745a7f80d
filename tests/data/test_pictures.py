from contextlib import suppress
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from PIL import ExifTags, Image

from tests.support.data import open_samples, read, values_of
from tosa_tools import TosaToolsError, UsageError

PIXELS = np.random.default_rng(0).integers(0, 256, (5, 6, 3), np.uint8)
GREY = PIXELS[..., 0]


@pytest.fixture(autouse=True)
def _picture(_in_awkward_folder):
    Image.fromarray(PIXELS).save("a.png")


def test_the_layout_follows_the_input():
    assert_allclose(read("a.png", (1, 3, 5, 6))[0, 0], PIXELS.transpose(2, 0, 1) / 255)
    assert_allclose(read("a.png", (5, 6, 3))[0], PIXELS / 255)
    assert_array_equal(read("a.png", (1, 5, 6, 3), np.uint8)[0, 0], PIXELS)
    luma = PIXELS @ [0.299, 0.587, 0.114] / 255
    for shape in ((1, 1, 5, 6), (1, 5, 6, 1), (1, 5, 6), (5, 6)):
        assert_allclose(read("a.png", shape).reshape(5, 6), luma, atol=0.51 / 255)


def test_mean_and_deviation_are_in_the_order_of_the_input():
    mean, std = [10, 20, 30], [1, 2, 4]
    samples = open_samples(
        "a.png", (5, 6, 3), mean=mean, std=std, pixel_max=255, channel_order="bgr"
    )
    assert_array_equal(values_of(samples)[0], (PIXELS[..., ::-1] - mean) / std)
    assert samples.preprocessing == (
        "input 'x', from 1 picture: stretched to 6 wide and 5 high (bilinear), BGR, channels last, "
        "pixels from 0 to 255, mean 10 20 30, std 1 2 4",
    )
    assert_allclose(read("a.png", (5, 6, 3), mean=0.5, std=0.5)[0], PIXELS / 127.5 - 1, atol=1e-6)


def test_resizing():
    bands = np.repeat(np.array([[0, 100, 100, 200]], np.uint8), 40, axis=1).repeat(40, axis=0)
    Image.fromarray(bands).save("wide.png")
    stretched = read("wide.png", (8, 16), np.uint8)[0]
    assert_array_equal(stretched[:, [0, 8, 15]], [[0, 100, 200]] * 8)
    assert_array_equal(read("wide.png", (8, 8), np.uint8, resize="crop"), np.full((1, 8, 8), 100))


@pytest.mark.parametrize("name", ["b.JPG", "b.jpeg", "b.Jpg"])
@pytest.mark.parametrize("mode", ["RGB", "CMYK"])
def test_jpeg(name, mode):
    Image.new("RGB", (32, 24), (200, 100, 50)).convert(mode).save(name, quality=95)
    assert_allclose(read(name, (5, 6, 3), pixel_max=255)[0], [[[200, 100, 50]] * 6] * 5, atol=2)


def test_a_photograph_is_turned_upright():
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = 6  # To be turned clockwise.
    Image.fromarray(np.rot90(PIXELS).copy()).save("turned.png", exif=exif)
    assert_array_equal(read("turned.png", (5, 6, 3), np.uint8)[0], PIXELS)


@pytest.mark.parametrize("mode", ["L", "LA", "P", "RGBA", "16 bits"])
def test_every_kind_of_png_has_the_same_scale(mode):
    deep = Image.fromarray(GREY.astype(np.uint16) * 257)
    (deep if mode == "16 bits" else Image.fromarray(GREY).convert(mode)).save("b.PNG")
    assert_allclose(read("b.PNG", (3, 5, 6))[0], [GREY / 255] * 3)
    assert_array_equal(read("b.PNG", (5, 6, 4), np.uint8)[0, ..., 3], np.full((5, 6), 255))


@pytest.mark.parametrize(
    ("shape", "dtype", "keywords", "message"),
    [
        ((1, 784), np.float32, {}, "no height, width"),
        ((1, 3, 8, 3), np.float32, {}, "first or last"),
        ((8, 3, 5, 6), np.float32, {}, "is a batch"),
        ((3, 5, 6), np.float32, {"mean": 127.5}, "pixel_max=255"),
        ((3, 5, 6), np.float32, {"mean": [0.1, 0.2]}, "2 values do not fit 3"),
        ((3, 5, 6), np.float32, {"std": 0}, "above 0"),
        ((3, 5, 6), np.float32, {"channel_order": "brg"}, "cannot be 'brg'"),
        ((3, 5, 6), np.uint8, {"mean": 0.5}, "as they are"),
        ((3, 5, 6), np.int8, {}, "cannot hold"),
    ],
)
def test_what_does_not_fit(shape, dtype, keywords, message):
    with pytest.raises(UsageError, match=message):
        read("a.png", shape, dtype, **keywords)


@pytest.mark.parametrize("name", ["a.png", "a.jpg"])
def test_a_file_that_is_cut_short_gives_a_message_or_right_values(name):
    Image.fromarray(PIXELS).save(name)
    whole, wanted = Path(name).read_bytes(), read(name, (5, 6, 3))
    for length in range(0, len(whole), 3):
        Path(name).write_bytes(whole[:length])
        with suppress(TosaToolsError):
            assert_array_equal(read(name, (5, 6, 3)), wanted)
