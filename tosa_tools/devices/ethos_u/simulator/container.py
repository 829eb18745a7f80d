"""Reads the TFLite file that Vela writes: its command stream, its memory and its tensors."""

from collections.abc import Sequence
from dataclasses import dataclass
from math import prod
from typing import Any

import numpy as np

from tosa_tools.devices.ethos_u.simulator.layout import (
    ARENA,
    CONSTANTS,
    FAST,
    INPUTS,
    OUTPUTS,
    UNREACHED,
)
from tosa_tools.devices.ethos_u.simulator.payload import Payload, read_payload
from tosa_tools.serial.decoding import DamageError, decode
from tosa_tools.serial.schema import Table, load_schema
from tosa_tools.spec.types import Shape
from tosa_tools.support.errors import UnreadableFileError
from tosa_tools.support.files import Buffer

_ALIGNMENT = 16  # Of each tensor in TFLite Micro's arena.
_TYPES = ("BOOL", "INT8", "UINT8", "INT16", "UINT16", "INT32", "UINT32", "INT64")
_PLAN_HEADER_WORDS = 3
_MOST_AXES, _LARGEST = 32, 1 << 40  # An address has 40 bits.


@dataclass(frozen=True)
class Tensor:
    name: str
    dtype: np.dtype[Any]
    shape: Shape
    region: int
    address: int
    scale: float | None = None
    zero_point: int = 0
    data: bytes = b""  # Of a constant.

    @property
    def nbytes(self) -> int:
        return prod(self.shape) * self.dtype.itemsize


@dataclass(frozen=True)
class Firmware:
    payload: Payload
    constants: memoryview
    region_bytes: dict[int, int]
    inputs: list[Tensor]
    outputs: list[Tensor]
    variables: list[Tensor]


def read_firmware(data: Buffer, name: str) -> Firmware:
    try:
        model = decode(load_schema("tflite"), data)
        graph = _item(model["subgraphs"], 0, "graph")
        return _Reader(model, graph, _only_operator(model, graph, name)).firmware()
    except DamageError as error:
        raise UnreadableFileError(f"{name} is damaged: {error}") from None


def _item(items: Sequence[Any], index: int, what: str) -> Any:
    if not 0 <= index < len(items):
        raise DamageError(f"it has no {what} {index}")
    return items[index]


def _only_operator(model: Table, graph: Table, name: str) -> Table:
    operators = graph["operators"]
    codes = [_item(model["operator_codes"], x["opcode_index"], "operator code") for x in operators]
    if not (on_npu := sum(code["custom_code"] == "ethos-u" for code in codes)):
        raise UnreadableFileError(
            f"{name} is a TFLite model with nothing for an Ethos-U; compile it with Vela first"
        )
    if len(operators) > 1:
        raise UnreadableFileError(
            f"{name} cannot be simulated: it must be one command stream, but it has {on_npu}, "
            f"and {len(operators) - on_npu} operator(s) for the CPU"
        )
    return dict(operators[0])


class _Reader:
    def __init__(self, model: Table, graph: Table, operator: Table) -> None:
        self._model, self._graph, self._operator = model, graph, operator
        self._payload = read_payload(self._data(self._operand(0)))
        plans = (x for x in model["metadata"] if x["name"] == "OfflineMemoryAllocation")
        if (plan := next(plans, None)) is None:
            raise DamageError("it has no OfflineMemoryAllocation, which says where its tensors are")
        data = _item(model["buffers"], plan["buffer"], "buffer")["data"]
        words = np.frombuffer(data[: len(data) // 4 * 4], "<i4")
        self._offsets: list[int] = words[_PLAN_HEADER_WORDS:].tolist()
        self._region_bytes = dict.fromkeys((FAST, INPUTS, OUTPUTS, UNREACHED), 0)
        self._tensors: dict[int, Tensor] = {}

    def firmware(self) -> Firmware:
        constants, scratch, fast = self._data(self._operand(1)), self._operand(2), self._operand(3)
        self._region_bytes[CONSTANTS] = len(constants)
        self._region_bytes[ARENA] = self._aligned_bytes(scratch)
        if fast != scratch:
            self._region_bytes[FAST] = self._aligned_bytes(fast)
        apart, graph = self._payload.has_io_regions, self._graph
        variables = [index for index, x in enumerate(graph["tensors"]) if x["is_variable"]]
        return Firmware(
            self._payload,
            constants,
            self._region_bytes,
            [self._placed(index, INPUTS if apart else ARENA) for index in graph["inputs"]],
            [self._placed(index, OUTPUTS if apart else ARENA) for index in graph["outputs"]],
            [self._placed(index, ARENA) for index in variables],
        )

    def _operand(self, index: int) -> int:
        return int(_item(self._operator["inputs"], index, "operand"))

    def _table(self, index: int) -> Table:
        return dict(_item(self._graph["tensors"], index, "tensor"))

    def _data(self, index: int) -> memoryview:
        buffer = _item(self._model["buffers"], self._table(index)["buffer"], "buffer")
        return memoryview(buffer["data"])

    def _type_and_shape(self, index: int) -> tuple[np.dtype[Any], Shape]:
        table = self._table(index)
        if table["type"] not in _TYPES:
            raise DamageError(f"tensor {index} has the type {table['type']}, which no NPU has")
        sizes = [size for size in table["shape"][: _MOST_AXES + 1] if size]
        if len(table["shape"]) > _MOST_AXES or min(sizes, default=0) < 0 or prod(sizes) > _LARGEST:
            raise DamageError(f"tensor {index} has an impossible shape")
        return np.dtype(table["type"].lower()), tuple(table["shape"])

    def _aligned_bytes(self, index: int) -> int:
        dtype, shape = self._type_and_shape(index)
        size = prod(shape) * dtype.itemsize
        return size + -size % _ALIGNMENT

    def _placed(self, index: int, region: int) -> Tensor:
        if index in self._tensors:
            return self._tensors[index]
        table, size, data = self._table(index), self._aligned_bytes(index), self._data(index)
        address = _item(self._offsets, index, "offset for tensor")
        if region == ARENA and address >= 0:
            address -= max(_item(self._offsets, self._operand(2), "offset for tensor"), 0)
        if address < 0 or (region == ARENA and address + size > self._region_bytes[ARENA]):
            region, address = UNREACHED, self._region_bytes[UNREACHED]
        self._region_bytes[region] = max(self._region_bytes[region], address + size)
        quantization = table["quantization"] or {"scale": (), "zero_point": ()}
        scales, zero_points = quantization["scale"], quantization["zero_point"]
        tensor = self._tensors[index] = Tensor(
            table["name"],
            *self._type_and_shape(index),
            region,
            address,
            scales[0] if len(scales) == 1 else None,
            zero_points[0] if zero_points else 0,
            bytes(data),
        )
        if data and len(data) != tensor.nbytes:
            raise DamageError(f"tensor {index} has {len(data)} bytes, which its shape does not fit")
        return tensor
