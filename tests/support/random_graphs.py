"""Random float graphs of several operators, with the awkward cases of real models."""

from dataclasses import dataclass, field

import numpy as np

from tests.support.models import make_model, node

SHAPE = (1, 4, 4, 4)  # The shape of every float tensor between steps, so that any steps compose.
FUNCTIONS = ("Relu", "Sigmoid", "Tanh", "HardSwish", "LeakyRelu", "Abs", "Neg", "Softmax", "Elu")


@dataclass
class RandomGraph:
    rng: np.random.Generator
    dtype: type = np.float32
    nodes: list = field(default_factory=list)
    constants: dict = field(default_factory=dict)
    sources: dict = field(default_factory=dict)  # For each input, a function that draws a sample.
    tensors: list = field(default_factory=list)
    outputs: list = field(default_factory=list)

    def choose(self, *options):
        return options[self.rng.integers(len(options))]

    def constant(self, data, dtype=None):
        self.constants[name := f"c{len(self.constants)}"] = np.asarray(data, dtype or self.dtype)
        return name

    def ints(self, *entries):
        return self.constant(entries, np.int64)

    def emit(self, op_type, *operands, **attributes):
        name = f"t{len(self.nodes)}"
        self.nodes.append(node(op_type, operands, [name], name=f"{name}_node", **attributes))
        return name

    def input(self, draw):
        self.sources[name := f"x{len(self.sources)}"] = draw
        return name

    def float_input(self):
        extremes = (1e-6, 1e6) if self.dtype is np.float32 else ()
        size = self.choose(1, 1, 1, 1, 0.02, 20, *extremes)
        center, spread = self.choose(*[(0, 1)] * 5, (1, 1), (-3, 1), (1, 0), (0, 0))
        return self.input(
            lambda rng: (size * (center + spread * rng.uniform(-1, 1, SHAPE))).astype(self.dtype)
        )

    def tensor(self):
        return self.choose(*self.tensors, *self.tensors[-1:] * 3)

    def weights(self, *shape):
        weights = self.rng.standard_normal(shape) / np.sqrt(np.prod(shape[1:]))
        weights[self.choose(*[slice(0)] * 6, slice(1), slice(1), slice(None))] = 0
        return self.constant(weights)

    def per_channel(self):
        return self.constant(self.rng.standard_normal((4, 1, 1)) * self.choose(1, 1, 0.01, 30))

    def sample(self, rng):
        return {name: np.asarray(draw(rng)) for name, draw in self.sources.items()}

    def model(self):
        inputs = self.sample(np.random.default_rng(0))
        return make_model(self.nodes, inputs, self.outputs, self.constants, opset=21)


