"""Builds integer TOSA graphs with sample inputs, and adapts them to an NPU."""

from math import frexp

import numpy as np

from tosa_tools.api.model import Model
from tosa_tools.devices.registry import TARGETS
from tosa_tools.executor.program import Program
from tosa_tools.ir.builder import Builder, constant, shape_constant, zero
from tosa_tools.ir.dead_code import remove_dead_code
from tosa_tools.ir.finalize import finalize
from tosa_tools.ir.graph import MAIN, Block, Graph, Value
from tosa_tools.ir.provenance import Origin
from tosa_tools.spec.types import DType

I8, I16, I32, I48 = DType.INT8, DType.INT16, DType.INT32, DType.INT48


def factor(ratio, bits=31):
    """Return the multipliers and shifts of a RESCALE by this ratio."""
    fraction, exponent = frexp(ratio)
    return [int(fraction * 2**bits)], [bits - exponent]


class IntegerGraph(Builder):
    """Builds a working graph, and a sample for each of its inputs."""

    def __init__(self, seed=0):
        super().__init__(Origin("tested", "Op"))
        self.rng, self.inputs, self.sample = np.random.default_rng(seed), [], {}

    def choose(self, *options):
        return options[self.rng.integers(len(options))]

    def data(self, dtype, shape):
        if dtype is DType.BOOL:
            return self.rng.random(shape) < 0.5
        peak = min(dtype.limits[1], 1 << 17)
        return self.rng.integers(-peak - 1, peak + 1, shape).astype(dtype.numpy)

    def input(self, dtype, *shape):
        self.inputs.append(x := Value(dtype, shape, f"x{len(self.inputs)}"))
        self.sample[x.name] = self.data(dtype, shape)
        return x

    def scaled(self, x, dtype, ratio=1, points=(0, 0), **signs):
        return self.rescale(x, dtype, *factor(ratio, 15 if x.dtype is I48 else 31), points, **signs)

    def sliced(self, x, start, size):
        return self.emit("SLICE", x, shape_constant(start), shape_constant(size))

    def padded(self, x, amounts, fill=0):
        return self.emit("PAD", x, shape_constant(amounts), constant([fill], x.dtype))

    def convolved(self, x, side=3, point=0, kind="CONV2D", channels=2, **window):
        shape = (channels, side, side, x.shape[3])
        if kind == "DEPTHWISE_CONV2D":
            shape = (side, side, x.shape[3], channels)
        summed = I48 if x.dtype is I16 else I32
        operands = constant(self.data(I8, shape)), constant([77], summed)
        usual = {"pad": (0,) * 4, "dilation": (1, 1)}
        usual = {"stride": (1, 1)} | ({"out_pad": (0,) * 4} if "TRANSPOSE" in kind else usual)
        points = constant([point], x.dtype), zero(I8)
        return self.emit(kind, x, *operands, *points, acc_type=summed, **usual | window)

    def filtered(self, x, weights, bias=77, weight_point=0, kind="CONV2D", **window):
        """Convolve with these weights, and rescale to INT8."""
        window = {"stride": (1, 1), "pad": (0,) * 4, "dilation": (1, 1)} | window
        operands = constant(weights, I8), constant([bias], I32)
        points = zero(I8), constant([weight_point], I8)
        return self.scaled(
            self.emit(kind, x, *operands, *points, acc_type=I32, **window), I8, 0.002
        )

    def looked_up(self, x):
        if x.dtype is I8:
            return self.emit("TABLE", x, constant(self.data(I8, 256)))
        return self.scaled(self.emit("TABLE", x, constant(self.data(I16, 513) // 2)), I16, 2**-7)

    def product(self, a, b):
        return self.scaled(self.multiply(a, b), a.dtype, 1 / a.dtype.limits[1])

    def pooled(self, x, kind="MAX_POOL2D", side=2, **window):
        window = {"kernel": (side, side), "stride": (1, 1), "pad": (0,) * 4} | window
        if kind == "MAX_POOL2D":
            return self.emit(kind, x, **window)
        return self.emit(kind, x, zero(x.dtype), zero(x.dtype), acc_type=I32, **window)

    def graph(self, *outputs):
        block = Block(MAIN, self.inputs, list(outputs), list(self.operators))
        remove_dead_code(block)
        return Graph([block], output_names=[f"y{at}" for at in range(len(outputs))])


def built(make):
    """Return the working graph whose outputs `make` gives, and a sample of its inputs."""
    g = IntegerGraph()
    outputs = make(g)
    return g.graph(*(outputs if isinstance(outputs, tuple) else [outputs])), g.sample


def adapted(graph, sample, target):
    """Rewrite a graph for a target, and assert that it is then valid and gives the same results."""
    expected = Program(finalize(graph)).run(sample)
    TARGETS[target].legalize(graph)
    TARGETS[target].avoid_hazards(graph)
    model = Model(finalize(graph))
    assert model.validate(target=target).errors == []
    stored = {x.name: sample[x.name].astype(x.dtype.numpy) for x in graph.main.inputs}
    for name, result in Program(model.graph).run(stored).items():
        np.testing.assert_array_equal(result, expected[name])
    return model
