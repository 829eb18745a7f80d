import io
import struct
from contextlib import suppress
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from PIL import ExifTags, Image, PngImagePlugin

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


@pytest.mark.parametrize("name", ["b.bmp", "b.WebP", "b.tif", "b.tiff"])
def test_other_formats(name):
    Image.fromarray(PIXELS).save(name, lossless=True)
    assert_array_equal(read(name, (5, 6, 3), np.uint8)[0], PIXELS)
    assert_array_equal(read(Path(name).rename("nameless"), (5, 6, 3), np.uint8)[0], PIXELS)


@pytest.mark.parametrize("name", ["b.png", "b.webp", "b.tif"])
@pytest.mark.parametrize("orientation", range(1, 9))
def test_a_photograph_is_turned_upright(name, orientation):
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = orientation
    Image.fromarray(PIXELS).save(name, exif=exif, lossless=True)
    across = PIXELS.swapaxes(0, 1) if orientation > 4 else PIXELS
    wanted = np.flip(across, [(), 1, (0, 1), 0][(orientation - 1) % 4])
    assert_array_equal(read(name, wanted.shape, np.uint8)[0], wanted)


def test_odd_exif_tags_do_no_harm():
    # The unit of resolution is too large for its usual type, so Pillow cannot write it again.
    tags = struct.pack("<H HHII HHII I", 2, 274, 3, 1, 3, 296, 4, 1, 70000, 0)
    for exif, wanted in {b"II*\0\x08\0\0\0" + tags: PIXELS[::-1, ::-1], b"junk": PIXELS}.items():
        Image.fromarray(PIXELS).save("b.png", exif=b"Exif\0\0" + exif)
        assert_array_equal(read("b.png", (5, 6, 3), np.uint8)[0], wanted)


@pytest.mark.parametrize(
    ("name", "mode"), [("b.png", "RGBA"), ("b.png", "LA"), ("b.webp", "RGBA"), ("b.tif", "RGBA")]
)
def test_ink_on_a_transparent_background_is_on_white(name, mode):
    ink = Image.new(mode, (6, 5), "black")
    ink.putalpha(Image.fromarray(GREY))
    ink.save(name, lossless=True)
    assert_array_equal(read(name, (5, 6), np.uint8)[0], 255 - GREY)
    assert_array_equal(read(name, (5, 6, 4), np.uint8)[0, ..., 3], GREY)


@pytest.mark.parametrize("mode", ["L", "P", "I;16"])
def test_a_transparent_colour_is_white(mode):
    Image.fromarray(np.eye(5, dtype=np.uint8)).convert(mode).save("b.png")
    # Older Pillow cannot write this chunk for 16 bits. It makes the value 0 transparent.
    data, chunk = Path("b.png").read_bytes(), io.BytesIO()
    PngImagePlugin.putchunk(chunk, b"tRNS", b"\0" if mode == "P" else b"\0\0")
    at = data.index(b"IDAT") - 4
    Path("b.png").write_bytes(data[:at] + chunk.getvalue() + data[at:])
    assert_allclose(read("b.png", (5, 5))[0], 1 - np.eye(5), atol=0.01)


def test_white_ink_on_a_transparent_background_is_refused():
    Image.fromarray(np.eye(5, dtype=np.uint8)[..., None].repeat(4, 2) * 255).save("b.png")
    with pytest.raises(UsageError, match="save it on the background"):
        read("b.png", (5, 5))


def test_deep_tiffs():
    for order in "<>":
        Image.fromarray((GREY * np.uint16(257)).astype(f"{order}u2")).save("b.tif")
        assert_allclose(read("b.tif", (5, 6))[0], GREY / 255)
    for dtype in (np.float32, np.int32):
        Image.fromarray(GREY.astype(dtype)).save("b.tif")
        with pytest.raises(UsageError, match="do not say what white is"):
            read("b.tif", (5, 6))


@pytest.mark.parametrize("name", ["b.tif", "b.webp", "b.png"])
def test_several_pictures_in_one_file_are_refused(name):
    Image.fromarray(PIXELS).save(name, save_all=True, append_images=[Image.fromarray(~PIXELS)])
    with pytest.raises(UsageError, match="holds several pictures"):
        read(name, (5, 6, 3))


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
        ((3, 5, 6), np.float32, {"std": 0}, "float > 0"),
        ((3, 5, 6), np.float32, {"channel_order": "brg"}, "cannot be 'brg'"),
        ((3, 5, 6), np.uint8, {"mean": 0.5}, "as they are"),
        ((3, 5, 6), np.int8, {}, "cannot hold"),
    ],
)
def test_what_does_not_fit(shape, dtype, keywords, message):
    with pytest.raises(UsageError, match=message):
        read("a.png", shape, dtype, **keywords)


@pytest.mark.parametrize("name", ["a.png", "a.jpg", "a.bmp", "a.webp", "a.tif"])
def test_a_file_that_is_cut_short_gives_a_message_or_right_values(name):
    Image.fromarray(PIXELS).save(name)
    whole, wanted = Path(name).read_bytes(), read(name, (5, 6, 3))
    for length in range(0, len(whole), 3):
        Path(name).write_bytes(whole[:length])
        with suppress(TosaToolsError):
            assert_array_equal(read(name, (5, 6, 3)), wanted)