def convolution(g):
    op_type, group = g.choose(("Conv", 1), ("Conv", 2), ("Conv", 4), ("ConvTranspose", 1))
    bias = g.rng.standard_normal(4) * g.choose(0, 0.1, 1)
    operands = g.tensor(), g.weights(4, 4 // group, 3, 3), g.constant(bias)
    return g.emit(op_type, *operands, pads=[1] * 4, group=group)


def matrix_product(g):
    return g.emit("MatMul", g.tensor(), g.tensor() if g.choose(0, 1) else g.weights(4, 4))


def function(g):
    return g.emit(g.choose(*FUNCTIONS), g.tensor())


def two_tensors(g):
    return g.emit(g.choose("Add", "Add", "Sub", "Mul", "Max", "Min"), g.tensor(), g.tensor())


def with_constant(g):
    other = g.per_channel() if g.choose(0, 1) else g.constant(g.choose(-2.5, -1, 0, 0.3, 7))
    operands = g.rng.permutation([g.tensor(), other]).tolist()
    return g.emit(g.choose("Add", "Sub", "Mul", "Mul", "Max"), *operands)


def clip(g):
    low, high = g.choose((0, 6), (0.25, 2), (-3, -0.5), (-1, 1), (50, 60))
    return g.emit("Clip", g.tensor(), g.constant(low), g.constant(high))


def dead_relu(g):
    return g.emit("Relu", g.emit("Neg", g.emit("Abs", g.tensor())))


def pool(g):
    return g.emit(g.choose("MaxPool", "AveragePool"), g.tensor(), kernel_shape=[3, 3], pads=[1] * 4)


def reduction(g):
    op_type = g.choose("ReduceMean", "ReduceSum", "ReduceMax", "ReduceMin")
    reduced = g.emit(op_type, g.tensor(), g.ints(*g.choose([1], [2, 3], [3])))
    return g.emit(g.choose("Add", "Mul", "Sub"), g.tensor(), reduced)


def movement(g):
    if g.choose(0, 1):
        return g.emit("Transpose", g.tensor(), perm=[0, *(1 + g.rng.permutation(3)).tolist()])
    if g.choose(0, 1):
        longer = g.emit("Concat", g.tensor(), g.tensor(), axis=(axis := g.choose(1, 3)))
    else:
        pads, axis = g.ints(0, 0, 0, 3, 0, 0, 0, 1), 3
        longer = g.emit("Pad", g.tensor(), pads, g.constant(g.choose(0, -1.5)))
    return g.emit("Slice", longer, g.ints(2), g.ints(6), g.ints(axis))


def where(g):
    if g.choose(0, 1):
        mask = g.input(lambda rng: rng.random(SHAPE) < 0.5)
    else:
        mask = g.emit("Greater", g.tensor(), g.choose(g.tensor(), g.constant(0.1)))
    return g.emit("Where", mask, g.tensor(), g.choose(g.tensor(), g.constant(-2)))


def embedding(g):
    indices = g.input(lambda rng: rng.integers(0, 9, SHAPE[:3]))
    return g.emit("Gather", g.constant(g.rng.standard_normal((9, 4))), indices)


def integers(g):
    dtype = g.choose(np.int32, np.uint8, np.int8, np.bool_)
    source = g.input(
        lambda rng: rng.integers(0, 2 if dtype is np.bool_ else 9, SHAPE).astype(dtype)
    )
    return g.emit("Cast", source, to=1 if g.dtype is np.float32 else 10)


def normalization(g):
    gains = g.constant([1, -2, 0.5, 1])
    op_type = g.choose("LayerNormalization", "InstanceNormalization")
    return g.emit(op_type, g.tensor(), gains, gains, epsilon=1e-3)


def steep_function(g):
    positive = g.emit("Add", g.emit("Abs", g.tensor()), g.constant(g.choose(0.05, 1)))
    if g.choose(0, 1):
        return g.emit("Div", g.tensor(), positive)
    return g.emit(g.choose("Sqrt", "Log", "Reciprocal"), positive)


def rare_operator(g):
    if op_type := g.choose("LogSoftmax", "Softplus", "Erf", "Softsign", None, None):
        return g.emit(op_type, g.tensor())
    if g.choose(0, 1):
        return g.emit("CumSum", g.tensor(), g.constant(2, np.int64))
    return g.emit("PRelu", g.tensor(), g.per_channel())


def resize(g):
    sizes = g.ints(1, 4, 8, 8)
    larger = g.emit("Resize", g.tensor(), "", "", sizes, mode=g.choose("nearest", "linear"))
    return g.emit("AveragePool", larger, kernel_shape=[2, 2], strides=[2, 2])


COMMON = (convolution, function, two_tensors, with_constant, movement)
STEPS = (*COMMON, *COMMON, matrix_product, clip, dead_relu, pool, reduction)
UNUSUAL_STEPS = (where, embedding, integers, normalization, steep_function, rare_operator, resize)


def random_graph(seed, dtype=np.float32, steps=STEPS + UNUSUAL_STEPS, entry=None):
    """`entry` is an operator that each float input passes first, with a constant."""
    g = RandomGraph(np.random.default_rng(seed), dtype)
    g.tensors = [g.float_input() for _ in range(g.choose(1, 1, 2))]
    if entry:
        g.tensors = [g.emit(entry, x, g.constant(1.5)) for x in g.tensors]
    for _ in range(g.rng.integers(1, 8)):
        g.tensors.append(g.choose(*steps)(g))
    g.outputs = list(dict.fromkeys([g.tensors[-1], g.tensor(), g.tensor()][: g.choose(1, 2, 3)]))
    extra = g.choose(*[None] * 5, "ArgMax", "Greater", "Identity")
    if extra == "ArgMax":
        g.outputs.append(g.emit(extra, g.tensor(), axis=1))
    elif extra == "Greater":
        g.outputs.append(g.emit(extra, g.tensor(), g.constant(0.1)))
    elif extra == "Identity":
        g.outputs.append(g.emit(extra, g.per_channel()))
    return g
