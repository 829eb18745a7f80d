"""Reads and amends the TFLite file that Vela writes, with Vela's own bindings of the schema."""

import struct
from math import prod
from typing import Any

import flatbuffers
import numpy as np
from ethosu.vela.tflite import QuantizationParameters, Tensor
from ethosu.vela.tflite.Model import Model
from ethosu.vela.tflite.TensorType import TensorType

from tosa_tools.backends.ports import DevicePort, Interface
from tosa_tools.backends.vela.running import VelaInput
from tosa_tools.errors import OUR_BUG, CompilationError

_ALIGNMENT = 16  # Of the file's buffers, and of each tensor in TFLite Micro's arena.
_TENSORS_FIELD = 4  # The vtable offset of SubGraph.tensors.
_ELEMENT_BYTES = {TensorType.INT16: 2, TensorType.UINT16: 2, TensorType.INT32: 4}
_ELEMENT_BYTES |= {TensorType.UINT32: 4, TensorType.INT64: 8}


def with_interface(tflite: bytes, interface: Interface, source: VelaInput) -> bytes:
    """Give each input and output its name, its shape, its sign, its scale and its zero point.

    The new tensor tables are appended, and the list of tensors is pointed at them. So the command
    stream, the weights and the memory plan stay exactly as Vela wrote them.
    """
    graph, amended = Model.GetRootAs(tflite).Subgraphs(0), bytearray(tflite)
    entries = graph._tab.Vector(graph._tab.Offset(_TENSORS_FIELD))
    indices = [graph.Inputs(i) for i in range(graph.InputsLength())]
    indices += [graph.Outputs(i) for i in range(graph.OutputsLength())]
    values = [source.value_named(graph.Tensors(index).Name().decode()) for index in indices]
    sizes = [prod(_shape(graph.Tensors(index))) for index in indices]
    ports = interface.inputs + interface.outputs
    if (values, sizes) != ([port.value for port in ports], [port.value.size for port in ports]):
        raise CompilationError(f"Vela has changed the model's inputs or outputs. {OUR_BUG}")
    for index, port in zip(indices, ports, strict=True):
        table = _tensor_table(graph.Tensors(index), port)
        amended += bytes(-len(amended) % _ALIGNMENT)
        entry, (root,) = entries + 4 * index, struct.unpack_from("<I", table)
        struct.pack_into("<I", amended, entry, len(amended) + root - entry)
        amended += table
    return bytes(amended)


def _tensor_table(original: Any, port: DevicePort) -> bytes:
    """Build a flatbuffer whose root is the port's tensor."""
    builder = flatbuffers.Builder()
    name = builder.CreateString(port.value.name, errors="backslashreplace")
    shape = builder.CreateNumpyVector(np.array(port.value.shape or (1,), np.int32))
    quantization = 0  # The builder leaves out a field with this offset.
    if port.params:
        scale = builder.CreateNumpyVector(np.array([port.params.scale], np.float32))
        zero_point = builder.CreateNumpyVector(np.array([port.params.zero_point], np.int64))
        QuantizationParameters.Start(builder)
        QuantizationParameters.AddScale(builder, scale)
        QuantizationParameters.AddZeroPoint(builder, zero_point)
        quantization = QuantizationParameters.End(builder)
    Tensor.Start(builder)
    Tensor.AddShape(builder, shape)
    Tensor.AddType(builder, getattr(TensorType, port.dtype.name.upper()))
    Tensor.AddBuffer(builder, original.Buffer())
    Tensor.AddName(builder, name)
    Tensor.AddQuantization(builder, quantization)
    builder.Finish(Tensor.End(builder))
    return bytes(builder.Output())


def _shape(tensor: Any) -> list[int]:
    return [tensor.Shape(axis) for axis in range(tensor.ShapeLength())]


def arena_tensor_bytes(tflite: bytes) -> int:
    """Return the part of TFLite Micro's arena that the tensors take.

    Vela gives most tensors an offset, in metadata. TFLite Micro places those with -1 itself.
    """
    model = Model.GetRootAs(tflite)
    graph = model.Subgraphs(0)
    metadata = (model.Metadata(index) for index in range(model.MetadataLength()))
    plan = next(entry for entry in metadata if entry.Name() == b"OfflineMemoryAllocation")
    offsets = model.Buffers(plan.Buffer()).DataAsNumpy().view("<i4")[3:]
    planned = unplanned = 0
    for index, offset in enumerate(offsets.tolist()):
        tensor = graph.Tensors(index)
        size = prod(_shape(tensor)) * _ELEMENT_BYTES.get(tensor.Type(), 1)
        size += -size % _ALIGNMENT
        if offset >= 0:
            planned = max(planned, offset + size)
        elif not model.Buffers(tensor.Buffer()).DataLength():
            unplanned += size
    return planned + unplanned
