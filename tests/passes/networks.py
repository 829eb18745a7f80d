"""Builds ONNX networks layer by layer, and draws random ones."""

from math import prod

import numpy as np
from hypothesis import strategies as st
from onnx import TensorProto

from tests.support.models import make_model, node, random


class Network:
    """Each method adds nodes, and returns the name of their result."""

    def __init__(self):
        self.nodes, self.inputs, self.constants, self.shapes = [], {}, {}, {}

    def input(self, shape):
        name = f"x{len(self.inputs)}"
        self.inputs[name], self.shapes[name] = random(shape, seed=len(self.inputs)), tuple(shape)
        return name

    def constant(self, data):
        name = f"c{len(self.constants)}"
        self.constants[name] = np.asarray(data)
        return name

    def weights(self, shape, scale=1.0):
        return self.constant(np.float32(scale) * random(shape, seed=100 + len(self.constants)))

    def add(self, op_type, *inputs, shape=None, **attributes):
        """The result has the shape of the first input, unless one is given."""
        name = f"t{len(self.nodes)}"
        self.nodes.append(node(op_type, inputs, [name], **attributes))
        self.shapes[name] = self.shapes[inputs[0]] if shape is None else tuple(map(int, shape))
        return name

    def _slide(self, op_type, inputs, channels, kernel, stride, pad, **attributes):
        batch, _, *sizes = self.shapes[inputs[0]]
        counts = [(size + 2 * pad - kernel) // stride + 1 for size in sizes]
        rank = len(sizes)
        window = {"kernel_shape": [kernel] * rank, "strides": [stride] * rank}
        shape = batch, channels, *counts
        return self.add(
            op_type, *inputs, shape=shape, pads=[pad] * 2 * rank, **window, **attributes
        )

    def conv(self, x, channels, kernel=1, stride=1, pad=0, group=1):
        _, given, *sizes = self.shapes[x]
        each = given // group, *[kernel] * len(sizes)
        operands = x, self.weights((channels, *each), prod(each) ** -0.5), self.weights([channels])
        return self._slide("Conv", operands, channels, kernel, stride, pad, group=group)

    def pool(self, op_type, x, kernel, stride=1, pad=0):
        return self._slide(op_type, [x], self.shapes[x][1], kernel, stride, pad)

    def batch_norm(self, x):
        shape = self.shapes[x][1:2]
        variance = self.constant(0.5 + abs(random(shape)))
        return self.add("BatchNormalization", x, *(self.weights(shape) for _ in range(3)), variance)

    def pad(self, x, pads, value=0.0, mode="constant"):
        shape = np.add(self.shapes[x], np.reshape(pads, (2, -1)).sum(0))
        fill = self.constant(np.float32(value))
        return self.add("Pad", x, self.constant(pads), fill, shape=shape, mode=mode)

    def concat(self, parts, axis):
        shape = list(self.shapes[parts[0]])
        shape[axis] = sum(self.shapes[part][axis] for part in parts)
        return self.add("Concat", *parts, shape=shape, axis=axis)

    def reshape(self, x, shape):
        return self.add("Reshape", x, self.constant(np.array(shape, np.int64)), shape=shape)

    def dense(self, x, columns):
        *rows, inner = self.shapes[x]
        weights = self.weights((inner, columns), inner**-0.5)
        return self.add("MatMul", x, weights, shape=(*rows, columns))

    def model(self, *outputs):
        return make_model(self.nodes, self.inputs, outputs, self.constants, opset=19)


class _Drawer:
    """Each step takes a tensor and gives a new one, or None if the tensor does not suit it."""

    def __init__(self, draw):
        self.draw, self.net = draw, Network()
        self.tensors = [self.net.input(self.shape()) for _ in range(self.number(1, 2))]
        # These tensors have no rounding error, which a cast to an integer could magnify to 1.
        self.exact = set(self.tensors)

    def number(self, low, high):
        return self.draw(st.integers(low, high))

    def one_of(self, *choices):
        return self.draw(st.sampled_from(choices))

    def shape(self):
        return [self.one_of(3, 1, 2, 4) for _ in range(self.one_of(4, 3, 4, 5, 2))]

    def window(self, shape):
        kernel = self.number(1, min(3, *(size + 2 for size in shape[2:])))
        least = int(kernel > min(shape[2:]))
        return kernel, self.number(1, 2), self.number(least, min(kernel - 1, 1))

    def conv(self, x, shape):
        if not 3 <= len(shape) <= 5:
            return None
        group = self.one_of(1, 1, shape[1], 2 - shape[1] % 2) if shape[1] <= 8 else 1
        return self.net.conv(x, group * self.one_of(2, 1, 3), *self.window(shape), group)

    def padded_conv(self, x, shape):
        amounts = [self.number(0, 2) * (axis > 1) for _ in "ab" for axis in range(len(shape))]
        x = self.net.pad(x, amounts)
        return self.conv(x, self.net.shapes[x])

    def scaled_conv(self, x, shape):
        x = self.conv(x, shape)
        return x and self.one_of(self.scale, self.batch_norm)(x, self.net.shapes[x])

    def pool(self, x, shape):
        kind = self.one_of("MaxPool", "AveragePool")
        return self.net.pool(kind, x, *self.window(shape)) if 3 <= len(shape) <= 5 else None

    def batch_norm(self, x, shape):
        return self.net.batch_norm(x) if len(shape) > 1 else None

    def pad(self, x, shape):
        amounts = [self.one_of(0, 0, 1, 2) for _ in 2 * shape]
        mode = self.one_of("constant", "constant", "edge")
        return self.net.pad(x, amounts, self.one_of(0.0, 1.5), mode)

    def slice(self, x, shape):
        starts = [self.number(0, size // 2) for size in shape]
        ends = [size - self.number(0, (size - 1) // 2) for size in shape]
        ends = [max(end, start + 1) for start, end in zip(starts, ends, strict=True)]
        bounds = map(self.net.constant, (starts, ends))
        return self.net.add("Slice", x, *bounds, shape=np.subtract(ends, starts))

    def reverse(self, x, shape):
        settings = [-1], [-(2**31)], [self.number(0, len(shape) - 1)], [-1]
        return self.net.add("Slice", x, *map(self.net.constant, settings))

    def concat(self, x, shape):
        axis = self.number(0, len(shape) - 1)

        def rest(of):
            return len(of), of[:axis], of[axis + 1 :]

        others = [name for name in self.tensors if rest(self.net.shapes[name]) == rest(shape)]
        return self.net.concat([x, self.one_of(*others)], axis)

    def reduce(self, x, shape):
        axis, keep = self.number(0, len(shape) - 1), len(shape) == 1 or self.one_of(1, 0)
        kind = self.one_of("ReduceSum", "ReduceMax", "ReduceMean")
        left = *shape[:axis], *[1] * keep, *shape[axis + 1 :]
        return self.net.add(kind, x, self.net.constant([axis]), shape=left, keepdims=int(keep))

    def transpose(self, x, shape):
        perm = self.draw(st.permutations(range(len(shape))[::-1]))
        return self.net.add("Transpose", x, shape=[shape[axis] for axis in perm], perm=perm)

    def reshape(self, x, shape):
        sizes, left = [], prod(shape)
        for _ in range(self.one_of(3, 1, 2, 4, 0, 5)):
            sizes.append(self.one_of(*(n for n in (2, 1, 3, 4, 6, *shape) if left % n == 0)))
            left //= sizes[-1]
        return self.net.reshape(x, self.draw(st.permutations([*sizes, left])))

    def flatten(self, x, shape):
        axis = self.number(0, len(shape))
        return self.net.reshape(x, [prod(shape[:axis]), prod(shape[axis:])])

    def expand(self, x, shape):
        wider = [self.number(1, 3) if size == 1 else size for size in shape]
        return self.net.add("Expand", x, self.net.constant(wider), shape=wider)

    def combine(self, x, shape):
        def fits(other):
            pairs = zip(shape[::-1], self.net.shapes[other][::-1], strict=False)
            return all(a == b or 1 in (a, b) for a, b in pairs)

        other = self.one_of(*filter(fits, self.tensors))
        both = np.broadcast_shapes(shape, self.net.shapes[other])
        if self.number(0, 4) == 4:
            larger = self.net.add("Greater", x, other, shape=both)
            return self.net.add("Where", larger, x, other)
        return self.net.add(self.one_of("Add", "Mul", "Sub", "Max"), x, other, shape=both)

    def scale(self, x, shape):
        axes = range(len(shape))
        varied = self.one_of({1}, {axes[-1]}, set(), {0}, set(axes[1:]), set(axes))
        number = self.net.weights([shape[axis] if axis in varied else 1 for axis in axes])
        operands = self.one_of((x, number), (number, x))
        return self.net.add(self.one_of("Mul", "Add", "Sub"), *operands, shape=shape)

    def activate(self, x, shape):
        return self.net.add(self.one_of("Relu", "Tanh", "Neg"), x)

    def cast(self, x, shape):
        x = x if x in self.exact else self.tensors[0]
        x = self.net.add("Mul", x, self.net.constant(np.float32(128)))
        half = self.one_of(["FLOAT16"], ["FLOAT16", "FLOAT", "FLOAT16"], [])
        whole = st.lists(st.sampled_from(["INT8", "INT16", "INT32", "UINT8", "BOOL"]), max_size=3)
        for to in [*half, "INT32", *self.draw(whole), "FLOAT"]:
            x = self.net.add("Cast", x, to=getattr(TensorProto, to))
        return self.net.add("Mul", x, self.net.constant(np.float32(1 / 128)))

    def dense(self, x, shape):
        return self.net.dense(x, self.number(1, 4))

    def flattened_dense(self, x, shape):
        for step in (self.one_of(self.transpose, self.conv), self.flatten, self.dense):
            x = x and step(x, self.net.shapes[x])
        return x

    def batched_product(self, x, shape):
        if len(shape) < 3:
            return None
        weights = self.net.weights((*shape[:-2], shape[-1], 2), shape[-1] ** -0.5)
        return self.net.add("MatMul", x, weights, shape=(*shape[:-1], 2))


_MOVES = ("transpose", "reshape", "flatten", "slice", "pad", "reverse", "expand")
_STEPS = (
    *("conv", "combine", "scale", "pool", "padded_conv", "scaled_conv", "concat", "activate"),
    *("reduce", "dense", "batch_norm", "cast", "batched_product", "transpose", "combine", *_MOVES),
    *("flattened_dense", "flattened_dense", "cast"),
)
_MOST_ELEMENTS = 2000


@st.composite
def networks(draw):
    """A network and the names of its outputs, which include every tensor that nothing reads."""
    drawer = _Drawer(draw)
    net, tensors = drawer.net, drawer.tensors
    for _ in range(drawer.one_of(8, 12, 5, 2)):
        x = tensors[-min(drawer.one_of(1, 1, 1, 1, 2, 3, 5), len(tensors))]
        step = drawer.one_of(*_STEPS)
        result = getattr(drawer, step)(x, net.shapes[x])
        if result and prod(net.shapes[result]) <= _MOST_ELEMENTS:
            tensors.append(result)
            if step in _MOVES and x in drawer.exact:
                drawer.exact.add(result)
    read = {name for each in net.nodes for name in each.input}
    also = draw(st.lists(st.sampled_from(tensors), max_size=2))
    return net, list(dict.fromkeys([tensors[-1], *(t for t in tensors if t not in read), *also]))
