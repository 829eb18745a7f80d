"""Reads a picture, and gives it an input's size, layout and normalisation."""

import struct
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from math import prod
from pathlib import Path
from typing import Any

import numpy as np
from PIL import ExifTags, Image, ImageOps, UnidentifiedImageError

from tosa_tools.data.coercion import Expected
from tosa_tools.data.contents import LazyArray, real_form
from tosa_tools.data.dataset import Dataset
from tosa_tools.spec.types import Array, is_float
from tosa_tools.support.errors import UnreadableFileError, UsageError, wrong_option
from tosa_tools.support.files import open_binary
from tosa_tools.support.messages import Message, Option

_MODES = {1: "L", 3: "RGB", 4: "RGBA"}
_FORMATS = ("PNG", "JPEG", "BMP", "WEBP", "TIFF")
_WHITE = 255
_NEARLY_WHITE = 192
# What Pillow raises for a damaged file.
_DECODING_ERRORS = (
    *(OSError, SyntaxError, ValueError, TypeError, EOFError, LookupError, OverflowError),
    *(struct.error, Image.DecompressionBombError),
)
_SCALE_KEYWORDS = ("mean", "std", "pixel_max")


@dataclass(frozen=True)
class _Layout:
    height: int
    width: int
    channels: int
    is_channels_first: bool


def open_picture(path: Path, port: Expected, dataset: Dataset, recorded: Dataset) -> LazyArray:
    port = real_form(port, path)
    layout = _layout_of(port, path)
    scale = (
        recorded if is_float(port.dtype) and _uses_recorded_scale(dataset, recorded) else dataset
    )
    white, mean, std = normalization(scale, port, layout.channels)
    order = dataset.channel_order or recorded.channel_order or "rgb"
    resize = dataset.resize or recorded.resize or "stretch"
    is_bgr, is_cropped = order == "bgr", resize == "crop"
    if is_bgr and layout.channels == 1:
        raise wrong_option("channel_order", f"{port} has only one channel")
    with _decoding(path) as image:
        is_on_white = image.has_transparency_data and layout.channels < 4
        # A camera's JPEG may hold previews after the picture itself.
        if getattr(image, "is_animated", False) and image.format != "MPO":
            raise UsageError(f"{path} holds several pictures; save each as a file of its own")

    def whole() -> Array:
        pixels = _pixels(path, layout, is_cropped)
        if is_bgr:
            pixels = pixels[..., [2, 1, 0, 3][: layout.channels]]
        values: Array = (pixels / (_WHITE / white) - mean) / std
        values = values.transpose(2, 0, 1) if layout.is_channels_first else values
        return (values if is_float(port.dtype) else np.rint(values)).reshape(port.shape)

    colors = "grey" if layout.channels == 1 else ("BGR" if is_bgr else "RGB")
    steps = [
        f"{'cropped about the centre and scaled' if is_cropped else 'stretched'} to "
        f"{layout.width} wide and {layout.height} high (bilinear)",
        f"{colors}A" if layout.channels == 4 else colors,
        *(["on a white background"] if is_on_white else []),
        f"channels {'first' if layout.is_channels_first else 'last'}",
        f"pixels from 0 to {white:g}",
        f"mean {' '.join(f'{value:g}' for value in mean)}",
        f"std {' '.join(f'{value:g}' for value in std)}",
    ]
    settings: dict[str, Any] = {"channel_order": order, "resize": resize}
    if has_scale := any(map(scale.numbers, _SCALE_KEYWORDS)):
        settings |= {"pixel_max": float(white), "mean": mean.tolist(), "std": std.tolist()}
    return LazyArray(
        port.shape,
        port.dtype,
        whole,
        lambda: iter(whole()),
        preprocessing=", ".join(steps),
        settings=settings,
        missing_scale=_ask_for_scale(port) if is_float(port.dtype) and not has_scale else "",
    )


def _uses_recorded_scale(dataset: Dataset, recorded: Dataset) -> bool:
    """Return whether the record has a scale, and the user gave no part of another.

    The three keywords make one formula, so parts of two scales are never mixed.
    """
    pairs = [(dataset.numbers(keyword), recorded.numbers(keyword)) for keyword in _SCALE_KEYWORDS]
    return all(kept and (given in ([], kept) or len({*given, *kept}) == 1) for given, kept in pairs)


def _ask_for_scale(port: Expected) -> Message:
    return Message(
        f"pictures do not say what scale {port} was trained on; give ",
        *(Option("pixel_max", 1), " for pixels from 0 to 1, ", Option("pixel_max", 255)),
        *(" for 0 to 255, or ", Option("mean"), " and ", Option("std")),
        " (0.5 and 0.5 for -1 to 1; 0.485,0.456,0.406 and 0.229,0.224,0.225 for ImageNet)",
    )


def channel_axis(port: Expected) -> int:
    layout, rank = _layout_of(port, "the data"), len(port.shape)
    return max(rank - 3, 0) if layout.is_channels_first else rank - 1


