"""Compiles a model to plain C, for any processor."""

from tosa_tools.devices.cpu.translation import translate
from tosa_tools.devices.ethos_u.verification.result import Verified
from tosa_tools.firmware.checking import NO_COMPILER, check_c
from tosa_tools.firmware.host import find_compiler
from tosa_tools.firmware.parts import Split
from tosa_tools.firmware.result import Compiled
from tosa_tools.firmware.self_test import make_test_vector
from tosa_tools.firmware.source import Sources, check_interface
from tosa_tools.ir.graph import Graph
from tosa_tools.options import CompileOptions
from tosa_tools.runtime.ports import Signature
from tosa_tools.support.errors import CompilationError
from tosa_tools.support.messages import Message, Option


def require_arena_within(arena_bytes: int, sram: int | None) -> None:
    if sram and arena_bytes > sram:
        needs = f"the model needs an arena of {arena_bytes:,} bytes, and "
        raise CompilationError(Message(needs, Option("sram"), f" allows {sram:,}"))


def compile_for_cpu(graph: Graph, stem: str, options: CompileOptions) -> Compiled:
    program, arena = translate(graph)
    require_arena_within(arena, options.sram)
    check_interface(interface := Signature.of(graph))
    vector, code = make_test_vector(interface, options.inputs), program.code()
    sources = Sources(stem, interface, vector, arena, code)
    can_run = options.verify and find_compiler() is not None
    return Compiled(
        "cpu",
        sources.files,
        sram_bytes=arena,
        arena_bytes=arena,
        flash_bytes=code.constant_bytes,
        cpu_nodes=Split(graph, {}).cpu_nodes,
        test_vector_bytes=vector.size,
        warnings=[*vector.warnings, *[NO_COMPILER] * (options.verify and not can_run)],
        preprocessing=list(vector.preprocessing),
        verified=Verified(check_c(sources, vector), {}, []) if can_run else None,
        sources=sources,
    )
