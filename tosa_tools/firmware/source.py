"""Writes a compiled model's header and source file, in C99.

Inputs and outputs go by their index. A name from the model appears only as a string literal.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from textwrap import indent

import numpy as np

from tosa_tools import __version__
from tosa_tools.devices.ethos_u.vela.interface import state_ports
from tosa_tools.firmware import syntax
from tosa_tools.firmware.self_test import Vector
from tosa_tools.runtime.ports import Port, Signature
from tosa_tools.spec.types import Array

_QUANTIZE = """\
/* Rounds to the nearest step, ties to even, and saturates. NaN becomes the zero point. */
static int32_t quantize(float real, float scale, int32_t zero_point, int32_t low, int32_t high)
{
    const float steps = rintf(real / scale);
    if (isnan(steps)) return zero_point;
    if (steps <= (float)((int64_t)low - zero_point)) return low;
    if (steps >= (float)((int64_t)high - zero_point)) return high;
    return (int32_t)((int64_t)steps + zero_point);
}
"""
_ALIGNMENT = """\
/* Define this to put the model in a section that the NPU can read. */
#ifndef {upper}_MODEL_ATTRIBUTES
#define {upper}_MODEL_ATTRIBUTES
#endif

/* The NPU reads the model in place, at 16-byte alignment. */
#ifndef {upper}_MODEL_ALIGNMENT
#if defined(__GNUC__) || defined(__clang__) || defined(__ARMCC_VERSION)
#define {upper}_MODEL_ALIGNMENT __attribute__((aligned(16)))
#elif defined(__STDC_VERSION__) && __STDC_VERSION__ >= 201112L
#define {upper}_MODEL_ALIGNMENT _Alignas(16)
#else
#error "Define {upper}_MODEL_ALIGNMENT as this compiler's way to align an array to 16 bytes"
#endif
#endif
"""


@dataclass(frozen=True)
class Platform:
    """Holds what Vela compiled for. The board and its driver must agree with it."""

    accelerator: str
    vela_version: str
    system: str
    memory_mode: str
    fast_memory_bytes: int
    has_model_in_sram: bool

    def requirements(self, upper: str) -> Iterator[str]:
        if self.fast_memory_bytes:
            yield f"Give ethosu_init a fast memory of at least {upper}_FAST_MEMORY_SIZE bytes."
        else:
            yield "Give ethosu_init no fast memory."
        if self.has_model_in_sram:
            yield f"Put the model in SRAM too, with {upper}_MODEL_ATTRIBUTES."
        if self.accelerator.startswith("ethos-u65"):
            yield "Build the driver with NPU_REGIONCFG_1=0 if the arena is in SRAM."


@dataclass(frozen=True)
class _Function:
    comment: str
    signature: str
    body: list[str]

    @property
    def declaration(self) -> str:
        return f"/* {self.comment} */\n{self.signature};\n"

    @property
    def definition(self) -> str:
        body = indent("\n".join(self.body), "    ")
        return f"{self.signature}\n{{\n{body}\n}}\n"


@dataclass(frozen=True)
class Firmware:
    stem: str  # Of the files' names.
    platform: Platform
    tflite: bytes
    arena_bytes: int
    interface: Signature
    vector: Vector

    @property
    def _prefix(self) -> str:
        return syntax.identifier(self.stem)

    @property
    def _banner(self) -> str:
        accelerator = self.platform.accelerator
        return f"/* Compiled for an {accelerator} by onnx-tosa-tools {__version__}. */\n"

    def _platform_macros(self) -> str:
        upper, platform = self._prefix.upper(), self.platform
        notes = "\n   ".join(["What Vela compiled for.", *platform.requirements(upper)])
        values = {
            "ACCELERATOR": syntax.string_literal(platform.accelerator),
            "VELA_VERSION": syntax.string_literal(platform.vela_version),
            "SYSTEM_CONFIG": syntax.string_literal(platform.system),
            "MEMORY_MODE": syntax.string_literal(platform.memory_mode),
            "FAST_MEMORY_SIZE": platform.fast_memory_bytes,
        }
        lines = [f"#define {upper}_{name} {value}\n" for name, value in values.items()]
        return f"/* {notes} */\n{''.join(lines)}"

    def header(self) -> str:
        upper, interface = self._prefix.upper(), self.interface
        parts = [
            f"{self._banner}#ifndef {upper}_MODEL_H\n#define {upper}_MODEL_H\n",
            "#include <stddef.h>\n#include <stdint.h>\n",
            '#ifdef __cplusplus\nextern "C" {\n#endif\n',
            self._platform_macros(),
            f"/* The .tflite file. */\n#define {upper}_MODEL_SIZE {len(self.tflite)}\n"
            f"extern const uint8_t {self._prefix}_model[{upper}_MODEL_SIZE];\n",
            "/* The bytes of TFLite Micro's tensor arena. Align it to 16, or to a cache line if\n"
            "   the CPU has a data cache. */\n"
            f"#define {upper}_ARENA_SIZE {self.arena_bytes}\n",
            f"#define {upper}_INPUT_COUNT {len(interface.inputs)}\n"
            f"#define {upper}_OUTPUT_COUNT {len(interface.outputs)}\n",
            *map(self._macros, interface.inputs + interface.outputs),
            *self._state_type(),
            *(function.declaration for function in self._functions()),
            "#ifdef __cplusplus\n}\n#endif\n\n#endif\n",
        ]
        return "\n".join(parts)

    def source(self) -> str:
        upper, interface = self._prefix.upper(), self.interface
        model = syntax.initializer(np.frombuffer(self.tflite, np.uint8))
        parts = [
            f'{self._banner}#include "{self.stem}.h"\n',
            "#include <math.h>\n#include <string.h>\n",
            _ALIGNMENT.format(upper=upper),
            *[_QUANTIZE] * any(port.params for port in interface.inputs),
            *(_test_data(p, self.vector.inputs[p.value.name]) for p in interface.inputs),
            *(_test_data(p, self.vector.outputs[p.value.name]) for p in interface.outputs),
            *(function.definition for function in self._functions()),
            f"{upper}_MODEL_ALIGNMENT {upper}_MODEL_ATTRIBUTES\n"
            f"const uint8_t {self._prefix}_model[{upper}_MODEL_SIZE] = {model};\n",
        ]
        return "\n".join(parts)

    def _macro(self, port: Port, suffix: str) -> str:
        return f"{self._prefix}_{_name(port)}_{suffix}".upper()

    def _macros(self, port: Port) -> str:
        shape = port.value.shape or (1,)  # C has no empty array, and Vela no scalar.
        values = {
            "name": syntax.string_literal(port.value.name),
            "type": syntax.type_name(port.stored_dtype),
            "size": str(port.value.size),
            "rank": str(len(shape)),
            "shape": f"{{{', '.join(map(str, shape))}}}",
        }
        if port.params:
            values["scale"] = syntax.float_literal(port.params.scale)
            values["zero_point"] = f"({syntax.integer_literal(port.params.zero_point)})"
        notes = [f"{port.role.capitalize()} {port.index}."]
        if port.range:
            notes.append("Results are right only for values from {} to {}.".format(*port.range))
        if port.encoding.perm:
            notes.append(
                f"It is ONNX's tensor with the axes in the order {list(port.encoding.perm)}."
            )
        notes += [
            f"It is a state: output {output.index} of each run is input {state.index} of the next."
            for state, output in state_ports(self.interface)
            if port is state or port is output
        ]
        lines = [f"#define {self._macro(port, key)} {value}\n" for key, value in values.items()]
        return f"/* {' '.join(notes)} */\n{''.join(lines)}"

    def _state_type(self) -> Iterator[str]:
        members = [
            f"    {syntax.type_name(state.stored_dtype)} "
            f"{_name(state)}[{self._macro(state, 'size')}];\n"
            for state, _ in state_ports(self.interface)
        ]
        if members:
            yield (
                "/* The states between two runs. They are kept outside the arena, because inputs "
                "and outputs\n   share memory there. */\n"
                f"typedef struct {{\n{''.join(members)}}} {self._prefix}_state;\n"
            )

    def _functions(self) -> Iterator[_Function]:
        yield from (self._quantizer(port) for port in self.interface.inputs if port.params)
        yield from (self._dequantizer(port) for port in self.interface.outputs if port.params)
        if state_ports(self.interface):
            yield from self._state_functions()
        yield from self._test_functions()

    def _for_each(self, port: Port, statement: str) -> list[str]:
        return [f"for (size_t i = 0; i < {self._macro(port, 'size')}; ++i)", f"    {statement}"]

    def _quantized(self, port: Port, real: str) -> str:
        scale, zero_point = self._macro(port, "scale"), self._macro(port, "zero_point")
        limits = f"{port.stored_dtype.name}_min, {port.stored_dtype.name}_max".upper()
        cast = syntax.type_name(port.stored_dtype)
        return f"({cast})quantize({real}, {scale}, {zero_point}, {limits})"

    def _dequantized(self, port: Port, stored: str) -> str:
        scale, zero_point = self._macro(port, "scale"), self._macro(port, "zero_point")
        return f"(float)((int64_t){stored} - {zero_point}) * {scale}"

    def _quantizer(self, port: Port) -> _Function:
        parameters = f"const float *real, {syntax.type_name(port.stored_dtype)} *stored"
        return _Function(
            f"Converts real values to those that input {port.index} stores, in the same order.",
            f"void {self._prefix}_quantize_{_name(port)}({parameters})",
            self._for_each(port, f"stored[i] = {self._quantized(port, 'real[i]')};"),
        )

    def _dequantizer(self, port: Port) -> _Function:
        parameters = f"const {syntax.type_name(port.stored_dtype)} *stored, float *real"
        return _Function(
            f"Converts the values that output {port.index} stores to real ones, in the same order.",
            f"void {self._prefix}_dequantize_{_name(port)}({parameters})",
            self._for_each(port, f"real[i] = {self._dequantized(port, 'stored[i]')};"),
        )

    def _state_functions(self) -> Iterator[_Function]:
        prefix, reset, load, save = self._prefix, [], [], []
        for state, output in state_ports(self.interface):
            member = f"state->{_name(state)}"
            zero = self._macro(state, "zero_point") if state.params else "0"
            reset += self._for_each(state, f"{member}[i] = {zero};")
            load.append(f"memcpy(inputs[{state.index}], {member}, sizeof {member});")
            if state.params == output.params:
                save.append(f"memcpy({member}, outputs[{output.index}], sizeof {member});")
            else:
                real = self._dequantized(output, _output_element(output))
                save += self._for_each(state, f"{member}[i] = {self._quantized(state, real)};")
        yield _Function(
            "Sets every state to a real zero. Call it before the first run of a sequence.",
            f"void {prefix}_reset_state({prefix}_state *state)",
            reset,
        )
        yield _Function(
            "Copies the states into their inputs. Call it before each run, with all the inputs.",
            f"void {prefix}_load_state(const {prefix}_state *state, void *const inputs[])",
            load,
        )
        yield _Function(
            "Copies the new states from their outputs. Call it before you write to any input.",
            f"void {prefix}_save_state({prefix}_state *state, void *const outputs[])",
            save,
        )

    def _test_functions(self) -> Iterator[_Function]:
        load = [
            f"memcpy(inputs[{port.index}], test_{_name(port)}, sizeof test_{_name(port)});"
            for port in self.interface.inputs
        ]
        yield _Function(
            "Fills all the inputs with the test vector.",
            f"void {self._prefix}_load_test_inputs(void *const inputs[])",
            load or ["(void)inputs;"],
        )
        count = ["size_t wrong = 0;"]
        for port in self.interface.outputs:
            differs = f"{_output_element(port)} != test_{_name(port)}[i]"
            if port.stored_dtype.kind == "b":  # An NPU may store true as any byte but zero.
                differs = f"!{_output_element(port)} != !test_{_name(port)}[i]"
            count += self._for_each(port, f"if ({differs}) ++wrong;")
        yield _Function(
            "Counts the outputs' elements that differ from what TOSA defines for the test vector.",
            f"size_t {self._prefix}_count_test_errors(void *const outputs[])",
            [*count, "return wrong;"],
        )


def _name(port: Port) -> str:
    return f"{port.role}{port.index}"


def _output_element(port: Port) -> str:
    return f"((const {syntax.type_name(port.stored_dtype)} *)outputs[{port.index}])[i]"


def _test_data(port: Port, data: Array) -> str:
    values = syntax.initializer(data.view(port.stored_dtype))
    return f"static const {syntax.type_name(port.stored_dtype)} test_{_name(port)}[] = {values};\n"
