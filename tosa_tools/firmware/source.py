"""Writes a compiled model's header and source file, in C99, from the files in `templates`.

Inputs and outputs go by their index. A name from the model appears only as a string literal.
"""

from dataclasses import dataclass

import numpy as np
from jinja2 import Environment, PackageLoader, StrictUndefined

from tosa_tools import __version__
from tosa_tools.devices.ethos_u.vela.interface import state_ports
from tosa_tools.firmware import syntax
from tosa_tools.firmware.self_test import Vector
from tosa_tools.runtime.ports import Signature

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
    type=lambda port: syntax.type_name(port.stored_dtype),
)


@dataclass(frozen=True)
class Platform:
    """Holds what Vela compiled for. The board and its driver must agree with it."""

    accelerator: str
    vela_version: str
    system: str
    memory_mode: str
    fast_memory_bytes: int
    has_model_in_sram: bool


def c_files(
    stem: str,
    platform: Platform,
    tflite: bytes,
    arena_bytes: int,
    interface: Signature,
    vector: Vector,
) -> dict[str, bytes]:
    """Return the header and the source file, by their names."""
    net = syntax.identifier(stem)
    context = {
        "version": __version__,
        "stem": stem,
        "net": net,
        "NET": net.upper(),
        "prefix_of": lambda port: f"{net}_{port.role}{port.index}".upper(),  # Of a port's macros.
        "platform": platform,
        "tflite": np.frombuffer(tflite, np.uint8),
        "arena_bytes": arena_bytes,
        "inputs": interface.inputs,
        "outputs": interface.outputs,
        "states": state_ports(interface),
        "vector": vector,
    }
    templates = {f"{stem}.h": "model.h.jinja", f"{stem}.c": "model.c.jinja"}
    return {
        name: _TEMPLATES.get_template(template).render(context).encode()
        for name, template in templates.items()
    }
