"""Draws error plots and histograms as SVG."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from tosa_tools.report.markup import Markup, number, shortened, tag
from tosa_tools.spec.types import Array

_WIDTH, _HEIGHT, _LEFT, _RIGHT, _TOP, _BOTTOM = 1040, 250, 56, 20, 26, 30
_MOST_POINTS, _MOST_DOTS, _MOST_NAMES, _MOST_DECADES, _MOST_BINS = 1000, 150, 14, 12, 41


@dataclass(frozen=True)
class Series:
    name: str
    errors: Sequence[float | None]  # None leaves a gap.
    has_line: bool = True


class _LogAxis:
    """Maps errors to a log axis of whole decades, with zero below them and infinity at the top."""

    def __init__(self, errors: list[float]) -> None:
        powers = [math.log10(error) for error in errors if 0 < error < math.inf] or [0]
        self.high = math.floor(max(powers)) + 1
        self.low = max(math.floor(min(powers)), self.high - _MOST_DECADES)
        self._zero = self.low - (self.high - self.low) / 8

    def y(self, error: float) -> float:
        power = min(max(math.log10(error), self.low), self.high) if error > 0 else self._zero
        share = (self.high - power) / (self.high - self._zero)
        return round(_TOP + share * (_HEIGHT - _TOP - _BOTTOM), 1)

    def gridlines(self) -> Iterator[Markup]:
        powers = range(self.high, self.low - 1, -1 - (self.high - self.low > 8))
        for error, label in [(0.0, "0"), *((float(f"1e{p}"), f"1e{p}") for p in powers)]:
            y = self.y(error)
            yield tag("line", x1=_LEFT, x2=_WIDTH - _RIGHT, y1=y, y2=y, class_="grid")
            yield tag("text", label.replace("1e0", "1"), x=_LEFT - 8, y=y + 4, text_anchor="end")


def error_plot(
    title: str, labels: Sequence[str], series: Sequence[Series], mark: tuple[int, str] | None
) -> Markup:
    """Plot each series, with one column per label.

    `mark` is a column to highlight and its caption.
    """
    axis = _LogAxis([error for each in series for error in each.errors if error is not None])
    count = len(labels)
    xs = [round(_LEFT + (i + 0.5) / count * (_WIDTH - _LEFT - _RIGHT), 1) for i in range(count)]
    parts = list(axis.gridlines())
    for index in range(0, count, math.ceil(count / _MOST_NAMES)):
        name = shortened(labels[index], 140 // min(count, _MOST_NAMES))
        parts.append(tag("text", name, x=xs[index], y=_HEIGHT - 8, text_anchor="middle"))
    if mark:
        x, anchor = xs[mark[0]], "start" if mark[0] < count / 2 else "end"
        parts.append(tag("line", x1=x, x2=x, y1=_TOP - 6, y2=_HEIGHT - _BOTTOM, class_="mark"))
        parts.append(tag("text", mark[1], x=x, y=_TOP - 12, text_anchor=anchor, class_="bad"))
    keys = []
    for index, each in enumerate(series):
        color = f"series s{index % 6}{'' if each.has_line else ' hollow'}"
        parts.append(tag("g", *_trace(each, labels, xs, axis), class_=color))
        keys.append(tag("span", tag("i", class_=color), each.name))
    svg = tag("svg", *parts, viewBox=f"0 0 {_WIDTH} {_HEIGHT}", role="img", aria_label=title)
    return tag("figure", svg, tag("figcaption", *keys, class_="legend"))


def _trace(
    series: Series, labels: Sequence[str], xs: list[float], axis: _LogAxis
) -> Iterator[Markup]:
    known = [(error, index) for index, error in enumerate(series.errors) if error is not None]
    stride = math.ceil(len(known) / _MOST_POINTS) or 1
    points = [max(known[start : start + stride]) for start in range(0, len(known), stride)]
    if series.has_line:
        yield tag("polyline", points=" ".join(f"{xs[i]},{axis.y(error)}" for error, i in points))
    is_sparse = len(points) <= _MOST_DOTS
    radius = (3.5 if series.has_line else 6) if len(points) < 60 else 2.5
    for error, index in points if is_sparse or not series.has_line else ():
        tip = tag("title", f"{labels[index]}, {series.name}: {number(error)}")
        yield tag("circle", tip, cx=xs[index], cy=axis.y(error), r=radius)


def histograms(name: str, reference: Array, candidate: Array) -> Markup:
    """Draw histograms of the reference, the candidate and their difference, over finite pairs."""
    wanted, got = (x.astype(np.float64).ravel() for x in (reference, candidate))
    with np.errstate(all="ignore"):
        finite = np.isfinite(got - wanted)
    wanted, got = wanted[finite], got[finite]
    if not wanted.size:
        return tag("figure", tag("h3", name), "No element is finite in both tensors.")
    error = got - wanted
    low, high = min(wanted.min(), got.min()), max(wanted.max(), got.max())
    bound = abs(error).max()
    values = _histogram("values", {"s0": wanted, "s1 outline": got}, low, high)
    errors = _histogram("candidate minus reference", {"s3": error}, -bound, bound)
    return tag("figure", tag("h3", shortened(name, 60), title=name), tag("div", values, errors))


def _histogram(title: str, arrays: dict[str, Array], low: float, high: float) -> Markup:
    size = max(array.size for array in arrays.values())
    bins = min(max(7, math.isqrt(4 * size) | 1), _MOST_BINS)  # Odd, so that zero is centred.
    width, counts = high / 2 - low / 2, {}  # Halved, so that it cannot overflow.
    for color, array in arrays.items():
        shares = (array / 2 - low / 2) / width if width else np.full(size, 0.5)
        places = (shares * bins).clip(0, bins - 1).astype(int)
        counts[color] = np.bincount(places, minlength=bins)
    tallest, parts = max(each.max() for each in counts.values()), []
    for color, each in counts.items():
        heights = np.sqrt(each / tallest) * 80  # The root keeps a few outliers visible.
        outline = "".join(f"V{88 - height:.1f}h{246 / bins:.2f}" for height in heights)
        parts.append(tag("path", d=f"M2 88{outline}V88z", class_=f"bars {color}"))
    parts += [
        tag("text", number(low), x=2, y=103),
        tag("text", number(high), x=248, y=103, text_anchor="end"),
        tag("text", title, x=125, y=118, text_anchor="middle"),
    ]
    return tag("svg", *parts, viewBox="0 0 250 122", role="img", aria_label=title)
