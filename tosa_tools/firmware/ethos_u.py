"""Compiles a model for an Ethos-U: Vela's command streams, the C around them, and what it costs."""

import re
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from tosa_tools.devices.cpu.program import Code
from tosa_tools.devices.cpu.translation import Offloaded, translate
from tosa_tools.devices.ethos_u.adapting import adapted
from tosa_tools.devices.ethos_u.simulator.container import Firmware, read_firmware
from tosa_tools.devices.ethos_u.simulator.layout import ARENA, FAST
from tosa_tools.devices.ethos_u.target import EthosU
from tosa_tools.devices.ethos_u.vela import reports
from tosa_tools.devices.ethos_u.vela.interface import check_interface as check_tflite_interface
from tosa_tools.devices.ethos_u.vela.running import VelaInput, VelaRun
from tosa_tools.devices.ethos_u.vela.settings import NPU_TARGETS, vela_options, vela_version
from tosa_tools.devices.ethos_u.vela.workers import preload
from tosa_tools.devices.ethos_u.verification.probes import draw_probes
from tosa_tools.devices.ethos_u.verification.result import Verified
from tosa_tools.devices.registry import TARGETS
from tosa_tools.firmware.checking import NO_COMPILER, check_c
from tosa_tools.firmware.cpu import compile_for_cpu, require_arena_within
from tosa_tools.firmware.host import find_compiler
from tosa_tools.firmware.parts import Split, split
from tosa_tools.firmware.result import Compiled
from tosa_tools.firmware.self_test import Vector, make_test_vector, traced_values
from tosa_tools.firmware.source import Npu, NpuCall, Platform, Sources, check_interface
from tosa_tools.ir.graph import MAIN, Block, Graph, Operator
from tosa_tools.options import CompileOptions
from tosa_tools.runtime.ports import Signature
from tosa_tools.spec.types import Array
from tosa_tools.support.errors import CompilationError

# Besides the tensors, TFLite Micro keeps its own tables in the arena, and plans its memory there.
# A 64-bit build of it needed at most 1,120 bytes for two ports, and 110 for each further one.
_INTERPRETER_BYTES, _INTERPRETER_BYTES_PER_PORT = 1536, 128
_CACHE_LINE = 32  # The driver drops the cache's lines for the NPU's memory, so none may be shared.


@dataclass(frozen=True)
class _Part:
    source: VelaInput
    run: VelaRun
    verified: Verified | None

    @cached_property
    def firmware(self) -> Firmware:
        return read_firmware(self.run.tflite, "Vela's file")

    @property
    def call(self) -> NpuCall:
        sizes = self.firmware.region_bytes
        constants = bytes(self.firmware.constants)
        return NpuCall(self.firmware.payload.data, constants, sizes[ARENA], sizes[FAST])

    def offloaded(self, number: int) -> Offloaded:
        firmware = self.firmware
        size = firmware.region_bytes[ARENA] + firmware.region_bytes[FAST]
        inputs = [x.address if x.region == ARENA else None for x in firmware.inputs]
        outputs: list[int | Array] = [
            np.frombuffer(x.data, np.uint8) if x.data else x.address for x in firmware.outputs
        ]
        return Offloaded(f"run_part{number}", size + -size % _CACHE_LINE, inputs, outputs)


def compile_for_npu(graph: Graph, stem: str, options: CompileOptions) -> Compiled:
    target = TARGETS[NPU_TARGETS[options.accelerator]]
    assert isinstance(target, EthosU)
    if is_mixed := bool(graph.record and graph.record.cpu):
        if not (parts := split(graph, target)).parts:
            compiled = compile_for_cpu(graph, stem, options)
            return replace(compiled, warnings=[*compiled.warnings, "nothing in it is for the NPU"])
    else:
        parts = _whole(graph := adapted(graph, target))
    version, interface = vela_version(), Signature.of(graph)
    preload()
    vela_options(options.accelerator, options.vela_flags, options.sram)
    (check_interface if is_mixed else check_tflite_interface)(interface)
    # Before Vela, so that bad data fails at once.
    vector = make_test_vector(interface, options.inputs)
    built, code, arena = _build_within(parts, graph, target, vector, options)
    # These import Vela, which may be missing.
    from tosa_tools.devices.ethos_u.vela.tflite import arena_tensor_bytes, fast_scratch_bytes

    runs, ports = [part.run for part in built], len(interface.inputs + interface.outputs)
    figures, tflite = runs[0].figures, None if is_mixed else runs[0].tflite
    if tflite:
        for_interpreter = _INTERPRETER_BYTES + ports * _INTERPRETER_BYTES_PER_PORT
        arena = max(arena, arena_tensor_bytes(tflite) + for_interpreter)
    fast = max(fast_scratch_bytes(run.tflite) for run in runs)
    mode = figures.system, figures.memory_mode
    platform = Platform(options.accelerator, version, *mode, fast, figures.has_model_in_sram)
    without_npu, static_bytes = _without_npu(graph, arena)
    npu = Npu(platform, [part.call for part in built], code, tflite, static_bytes)
    sources = Sources(stem, interface, vector, arena, without_npu, npu)
    warnings = [*vector.warnings, *(x for part in built for x in _warnings(part))]
    if is_mixed and options.verify and find_compiler():
        check_c(sources, vector, [part.firmware for part in built])
    elif is_mixed and options.verify:
        warnings.append(NO_COMPILER)
    largest = max(built, key=lambda part: part.run.sram_bytes)
    stored = sum(len(x.payload) + len(x.constants) for x in npu.calls) + code.constant_bytes
    return Compiled(
        options.accelerator,
        sources.files,
        cycles=sum(run.figures.cycles for run in runs),
        seconds=sum(run.figures.seconds for run in runs),
        sram_bytes=largest.run.sram_bytes if tflite or fast else arena,
        system=figures.system,
        memory_mode=figures.memory_mode,
        arena_bytes=arena,
        flash_bytes=len(tflite) if tflite else stored,
        fast_memory_bytes=fast,
        test_vector_bytes=vector.size,
        vela_version=version,
        nodes=_cycles_by_node(built),
        peak_tensors=reports.tensors_at_peak(largest.run, largest.source),
        npu_parts=len(built),
        cpu_nodes=parts.cpu_nodes,
        warnings=[*dict.fromkeys(warnings)],
        preprocessing=list(vector.preprocessing),
        verified=_joined([part.verified for part in built if part.verified]),
        log="".join(run.process.output for run in runs),
        sources=sources,
        parts=[part.firmware for part in built],
    )


