"""Lists the executors by name. Each is imported when it is used, so that a run starts quickly."""

import os
from collections.abc import Callable
from functools import partial
from typing import TypeGuard

from tosa_tools.devices.ethos_u.vela.settings import NPU_TARGETS
from tosa_tools.ir.graph import Graph
from tosa_tools.options import CompileOptions, ExecutorOptions, RunOptions
from tosa_tools.runtime.executors import BuiltinExecutor, Executor, ExecutorFactory
from tosa_tools.runtime.ports import Signature
from tosa_tools.support.errors import check_choice, wrong_option
from tosa_tools.support.files import TFLITE, PathLike, identify, is_pipe, read_file


def _builtin(options: ExecutorOptions, graph: Graph) -> Executor:
    return BuiltinExecutor(graph, **options.limits)


def _reference(options: ExecutorOptions, graph: Graph) -> Executor:
    from tosa_tools.reference.arm import ArmExecutor

    return ArmExecutor(graph)


def _vulkan(options: ExecutorOptions, graph: Graph) -> Executor:
    from tosa_tools.devices.vulkan.executor import VulkanExecutor

    return VulkanExecutor(graph, options.time_limit)


def _npu(options: ExecutorOptions, graph: Graph) -> Executor:
    """Simulate the very firmware that `compile` would write."""
    from tosa_tools.devices.ethos_u.executor import FirmwareExecutor
    from tosa_tools.firmware.ethos_u import compile_for_npu
    from tosa_tools.firmware.host import CExecutor

    compiled = compile_for_npu(graph, "model", CompileOptions(accelerator=options.executor))
    if compiled.sources and graph.record and graph.record.cpu:
        return CExecutor(compiled.sources, compiled.parts)
    return FirmwareExecutor(compiled.parts[0], graph, **options.limits)


def _cpu(options: ExecutorOptions, graph: Graph) -> Executor:
    from tosa_tools.devices.cpu.translation import translate
    from tosa_tools.firmware.host import CExecutor
    from tosa_tools.firmware.self_test import Vector
    from tosa_tools.firmware.source import Sources, check_interface

    (program, arena), interface = translate(graph), Signature.of(graph)
    check_interface(interface)
    return CExecutor(Sources("model", interface, Vector({}, {}), arena, program.code()))


EXECUTORS: dict[str, Callable[[ExecutorOptions, Graph], Executor]] = {
    "builtin": _builtin,
    "reference": _reference,
    "vulkan": _vulkan,
    "cpu": _cpu,
} | dict.fromkeys(NPU_TARGETS, _npu)


def executor_factory(options: ExecutorOptions) -> ExecutorFactory:
    return partial(EXECUTORS[check_choice("executor", options.executor, [*EXECUTORS])], options)


def is_firmware(model: object) -> TypeGuard[PathLike]:
    """Return whether it is the path of a TFLite file."""
    if not (isinstance(model, str | os.PathLike) and (os.path.isfile(model) or is_pipe(model))):
        return False
    return identify(read_file(model)) == TFLITE


def load_firmware(
    path: PathLike, options: ExecutorOptions, graph: Graph | None = None
) -> tuple[Graph, Executor]:
    """Simulate a file that Vela wrote. It takes the inputs of `graph`, or else its own."""
    from tosa_tools.devices.ethos_u.executor import FirmwareExecutor, interface_of
    from tosa_tools.devices.ethos_u.simulator.container import read_firmware

    firmware = read_firmware(read_file(path), os.fspath(path))
    if options.executor not in ("builtin", own := firmware.payload.configuration.accelerator):
        raise wrong_option("executor", f"{path} is firmware, which runs only on a simulated {own}")
    graph = graph or interface_of(firmware, isinstance(options, RunOptions) and options.real)
    return graph, FirmwareExecutor(firmware, graph, **options.limits)
