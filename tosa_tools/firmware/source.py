"""Writes a compiled model's C99, from the files in `templates`.

Inputs and outputs go by their index. A name from the model appears only as a string literal.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from jinja2 import Environment, PackageLoader, StrictUndefined

from tosa_tools import __version__
from tosa_tools.devices.cpu import syntax
from tosa_tools.devices.cpu.program import Code
from tosa_tools.devices.ethos_u.vela.interface import check_ports, state_ports
from tosa_tools.firmware.self_test import Vector, tolerance_of
from tosa_tools.runtime.ports import Signature
from tosa_tools.spec.types import DType

BUILD_FILE = "CMakeLists.txt"
_C_TYPES = DType.BOOL, DType.INT4, DType.INT8, DType.INT16, DType.INT32, DType.INT48, DType.FP32
_TEMPLATES = Environment(
    loader=PackageLoader("tosa_tools.firmware"),
    undefined=StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
    keep_trailing_newline=True,
)
_TEMPLATES.filters.update(
    string_literal=syntax.string_literal,
    float_literal=syntax.float_literal,
    integer_literal=syntax.integer_literal,
    initializer=syntax.initializer,
    bytes_initializer=lambda data: syntax.initializer(np.frombuffer(data, np.uint8)),
    type=lambda port: syntax.type_name(port.stored_dtype),
)


def check_interface(interface: Signature) -> None:
    check_ports(interface, _C_TYPES)


def render(name: str, context: Mapping[str, Any]) -> bytes:
    return _TEMPLATES.get_template(f"{name}.jinja").render(context).encode()


@dataclass(frozen=True)
class Platform:
    """Holds what Vela compiled for. The board and its driver must agree with it."""

    accelerator: str
    vela_version: str
    system: str
    memory_mode: str
    fast_memory_bytes: int
    has_model_in_sram: bool


@dataclass(frozen=True)
class NpuCall:
    """Holds what the driver is given for one part."""

    payload: bytes
    constants: bytes
    scratch_bytes: int
    fast_bytes: int  # They follow the scratch memory.


@dataclass(frozen=True)
class Npu:
    platform: Platform
    calls: Sequence[NpuCall]
    code: Code  # Around the calls.
    tflite: bytes | None  # If the model is all on the NPU.
    static_bytes: int = 0  # What the C without the NPU takes, if the arena is too small for it.

    def offset_of(self, data: bytes) -> int | None:
        """Find aligned data in the TFLite file, so that it need not be in flash twice."""
        at = self.tflite.find(data) if self.tflite else -1
        return at if at >= 0 and at % 16 == 0 else None


@dataclass(frozen=True)
class Sources:
    stem: str
    interface: Signature
    vector: Vector
    arena_bytes: int
    code: Code | None  # Of the whole model on the CPU, if it has any.
    npu: Npu | None = None

    @cached_property
    def context(self) -> dict[str, Any]:
        net, interface, outputs = syntax.identifier(self.stem), self.interface, self.vector.outputs
        return {
            **{name: getattr(self, name) for name in ("stem", "vector", "arena_bytes", "npu")},
            "version": __version__,
            "net": net,
            "NET": net.upper(),
            "prefix_of": lambda port: f"{net}_{port.role}{port.index}".upper(),  # Of its macros.
            "inputs": interface.inputs,
            "outputs": interface.outputs,
            "states": state_ports(interface),
            "tolerance_of": lambda port: tolerance_of(interface, port, outputs[port.value.name]),
        }

    def _model(self, suffix: str) -> dict[str, bytes]:
        return {f"{self.stem}.{suffix}": render(f"model.{suffix}", self.context)}

    def _runner(self, with_npu: bool) -> dict[str, bytes]:
        code = self.npu.code if self.npu and with_npu else self.code
        name = f"{self.stem}{'_without_npu' if self.npu and not with_npu else '_run'}.c"
        return {name: render("run.c", self.context | {"code": code, "with_npu": with_npu})}

    def to_run(self, with_npu: bool) -> dict[str, bytes]:
        """Return only the files that a run needs."""
        has_stream = with_npu and self.npu and self.npu.tflite
        return self._model("h") | self._runner(with_npu) | (self._model("c") if has_stream else {})

    @cached_property
    def files(self) -> dict[str, bytes]:
        files = {f"{self.stem}.tflite": self.npu.tflite} if self.npu and self.npu.tflite else {}
        files |= self._model("h") | self._model("c") | (self._runner(True) if self.npu else {})
        return files | self._runner(False) | {BUILD_FILE: render(BUILD_FILE, self.context)}