def _whole(graph: Graph) -> Split:
    ports = graph.main.inputs, [replace(value) for value in graph.main.outputs]
    call = Operator("CUSTOM", *ports)
    return Split(Graph([Block(MAIN, *ports, [call])]), {call: graph})


def _build_within(
    parts: Split, graph: Graph, target: EthosU, vector: Vector, options: CompileOptions
) -> tuple[list[_Part], Code, int]:
    """Compile the parts. What the CPU keeps while the NPU runs comes out of Vela's budget."""
    is_mixed, budget = parts.host.record is not None, options.sram
    names = {value.name for part in parts.parts.values() for value in part.main.inputs}
    given = traced_values(graph, vector.inputs, names) if is_mixed else vector.inputs
    for is_last in (False, True):
        built = [_build(part, target, given, options, budget) for part in parts.parts.values()]
        calls = {call: built[number].offloaded(number) for number, call in enumerate(parts.parts)}
        program, arena = translate(parts.host, calls)
        # With a fast memory, the arena is no SRAM.
        is_counted = is_mixed and not any(part.call.fast_bytes for part in built)
        if not (is_counted and budget and options.sram and arena > options.sram):
            break
        budget -= arena - max(call.size for call in calls.values()) + _CACHE_LINE
        require_arena_within(arena, options.sram if is_last or budget <= 0 else None)
    return built, program.code(), arena


def _build(
    graph: Graph,
    target: EthosU,
    given: Mapping[str, Array],
    options: CompileOptions,
    budget: int | None,
) -> _Part:
    from tosa_tools.devices.ethos_u.verification.repairs import build_right
    from tosa_tools.devices.ethos_u.verification.trials import Trial

    trial = Trial(
        graph, target, tuple(vela_options(options.accelerator, options.vela_flags)), budget
    )
    if not options.verify:
        return _Part(**vars(trial.build()), verified=None)
    inputs = {x.name: given[x.name].view(x.dtype.numpy) for x in graph.main.inputs}
    probes, narrowed = draw_probes(graph, inputs)
    build, repairs = build_right(replace(trial, probes=probes))
    return _Part(build.source, build.run, Verified(len(probes), narrowed, repairs))


def _without_npu(graph: Graph, arena: int) -> tuple[Code | None, int]:
    with suppress(CompilationError):
        program, needed = translate(graph, enough=arena)
        return program.code(), needed * (needed > arena)
    return None, 0


def _cycles_by_node(parts: Sequence[_Part]) -> list[reports.NodeCost]:
    cycles = Counter[tuple[str, str]]()
    for node in (x for part in parts for x in reports.cycles_by_node(part.run, part.source)):
        cycles[node.node, node.op_type] += node.cycles
    return [reports.NodeCost(*node, count) for node, count in cycles.most_common()]


def _joined(parts: Sequence[Verified]) -> Verified | None:
    narrowed = {name: ends for part in parts for name, ends in part.narrowed.items()}
    repairs = [repair for part in parts for repair in part.repairs]
    return Verified(min(part.runs for part in parts), narrowed, repairs) if parts else None


def _warnings(part: _Part) -> Iterator[str]:
    if (graph := part.source.graph).record is None:
        yield "the file has no conversion record, so its scales and ONNX nodes are unknown"
    if len(graph.blocks) > 1:
        yield "Vela's cycles leave out the bodies of loops and branches"
    for text in re.findall(r"^Warning:? (.*)", part.run.process.output, re.M):
        if "--arena-cache-size" not in text:  # That one is about our own search for a schedule.
            yield f"Vela: {text}"
