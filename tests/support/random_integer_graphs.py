"""Random integer TOSA graphs, dense in the pairs of operators that Vela merges."""

from contextlib import suppress
from math import prod

from tests.support.integer_graphs import I8, I16, I32, I48, IntegerGraph, factor
from tosa_tools.executor.program import Program
from tosa_tools.ir.builder import constant, filled, shape_constant, zero
from tosa_tools.ir.finalize import finalize
from tosa_tools.spec.shapes import with_size
from tosa_tools.spec.types import DType
from tosa_tools.support.errors import TosaToolsError


class RandomGraph(IntegerGraph):
    def point(self, dtype):
        return self.choose(0, 0, 0, -128, 9, -20) if dtype is I8 else 0

    def narrow(self, x):
        return x if x.dtype.bits <= 16 else rescale(self, x, self.choose(I8, I16))

    def wide(self, x):
        return x if x.dtype is I32 else self.choose(rescale, rescale, cast)(self, x, I32)

    def image(self, x):
        x = self.narrow(x)
        shape = (1, 1, 1, 1, *x.shape)
        return self.reshape(x, (prod(shape[:-3]), *shape[-3:]))


def rescale(g, x, dtype=None):
    dtype = dtype or g.choose(I8, I16, I32)
    fitting = 2.0 ** (min(dtype.bits, 19) - min(x.dtype.bits, 19))
    ratio = g.choose(1, 1, 1, fitting, fitting * 0.7, fitting * 1.6, 3, 0.5)
    points = g.point(x.dtype), g.point(dtype)
    if x.rank and not g.rng.integers(8):
        multipliers, shifts = factor(ratio)
        multipliers = multipliers + g.rng.integers(0, 1 << 20, x.shape[-1])
        return g.rescale(x, dtype, multipliers, shifts * x.shape[-1], points)
    return g.scaled(x, dtype, ratio, points)


def cast(g, x, dtype=None):
    return g.cast(x, dtype or g.choose(I8, I16, I32, I32))


