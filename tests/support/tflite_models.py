"""Builds small TFLite models, and runs them on LiteRT's reference kernels."""

from typing import NamedTuple

import flatbuffers
import numpy as np
from ai_edge_litert import schema_py_generated as schema
from ai_edge_litert.interpreter import Interpreter, OpResolverType

from tosa_tools.devices.ethos_u.vela.settings import vela_options
from tosa_tools.devices.ethos_u.vela.workers import run_in_worker

SAME, VALID = schema.Padding.SAME, schema.Padding.VALID


class Tensor(NamedTuple):
    index: int
    shape: tuple
    scale: float


class TfliteModel:
    """All its activations have one type."""

    def __init__(self, dtype="int8", seed=0):
        self.dtype, self.rng, self.inputs = np.dtype(dtype), np.random.default_rng(seed), []
        self.graph = schema.SubGraphT(tensors=[], operators=[])
        self.model = schema.ModelT(3, [], [self.graph], buffers=[schema.BufferT()])

    def tensor(self, shape, scale=None, zero_point=None, dtype=None, data=None, axis=0):
        dtype, index = np.dtype(dtype or self.dtype), len(self.graph.tensors)
        kind = getattr(schema.TensorType, dtype.name.upper())
        table = schema.TensorT(list(shape), kind, 0, f"t{index}")
        if data is not None:
            table.buffer = len(self.model.buffers)
            self.model.buffers.append(schema.BufferT(np.frombuffer(data.astype(dtype), "u1")))
        if scale is not None:
            usual = {"int8": -3, "uint8": 120}.get(dtype.name, 0)
            scales = np.ravel(scale).tolist()
            points = [usual if zero_point is None else zero_point] * len(scales)
            table.quantization = schema.QuantizationParametersT(
                scale=scales, zeroPoint=points, quantizedDimension=axis
            )
        self.graph.tensors.append(table)
        return Tensor(index, tuple(shape), scale)

    def input(self, *shape):
        self.inputs.append(x := self.tensor(shape, 2.0 ** (3 - 8 * self.dtype.itemsize)))
        return x

    def integers(self, values):
        return self.tensor(np.shape(values), dtype="int32", data=np.array(values))

    def emit(self, kind, inputs, y, options=None):
        code = getattr(schema.BuiltinOperator, kind)
        self.model.operatorCodes.append(schema.OperatorCodeT(min(code, 127), builtinCode=code))
        operator = schema.OperatorT(len(self.model.operatorCodes) - 1)
        operator.inputs, operator.outputs = [x.index for x in inputs], [y.index]
        if options:
            operator.builtinOptions = options
            operator.builtinOptionsType = getattr(
                schema.BuiltinOptions, type(options).__name__[:-1]
            )
        self.graph.operators.append(operator)
        return y

    def moved(self, kind, x, shape, *settings, options=None):
        inputs = [x, *map(self.integers, settings)]
        return self.emit(kind, inputs, self.tensor(shape, x.scale), options)

    def _filter(self, x, weights, axis):
        """Return the weights, the bias, and a scale that the result fills."""
        channels, is_unsigned = weights.shape[axis], self.dtype.kind == "u"
        scales = self.rng.uniform(0.005, 0.01, 1 if is_unsigned else channels)
        stored = ("uint8", 128) if is_unsigned else ("int8", 0)
        w = self.tensor(weights.shape, scales, stored[1], stored[0], weights + stored[1], axis)
        wide = "int64" if self.dtype.itemsize == 2 else "int32"
        offsets = self.rng.integers(-999, 999, channels)
        bias = self.tensor([channels], scales * x.scale, 0, wide, offsets)
        return w, bias, x.scale * 0.008 * np.sqrt(np.square(weights).sum() / channels)

    def weights(self, *shape):
        return self.rng.integers(-127, 128, shape)

    def conv(self, x, weights, stride=(1, 1), dilation=(1, 1)):
        w, bias, scale = self._filter(x, weights, 0)
        y = self.tensor((1, *_strided(x, stride), len(weights)), scale)
        options = schema.Conv2DOptionsT(SAME, *stride[::-1], 0, *dilation[::-1])
        return self.emit("CONV_2D", [x, w, bias], y, options)

    def depthwise(self, x, kernel, stride=(1, 1)):
        w, bias, scale = self._filter(x, self.weights(1, *kernel, x.shape[3]), 3)
        y = self.tensor((1, *_strided(x, stride), x.shape[3]), scale)
        options = schema.DepthwiseConv2DOptionsT(SAME, *stride[::-1], 1)
        return self.emit("DEPTHWISE_CONV_2D", [x, w, bias], y, options)

    def transposed_conv(self, x, channels):
        w, bias, scale = self._filter(x, self.weights(channels, 3, 3, x.shape[3]), 0)
        shape = (1, 2 * x.shape[1], 2 * x.shape[2], channels)
        inputs, options = [self.integers(shape), w, x, bias], schema.TransposeConvOptionsT(0, 2, 2)
        return self.emit("TRANSPOSE_CONV", inputs, self.tensor(shape, scale), options)

    def pool(self, kind, x, side, stride, padding):
        reach = [size - (side - 1) * (padding == VALID) for size in x.shape[1:3]]
        shape = (1, *(-(-size // stride) for size in reach), x.shape[3])
        options = schema.Pool2DOptionsT(padding, stride, stride, side, side)
        return self.moved(kind, x, shape, options=options)

    def binary(self, kind, a, b, scale):
        return self.emit(kind, [a, b], self.tensor(np.broadcast_shapes(a.shape, b.shape), scale))

    def serialized(self, outputs):
        self.graph.inputs = [x.index for x in self.inputs]
        self.graph.outputs = [y.index for y in outputs]
        builder = flatbuffers.Builder()
        builder.Finish(self.model.Pack(builder), b"TFL3")
        return bytes(builder.Output())

    def sample(self):
        limits = np.iinfo(self.dtype)
        return {
            f"t{x.index}": self.rng.integers(limits.min, limits.max, x.shape, self.dtype, True)
            for x in self.inputs
        }


def _strided(x, stride):
    return [-(-size // step) for size, step in zip(x.shape[1:3], stride, strict=True)]


def reference_outputs(tflite, sample):
    kernels = OpResolverType.BUILTIN_REF
    interpreter = Interpreter(model_content=tflite, experimental_op_resolver_type=kernels)
    interpreter.allocate_tensors()
    for x in interpreter.get_input_details():
        interpreter.set_tensor(x["index"], sample[x["name"]])
    interpreter.invoke()
    return {y["name"]: interpreter.get_tensor(y["index"]) for y in interpreter.get_output_details()}


def compiled_by_vela(tflite, folder, accelerator, *flags):
    """Return the path of Vela's file, with none of our amendments."""
    (path := folder / "model.tflite").write_bytes(tflite)
    finished = run_in_worker(folder, [str(path), *vela_options(accelerator, flags)], 60)
    assert finished.status == 0, finished.output
    return folder / "model_vela.tflite"
