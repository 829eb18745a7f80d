"""Random integer networks of the layers that the exact rewrites work on."""

from contextlib import suppress
from fractions import Fraction

import numpy as np

from tests.support.integer_graphs import I8, I16, I32, I48, factor
from tests.support.random_integer_graphs import RandomGraph
from tosa_tools.executor.program import Program
from tosa_tools.ir.builder import constant, zero
from tosa_tools.ir.finalize import finalize
from tosa_tools.ir.provenance import Label, Origin, Record
from tosa_tools.ir.shuffle import Shuffle
from tosa_tools.runtime.ports import plain_encoding
from tosa_tools.support.errors import TosaToolsError


class LayeredGraph(RandomGraph):
    pads = True

    def windows(self, x, dilates=True):
        """Draw a window, and cut from `x` what it leaves over."""
        taps, stride, dilation, pad, sizes = [], [], [], [], []
        for size in x.shape[1:3]:
            taps.append(self.choose(1, 2, 3, 3, 5) if size > 1 else 1)
            stride.append(self.choose(1, 1, 1, 2, 2, 3))
            dilation.append(self.choose(1, 1, 1, 2, 4) if dilates and taps[-1] > 1 else 1)
            span = (taps[-1] - 1) * dilation[-1] + 1
            pad += [self.choose(0, span // 2, span - 1) * self.pads for _ in "ab"]
            over = (size + sum(pad[-2:]) - span) % stride[-1]
            sizes.append(size - max(over - pad[-1], 0))
            pad[-1] = max(pad[-1] - over, 0)
        if (shape := (x.shape[0], *sizes, x.shape[3])) != x.shape:
            x = self.sliced(x, (0,) * 4, shape)
        return x, taps, {"stride": (*stride,), "pad": (*pad,), "dilation": (*dilation,)}

    def layer(self, x, weights, kind="CONV2D", **window):
        outputs = len(weights) if kind == "CONV2D" else weights[0, 0].size
        summed, point = I48 if x.dtype is I16 else I32, self.choose(0, 0, 0, 5)
        bias = self.rng.integers(-4000, 4000, self.choose(1, outputs, outputs))
        ratios = self.rng.uniform(0.5, 1, self.choose(1, outputs)) / 64 / weights[0].size ** 0.5
        if self.choose(False, False, True) and kind == "CONV2D":  # Some channels are dead.
            weights[self.rng.random(outputs) < 0.4] = point
            weights[..., self.rng.random(x.shape[3]) < 0.3] = point
        points = constant([self.point(x.dtype)], x.dtype), constant([point], I8)
        window = {"stride": (1, 1), "pad": (0,) * 4, "dilation": (1, 1)} | window
        y = self.emit(
            kind,
            x,
            constant(weights, I8),
            constant(bias, summed),
            *points,
            acc_type=summed,
            **window,
        )
        scales = np.array([factor(ratio, 15 if summed is I48 else 31) for ratio in ratios])
        y = self.rescale(y, x.dtype, *scales[..., 0].T, (0, self.point(x.dtype)))
        return self.choose(lambda y: y, self.looked_up, lambda y: self.clamp(y, 0, 120))(y)


def dense(g, x):
    x, taps, window = g.windows(x)
    return g.layer(x, g.data(I8, (g.choose(1, 3, 8, 16, 24, 40), *taps, x.shape[3])), **window)


def depthwise(g, x):
    x, taps, window = g.windows(x)
    weights = g.data(I8, (*taps, x.shape[3], g.choose(1, 1, 1, 2)))
    return g.layer(x, weights, "DEPTHWISE_CONV2D", **window)


def pool(g, x):
    x, taps, window = g.windows(x, dilates=False)
    del window["dilation"]
    return g.pooled(x, g.choose("MAX_POOL2D", "AVG_POOL2D"), kernel=(*taps,), **window)


def mean(g, x):
    if g.choose(True, False):
        return g.pooled(x, "AVG_POOL2D", kernel=x.shape[1:3])
    ones = constant(np.ones((*x.shape[1:], 1)), I8)
    summed, window = I48 if x.dtype is I16 else I32, {"stride": (1, 1), "dilation": (1, 1)}
    operands = x, ones, zero(summed), zero(x.dtype), zero(I8)
    total = g.emit("DEPTHWISE_CONV2D", *operands, acc_type=summed, pad=(0,) * 4, **window)
    return g.scaled(total, x.dtype, 1 / ones.size**0.5)


def _twin(g, x):
    return g.layer(x, g.data(I8, (x.shape[3], 1, 1, x.shape[3])))


def residual(g, x):
    most = 1 << (19 if x.dtype is I8 else 14)
    ratios = g.rng.permutation([1, g.choose(1, Fraction(2, 3), Fraction(37, 101), 0.1234567)])
    pair = [
        g.scaled(y, I32, float(most * ratio), (g.point(x.dtype), 0))
        for y, ratio in zip((x, _twin(g, x)), ratios, strict=True)
    ]
    total = g.emit(g.choose("ADD", "SUB"), *pair)
    return g.scaled(total, x.dtype, g.rng.uniform(0.4, 0.8) / most, (0, g.point(x.dtype)))


def concat(g, x):
    return g.emit("CONCAT", x, _twin(g, x), axis=g.choose(1, 2, 3, 3))


def activation(g, x):
    points = g.point(x.dtype), g.point(x.dtype)
    return g.choose(g.looked_up, lambda y: g.scaled(y, y.dtype, 0.77, points))(x)


def recurrence(g, x):
    """Apply one layer to a vector three times."""
    x = mean(g, x)
    first = len(g.operators)
    y = g.layer(x, g.data(I8, (x.shape[3], 1, 1, x.shape[3])))
    for operator in g.operators[first:] * 2:
        y = g.emit(
            operator.kind,
            y,
            *operator.inputs[1:],
            dtype=operator.output.dtype,
            **operator.attributes,
        )
    return y


STEPS = [dense, dense, dense, dense, depthwise, depthwise, pool, mean, residual, concat]
STEPS += [activation, recurrence]


def layered_graph(seed, steps=STEPS, shapes=None, pads=True):
    """Return a working graph in which every value is labelled, and a sample."""
    g = LayeredGraph(seed)
    g.pads = pads
    size = g.choose(*shapes or [(9, 12), (12, 7), (1, 24), (1, 21), (20, 1)])
    y = g.input(g.choose(I8, I8, I8, I16), g.choose(1, 1, 1, 2), *size, g.choose(1, 1, 3, 8, 16))
    for step in range(g.rng.integers(1, 6)):
        g.origins = (Origin(f"step{step}", "Op"),)
        with suppress(TosaToolsError):
            if 0 < (result := g.choose(*steps)(g, y)).size < 20_000:
                Program(finalize(g.graph(result))).run(g.sample)
                y = result
    graph = g.graph(activation(g, y) if y.producer is None else y)
    for at, value in enumerate([*g.inputs, *(op.output for op in graph.main.operators)]):
        value.labels = (Label(f"t{at}", Shuffle.of(value.shape, (0, 3, 1, 2))),)
    ports = ({x.name: plain_encoding(x) for x in g.inputs}, {"y0": plain_encoding(y)})
    graph.record = Record("generic", *ports)
    return graph, g.sample


def traced(graph, sample):
    """Run a finalised graph. Return its outputs, and each label with the elements that it reads."""
    seen = []

    def watch(value, array):
        seen.extend((label, label.read(array.copy())) for label in value.labels)
        return array

    inputs = [watch(x, sample[x.name]) for x in graph.main.inputs]
    return Program(graph).execute(inputs, watch=watch), seen
