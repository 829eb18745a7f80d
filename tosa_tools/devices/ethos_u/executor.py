"""Runs firmware on the simulated Ethos-U, in the terms of a TOSA graph's inputs and outputs."""

from collections.abc import Iterator, Mapping, Sequence
from math import inf, prod

import numpy as np
from numpy.typing import ArrayLike

from tosa_tools.devices.ethos_u.simulator.container import Firmware, Tensor
from tosa_tools.devices.ethos_u.simulator.machine import Simulator
from tosa_tools.ir.graph import MAIN, Block, Graph, Value
from tosa_tools.ir.provenance import Encoding, Record
from tosa_tools.ir.quant_params import QuantParams
from tosa_tools.runtime.executors import Executor
from tosa_tools.runtime.ports import Port, Signature
from tosa_tools.runtime.stored import coerce_inputs
from tosa_tools.spec.types import Array, DType
from tosa_tools.support.errors import UsageError

_DTYPES = {1: DType.INT8, 2: DType.INT16, 4: DType.INT32, 8: DType.INT48}


class FirmwareExecutor(Executor):
    """Its limits are `loop_limit` and `memory_limit`."""

    def __init__(self, firmware: Firmware, graph: Graph, **limits: int) -> None:
        signature, self._graph = Signature.of(graph), graph
        self._inputs = _paired("input", firmware.inputs, signature.inputs)
        self._outputs = _paired("output", firmware.outputs, signature.outputs)
        self._simulator = Simulator(firmware, **limits)
        self.device = f"a simulated {firmware.payload.configuration.accelerator}"

    def run(self, inputs: Mapping[str, ArrayLike]) -> dict[str, Array]:
        arrays = coerce_inputs(self._graph, inputs)
        stored = [_recentered(arrays[port.name], x, port) for x, port in self._inputs]
        results = zip(self._simulator.run(stored, self.progress), self._outputs, strict=True)
        found = {
            port.name: _recentered(y.view(port.value.dtype.numpy).reshape(port.shape), x, port)
            for y, (x, port) in results
        }
        return {name: found[name] for name, _ in self._graph.named_outputs()}

    def reset(self) -> None:
        self._simulator.reset()


def _recentered(array: Array, tensor: Tensor, port: Port) -> Array:
    """A quantised port is signed, so an unsigned tensor differs from it by half of its range."""
    if port.params and tensor.dtype.kind == "u":
        return np.asarray(array ^ np.iinfo(array.dtype).min)
    return array


def _paired(
    role: str, tensors: Sequence[Tensor], ports: Sequence[Port]
) -> list[tuple[Tensor, Port]]:
    """Pair by name if the names agree, and otherwise by order."""
    if len(tensors) != len(ports):
        raise UsageError(
            f"the firmware has {len(tensors)} {role}(s), and the TOSA file has {len(ports)}"
        )
    if sorted(x.name for x in tensors) == sorted(port.name for port in ports):
        by_name = {port.name: port for port in ports}
        ports = [by_name[x.name] for x in tensors]
    for x, port in zip(tensors, ports, strict=True):
        if (x.dtype.itemsize, prod(x.shape)) != (port.value.dtype.numpy.itemsize, port.value.size):
            raise UsageError(
                f"{role} '{x.name}' of the firmware is {x.dtype.name}{list(x.shape)}, "
                f"which does not fit {port.value!r} of the TOSA file"
            )
    return list(zip(tensors, ports, strict=True))


def interface_of(firmware: Firmware, is_real: bool) -> Graph:
    """Return a graph without operators that has the firmware's inputs and outputs.

    A port cannot be both unsigned and quantised, so `is_real` chooses.
    """
    record, block = Record(), Block(MAIN)
    for role, tensors, values, encodings in (
        ("input", firmware.inputs, block.inputs, record.inputs),
        ("output", firmware.outputs, block.outputs, record.outputs),
    ):
        for name, x in zip(_distinct_names(role, tensors), tensors, strict=True):
            dtype = DType.BOOL if x.dtype.kind == "b" else _DTYPES[x.dtype.itemsize]
            values.append(Value(dtype, x.shape, name))
            encodings[name] = _encoding(x, dtype, is_real)
    return Graph([block], record)


def _distinct_names(role: str, tensors: Sequence[Tensor]) -> Iterator[str]:
    names = {x.name for x in tensors} - {""}
    for index, x in enumerate(tensors):
        yield x.name if len(names) == len(tensors) else f"{role}_{index}"


def _encoding(tensor: Tensor, dtype: DType, is_real: bool) -> Encoding:
    is_unsigned = tensor.dtype.kind == "u"
    has_scale = tensor.scale is not None and 0 < tensor.scale < inf and dtype.is_integer
    if not (tensor.scale and has_scale) or (is_unsigned and not is_real):
        return Encoding(tensor.dtype.name)
    zero_point = tensor.zero_point + (dtype.limits[0] if is_unsigned else 0)
    return Encoding("float32", QuantParams(dtype, tensor.scale, zero_point))