def _layout_of(port: Expected, path: Path | str) -> _Layout:
    """Tell the channels from height and width by their size, and refuse if that is not clear."""
    shape = (1, *port.shape) if len(port.shape) == 2 else port.shape
    if len(shape) >= 3:
        first, middle, last = shape[-3:]
        readings = _Layout(middle, last, first, True), _Layout(first, middle, last, False)
        possible = [x for x in readings if x.channels in _MODES and min(x.height, x.width) > 1]
        likely = [x for x in possible if x.channels != 4] or possible
        if len(likely) > 1:
            raise UsageError(
                f"{path} is a picture, but the channels of {port} could be first or last; "
                "give it arrays in an .npz"
            )
        if likely and prod(shape[:-3]) != 1:
            raise UsageError(f"{path} is one picture, but {port} is a batch; pin its size to 1")
        if likely:
            return likely[0]
    raise UsageError(f"{path} is a picture, but {port} has no height, width and 1, 3 or 4 channels")


def normalization(dataset: Dataset, port: Expected, channels: int) -> tuple[float, Array, Array]:
    """Return the value of a white pixel, and the mean and the deviation on that scale."""
    given = {keyword: dataset.numbers(keyword) for keyword in _SCALE_KEYWORDS}
    if not is_float(port.dtype):
        if port.dtype.kind == "b" or port.dtype == np.int8:
            raise UsageError(f"{port} cannot hold a picture's pixels, which go from 0 to 255")
        for keyword in filter(given.get, given):
            raise wrong_option(keyword, f"{port} takes the pixels as they are, from 0 to 255")
        return _WHITE, np.zeros(1), np.ones(1)
    for keyword in ("mean", "std"):
        values = given[keyword]
        if len(values) not in (0, 1, channels):
            raise wrong_option(keyword, f"{len(values)} values do not fit {channels} channel(s)")
        if dataset.pixel_max is None and max(values, default=0) > 1:
            reason = f"{max(values):g} suggests pixels up to 255, but they go up to 1; give "
            choice = Option("pixel_max", 255), " or ", Option("pixel_max", 1)
            raise UsageError(Message(Option(keyword), ": ", reason, *choice))
    mean, std = np.array(given["mean"] or [0], float), np.array(given["std"] or [1], float)
    return dataset.pixel_max or 1, mean, std


@contextmanager
def _decoding(path: Path) -> Iterator[Image.Image]:
    # Pillow warns of odd metadata and of large pictures, neither of which changes a pixel.
    with open_binary(path) as file, warnings.catch_warnings(action="ignore"):
        try:
            with Image.open(file, formats=_FORMATS) as image:
                yield image
        except UnidentifiedImageError:
            raise UnreadableFileError(
                f"{path} is damaged, or none of {', '.join(_FORMATS)}"
            ) from None
        except _DECODING_ERRORS as error:
            raise UnreadableFileError(f"{path} cannot be decoded: {error}") from None


def _pixels(path: Path, layout: _Layout, is_cropped: bool) -> Array:
    """Return the upright picture as [height, width, channels], from 0 to 255."""
    size, bilinear = (layout.width, layout.height), Image.Resampling.BILINEAR
    with _decoding(path) as image:
        image.load()
        is_deep = image.mode.startswith(("I", "F"))
        plain = _deep_grey(image, path) if is_deep else _in_mode(image, layout.channels, path)
        # exif_transpose writes all the tags again, and fails on any odd one. So it gets only one.
        plain.info, tag = {}, ExifTags.Base.Orientation
        with suppress(*_DECODING_ERRORS):  # Without a readable orientation, it is upright.
            plain.getexif()[tag] = image.getexif()[tag]
            ImageOps.exif_transpose(plain, in_place=True)
        resized = (
            ImageOps.fit(plain, size, bilinear) if is_cropped else plain.resize(size, bilinear)
        )
    pixels = np.asarray(resized, np.float64).reshape(layout.height, layout.width, -1)
    if is_deep:
        pixels = np.repeat(pixels, layout.channels, axis=2)
        pixels[..., 3:] = _WHITE
    return pixels


def _in_mode(image: Image.Image, channels: int, path: Path) -> Image.Image:
    """Convert to an input's channels. Without one for transparency, the background is white."""
    if image.has_transparency_data and channels < 4:
        front = image.convert("RGBA")
        image = Image.alpha_composite(Image.new("RGBA", front.size, "white"), front)
        if np.asarray(image).min() >= _NEARLY_WHITE and not np.asarray(front)[..., 3].all():
            raise UsageError(
                f"{path} has a transparent background, and nothing in it would show on white; "
                "save it on the background that the model was trained with"
            )
    return image.convert(_MODES[channels])


def _deep_grey(image: Image.Image, path: Path) -> Image.Image:
    """Scale grey of more than 8 bits to floats up to 255. Pillow's conversions would clip it."""
    tags, names = getattr(image, "tag_v2", {}), ExifTags.Base
    bits = tags.get(names.BitsPerSample, (16,))[0]
    if bits > 16 or tags.get(names.SampleFormat, (1,))[0] != 1:  # In TIFF, 1 means unsigned.
        raise UsageError(
            f"{path} has signed or 32-bit pixels, which do not say what white is; "
            "give the values as an array"
        )
    grey, white = np.asarray(image, np.float64), 2**bits - 1
    if tags.get(names.PhotometricInterpretation) == 0:  # Zero is white.
        grey = white - grey
    grey[grey == image.info.get("transparency")] = white
    return Image.fromarray((grey * _WHITE / white).astype(np.float32))
