"""Compiles a model for an Ethos-U: Vela's TFLite file, the C around it, and what it costs."""

import re
from collections.abc import Iterator
from dataclasses import replace

from tosa_tools.devices.ethos_u.adapting import adapted
from tosa_tools.devices.ethos_u.target import EthosU
from tosa_tools.devices.ethos_u.vela import reports
from tosa_tools.devices.ethos_u.vela.interface import check_interface
from tosa_tools.devices.ethos_u.vela.running import VelaRun
from tosa_tools.devices.ethos_u.vela.settings import (
    NPU_TARGETS,
    vela_options,
    vela_version,
)
from tosa_tools.devices.ethos_u.vela.workers import preload
from tosa_tools.devices.ethos_u.verification.probes import draw_probes
from tosa_tools.devices.ethos_u.verification.result import Verified
from tosa_tools.devices.registry import TARGETS
from tosa_tools.firmware.result import Compiled
from tosa_tools.firmware.self_test import make_test_vector
from tosa_tools.firmware.source import Platform, c_files
from tosa_tools.ir.graph import Graph
from tosa_tools.options import CompileOptions
from tosa_tools.runtime.ports import Signature

# Besides the tensors, TFLite Micro keeps its own tables in the arena, and plans its memory there.
# A 64-bit build of it needed at most 1,120 bytes for two ports, and 110 for each further one.
_INTERPRETER_BYTES, _INTERPRETER_BYTES_PER_PORT = 1536, 128


def compile_for_npu(graph: Graph, stem: str, options: CompileOptions) -> Compiled:
    accelerator, sram, flags = options.accelerator, options.sram, options.vela_flags
    target = TARGETS[NPU_TARGETS[accelerator]]
    assert isinstance(target, EthosU)
    graph = adapted(graph, target)
    version = vela_version()
    preload()
    # These import Vela, which may be missing.
    from tosa_tools.devices.ethos_u.vela.tflite import arena_tensor_bytes, fast_scratch_bytes
    from tosa_tools.devices.ethos_u.verification.repairs import build_right
    from tosa_tools.devices.ethos_u.verification.trials import Trial

    trial = Trial(graph, target, tuple(vela_options(accelerator, flags, sram)), sram)
    check_interface(interface := Signature.of(graph))
    # Before Vela, so that bad data fails at once.
    vector = make_test_vector(interface, options.inputs)
    if options.verify:
        probes, narrowed = draw_probes(graph, vector.inputs)
        build, repairs = build_right(replace(trial, probes=probes))
        verified = Verified(len(probes), narrowed, repairs)
    else:
        build, verified = trial.build(), None
    source, run = build.source, build.run
    tflite, figures = run.tflite, run.figures
    ports = len(interface.inputs + interface.outputs)
    arena = arena_tensor_bytes(tflite) + _INTERPRETER_BYTES + ports * _INTERPRETER_BYTES_PER_PORT
    platform = Platform(
        accelerator,
        version,
        figures.system,
        figures.memory_mode,
        fast_scratch_bytes(tflite),
        figures.has_model_in_sram,
    )
    files = {f"{stem}.tflite": tflite, **c_files(stem, platform, tflite, arena, interface, vector)}
    return Compiled(
        accelerator,
        files,
        cycles=figures.cycles,
        seconds=figures.seconds,
        sram_bytes=run.sram_bytes,
        system=figures.system,
        memory_mode=figures.memory_mode,
        arena_bytes=arena,
        flash_bytes=len(tflite),
        fast_memory_bytes=platform.fast_memory_bytes,
        test_vector_bytes=vector.size,
        vela_version=version,
        nodes=reports.cycles_by_node(run, source),
        peak_tensors=reports.tensors_at_peak(run, source),
        warnings=[*vector.warnings, *dict.fromkeys(_warnings(graph, run))],
        preprocessing=list(vector.preprocessing),
        verified=verified,
        log=run.process.output,
    )


def _warnings(graph: Graph, run: VelaRun) -> Iterator[str]:
    if graph.record is None:
        yield "the file has no conversion record, so its scales and ONNX nodes are unknown"
    if len(graph.blocks) > 1:
        yield "Vela's cycles leave out the bodies of loops and branches"
    for text in re.findall(r"^Warning:? (.*)", run.process.output, re.M):
        if "--arena-cache-size" not in text:  # That one is about our own search for a schedule.
            yield f"Vela: {text}"
