"""Reads and amends the TFLite file that Vela writes, with Vela's own bindings of the schema."""

import struct
from math import prod
from typing import Any

import flatbuffers
import numpy as np
from ethosu.vela.tflite import QuantizationParameters, Tensor
from ethosu.vela.tflite.Model import Model
from ethosu.vela.tflite.TensorType import TensorType

from tosa_tools.devices.ethos_u.simulator.payload import RUN, read_payload
from tosa_tools.devices.ethos_u.vela.running import VelaInput
from tosa_tools.runtime.ports import Port, Signature
from tosa_tools.spec.types import Array
from tosa_tools.support.errors import OUR_BUG, CompilationError, wrong_option

_ALIGNMENT = 16  # Of the file's buffers, and of each tensor in TFLite Micro's arena.
_TENSORS_FIELD = _DATA_FIELD = 4  # The vtable offsets of SubGraph.tensors and Buffer.data.
_ELEMENT_BYTES = {TensorType.INT16: 2, TensorType.UINT16: 2, TensorType.INT32: 4}
_ELEMENT_BYTES |= {TensorType.UINT32: 4, TensorType.INT64: 8}
_PAYLOAD, _SCRATCH, _FAST_SCRATCH = 0, 2, 3  # Among the inputs of the operator `ethos-u`.


def _operand(model: Any, index: int) -> int:
    """Return the number of the tensor that is this input of the file's one operator."""
    graph = model.Subgraphs(0)
    if graph.OperatorsLength() != 1 or not model.OperatorCodes(0).CustomCode():
        raise CompilationError("Vela has left work for the CPU, which firmware could not do")
    return int(graph.Operators(0).Inputs(index))


def _payload(model: Any) -> Array:
    """Return the driver's payload, as a view of the file."""
    tensor = model.Subgraphs(0).Tensors(_operand(model, _PAYLOAD))
    return np.asarray(model.Buffers(tensor.Buffer()).DataAsNumpy().view("<u4"))


def require_for_core_driver(tflite: bytes) -> None:
    if _payload(Model.GetRootAs(tflite))[:1].tobytes() != b"COP1":
        reason = "Arm's core driver takes only --cop-format COP1, without --separate-io-regions"
        raise wrong_option("vela_flags", reason)


def with_command_stream(tflite: bytes, stream: Array) -> bytes:
    """Replace the command stream. A longer one is appended, since nothing in the file can move."""
    words = _payload(model := Model.GetRootAs(amended := bytearray(tflite)))
    start = read_payload(memoryview(words.tobytes())).start
    if len(stream) == len(words) - start:
        words[start:] = stream
        return bytes(amended)
    action = RUN | len(stream) >> 16 << 8 | (len(stream) & 0xFFFF) << 16
    payload = words[: start - 1].tobytes() + struct.pack("<I", action) + stream.tobytes()
    tensor = model.Subgraphs(0).Tensors(_operand(model, _PAYLOAD))
    tensor.ShapeAsNumpy()[-1] = len(payload)
    table = model.Buffers(tensor.Buffer())._tab
    field, gap = table.Pos + table.Offset(_DATA_FIELD), -(len(amended) + 4) % _ALIGNMENT
    struct.pack_into("<I", amended, field, len(amended) + gap - field)
    return bytes(amended) + bytes(gap) + struct.pack("<I", len(payload)) + payload


def fast_scratch_bytes(tflite: bytes) -> int:
    """Return the size of the memory that the NPU uses as its cache, or 0 if it uses none."""
    model = Model.GetRootAs(tflite)
    fast = _operand(model, _FAST_SCRATCH)
    return 0 if fast == _operand(model, _SCRATCH) else _bytes(model.Subgraphs(0).Tensors(fast))


def with_separate_fast_scratch(tflite: bytes) -> bytes:
    """Give the NPU's cache its own place in the arena, for a driver that has no fast memory.

    Vela puts it at offset 0, where it would overwrite the other tensors.
    """
    model = Model.GetRootAs(amended := bytearray(tflite))
    if (fast := _operand(model, _FAST_SCRATCH)) != _operand(model, _SCRATCH):
        offsets = _arena_offsets(model)
        offsets[fast] = -1
        offsets[fast] = _planned_bytes(model)
    return bytes(amended)


def with_interface(tflite: bytes, interface: Signature, source: VelaInput) -> bytes:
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


def _tensor_table(original: Any, port: Port) -> bytes:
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
    Tensor.AddType(builder, getattr(TensorType, port.stored_dtype.name.upper()))
    Tensor.AddBuffer(builder, original.Buffer())
    Tensor.AddName(builder, name)
    Tensor.AddQuantization(builder, quantization)
    builder.Finish(Tensor.End(builder))
    return bytes(builder.Output())


def _shape(tensor: Any) -> list[int]:
    return [tensor.Shape(axis) for axis in range(tensor.ShapeLength())]


def _bytes(tensor: Any) -> int:
    size = prod(_shape(tensor)) * _ELEMENT_BYTES.get(tensor.Type(), 1)
    return size + -size % _ALIGNMENT


def _arena_offsets(model: Any) -> Array:
    """Return each tensor's offset in the arena, as a view of the file's metadata."""
    metadata = (model.Metadata(index) for index in range(model.MetadataLength()))
    plan = next(entry for entry in metadata if entry.Name() == b"OfflineMemoryAllocation")
    return np.asarray(model.Buffers(plan.Buffer()).DataAsNumpy().view("<i4")[3:])


def _planned_bytes(model: Any) -> int:
    graph, offsets = model.Subgraphs(0), enumerate(_arena_offsets(model).tolist())
    return max((at + _bytes(graph.Tensors(index)) for index, at in offsets if at >= 0), default=0)


def arena_tensor_bytes(tflite: bytes) -> int:
    """Return the part of TFLite Micro's arena that the tensors take.

    Vela gives most tensors an offset, in metadata. TFLite Micro places those with -1 itself.
    """
    model = Model.GetRootAs(tflite)
    unplanned = map(model.Subgraphs(0).Tensors, np.flatnonzero(_arena_offsets(model) < 0).tolist())
    return _planned_bytes(model) + sum(
        _bytes(tensor) for tensor in unplanned if not model.Buffers(tensor.Buffer()).DataLength()
    )