def clamp(g, x):
    x = g.choose(g.narrow(x), g.scaled(x, I8), g.scaled(g.cast(x, I32), I8))
    low, high = x.dtype.limits
    return g.clamp(x, g.choose(low, low // 8, 0), g.choose(high, high // 4))


def table(g, x):
    if (x := g.narrow(x)).dtype is I8:
        return g.emit("TABLE", x, constant(g.data(I8, 256)))
    y = g.emit("TABLE", x, constant(g.data(I16, 513) // 2))
    return g.choose(y, g.scaled(y, I16, 2**-7), g.scaled(y, I16, 2**-7))


def _partner(g, x):
    shape = [g.choose(size, size, size, size, 1) for size in x.shape]
    earlier = [op.output for op in g.operators if op.output.type_text == x.type_text]
    if earlier and g.choose(0, 1):
        return g.choose(*earlier)
    return g.input(x.dtype, *shape) if g.choose(0, 1, 1) else constant(g.data(x.dtype, shape))


def binary(g, x):
    a, b = (g.wide(v) for v in g.choose(list, reversed)([x, _partner(g, x)]))
    kind = g.choose("ADD", "SUB", "MAXIMUM", "MINIMUM", "MUL")
    return g.multiply(a, b, g.choose(12, 16)) if kind == "MUL" else g.emit(kind, a, b)


def scaled_sum(g, x):
    x = g.narrow(x)
    fixed = 1 << (19 if x.dtype is I8 else 14)
    ratios = g.choose((fixed, fixed * 0.37), (fixed * 0.6, fixed), (1, 1), (3, 3), (1, 4), (5, 3))
    pairs = zip((x, _partner(g, x)), ratios, strict=True)
    terms = (g.scaled(v, I32, ratio, (g.point(v.dtype), 0)) for v, ratio in pairs)
    total = g.emit(g.choose("ADD", "SUB"), *terms)
    return g.scaled(total, x.dtype, 0.7 / max(ratios), (0, g.point(x.dtype)))


def product(g, x):
    factors = [x := g.narrow(x), _partner(g, x)]
    if dtype := g.choose(None, I16, I32):
        factors = [g.scaled(v, dtype, 1, (g.point(v.dtype), 0)) for v in factors]
    return g.scaled(g.multiply(*factors), x.dtype, 1.3 / x.dtype.limits[1], (0, g.point(x.dtype)))


def unary(g, x):
    if g.choose(0, 1):
        return g.emit("NEGATE", x, zero(x.dtype), zero(x.dtype))
    return g.emit(g.choose("ABS", "ABS", "CLZ"), g.wide(x))


def shift(g, x):
    x = g.wide(x)
    amount = g.emit("MINIMUM", g.emit("ABS", _partner(g, x)), filled(5, I32, x.rank))
    amount = g.choose(amount, filled(3, I32, x.rank))
    if g.choose(0, 1):
        return g.emit("LOGICAL_LEFT_SHIFT", x, amount)
    return g.emit("ARITHMETIC_RIGHT_SHIFT", x, amount, round=g.choose(True, False))


def choice(g, x):
    def mask():
        a = g.wide(x)
        return g.emit(g.choose("EQUAL", "GREATER", "GREATER_EQUAL"), a, _partner(g, a))

    test = g.choose(mask, mask, lambda: g.cast(x, DType.BOOL))()
    if kind := g.choose(None, None, "LOGICAL_AND", "LOGICAL_OR", "LOGICAL_XOR"):
        test = g.emit(kind, g.emit("LOGICAL_NOT", test), mask())
    return g.choose(g.emit("SELECT", test, x, _partner(g, x)), g.cast(test, x.dtype))


def reduction(g, x):
    kind = g.choose("REDUCE_SUM", "REDUCE_MAX", "REDUCE_MIN", "ARGMAX")
    x = g.wide(x) if kind == "REDUCE_SUM" else g.narrow(x)
    y = g.emit(kind, x, axis=int(g.rng.integers(x.rank)))
    return y if y.rank else g.reshape(y, (1,))


def _window(g, x, span):
    """Draw strides and padding for which the windows fill the input exactly."""
    stride = [g.choose(1, 1, 1, 2, 3, 4 if x.dtype is I8 else 1) for _ in "hw"]
    pad = []
    for size, step in zip(x.shape[1:3], stride, strict=True):
        before = g.choose(0, 1, 2)
        pad += [before, (span - size - before) % step + g.choose(0, step * (step == 1))]
    return {"stride": tuple(stride), "pad": tuple(pad)}


def convolution(g, x):
    x, side, gap = g.image(x), g.choose(1, 2, 3), g.choose(1, 1, 1, 2, 3)
    kind = g.choose("CONV2D", "CONV2D", "DEPTHWISE_CONV2D", "TRANSPOSE_CONV2D")
    window = _window(g, x, (side - 1) * gap + 1) | {"dilation": (gap, gap)}
    if kind == "TRANSPOSE_CONV2D":
        x = x if x.dtype is I8 else rescale(g, x, I8)
        crops = [g.choose(0, 0, 0, 1 - side, -(side // 2), 1, 3) for _ in range(4)]
        window = {"stride": window["stride"], "out_pad": tuple(crops)}
    elif not g.choose(0, 1, 1):
        x = g.padded(x, (0, 0, *window["pad"], 0, 0), g.choose(0, 0, 9))
        window["pad"] = (0,) * 4
    y = g.convolved(x, side, g.point(x.dtype), kind, g.choose(1, 2), **window)
    y = g.choose(y, y, g.scaled(y, I32))
    dtype = g.choose(x.dtype, x.dtype, I32)
    return g.scaled(y, dtype, 0.004, (0, g.point(dtype)))


def pool(g, x):
    x, side = g.image(x), g.choose(2, 3, 3)
    return g.pooled(x, g.choose("MAX_POOL2D", "AVG_POOL2D"), side, **_window(g, x, side))


def matmul(g, x):
    x = x if x.dtype is I8 else rescale(g, x, I8)
    x = g.reshape(x, (prod(x.shape[:-2]), *(1, *x.shape)[-2:]))
    other, points = g.input(I8, x.shape[0], x.shape[2], x.shape[1]), (g.point(I8), g.point(I8))
    return g.emit("MATMUL", *g.choose((x, other), (other, x)), *(constant([p], I8) for p in points))


def resize(g, x):
    settings = (4, 2, 4, 2), (-1, -1), (1, 1)
    return g.emit("RESIZE", g.image(x), *map(shape_constant, settings), mode="NEAREST")


def slicing(g, x):
    axis = int(g.rng.integers(x.rank))
    start = int(g.rng.integers(x.shape[axis]))
    size = max(1, x.shape[axis] - start - g.choose(0, 1))
    return g.sliced(x, with_size((0,) * x.rank, axis, start), with_size(x.shape, axis, size))


def joining(g, x):
    axis = int(g.rng.integers(x.rank))
    if g.choose(0, 1, 1):
        other = g.choose(x, g.input(x.dtype, *x.shape))
        parts = x, g.choose(other, rescale(g, other, x.dtype))
        return g.emit("CONCAT", *g.choose(parts, parts[::-1]), axis=axis)
    return g.padded(x, with_size((0,) * 2 * x.rank, 2 * axis + g.choose(0, 1), 2), g.choose(0, 5))


def reshape(g, x):
    shape, axis = x.shape, int(g.rng.integers(x.rank))
    merged = (*shape[:axis], prod(shape[axis : axis + 2]), *shape[axis + 2 :])
    longer = (*shape[:axis], 1, *shape[axis:]) if x.rank < 5 else merged
    return g.reshape(x, g.choose(merged, longer, shape[::-1]))


def reorder(g, x):
    axis = int(g.rng.integers(x.rank))
    if kind := g.choose(None, None, "REVERSE", "TILE"):
        if kind == "REVERSE":
            return g.emit(kind, x, axis=axis)
        return g.emit(kind, x, shape_constant(with_size((1,) * x.rank, axis, 2)))
    return g.transpose(x, g.rng.permutation(x.rank).tolist())


def _unsigned(g, x, side):
    half = 1 << (x.dtype.bits - 1)
    points = (half, 0) if side == "input" else (0, half)
    return g.scaled(x, x.dtype, 1, points, **{f"{side}_unsigned": True})


STEPS = [rescale, rescale, rescale, slicing, slicing, slicing, joining, joining, reshape, reshape]
STEPS += [cast, clamp, table, binary, binary, scaled_sum, product, unary, shift, choice]
STEPS += [reduction, reduction, convolution, convolution, pool, matmul, resize, reorder]


def small_shape(g):
    start = g.choose((1, 5, 6), (1, 4, 4), (2, 4, 5), (4,), (3, 4), (1, 2, 4, 3))
    return *start, g.choose(3, 4, 10)


def random_integer_graph(seed, most_steps=6, steps=STEPS, shape=small_shape, most_elements=4000):
    """Return a working graph, and a sample on which nothing in it overflows."""
    g = RandomGraph(seed)
    sizes = shape(g)
    x = g.input(g.choose(I8, I8, I16, I32), *sizes)
    values = [_unsigned(g, x, "input") if x.dtype is not I32 and not g.rng.integers(6) else x]
    outputs, length = [], g.rng.integers(2, most_steps + 1)
    while len(values) <= length:
        count, kept = len(values), len(g.operators)
        with suppress(TosaToolsError):
            source = g.choose(*values[-1:] * 24, *values[-3:])
            y = g.choose(*steps)(g, source)
            if y is not source and 0 < y.size < most_elements:
                Program(finalize(g.graph(y))).run(g.sample)
                outputs += [values[-1]] if source is not values[-1] else []
                values.append(y)
        if len(values) == count:
            del g.operators[kept:]
    y = values[-1]
    if y.dtype is not I32 and not g.rng.integers(6):
        y = _unsigned(g, y, "output")
        y = g.choose(y, y, reshape(g, y), g.transpose(y, g.rng.permutation(y.rank).tolist()))
    storable = [op.output for op in g.operators if op.output.dtype is not I48]
    outputs += [g.choose(*storable)] * g.choose(0, 0, 1)
    return g.graph(*dict.fromkeys([*outputs, y])), g.sample
