"""Lists the executors by name. Each is imported when it is used, so that a run starts quickly."""

from collections.abc import Callable
from functools import partial

from tosa_tools.ir.graph import Graph
from tosa_tools.options import ExecutorOptions, RunOptions
from tosa_tools.runtime.executors import BuiltinExecutor, Executor, ExecutorFactory
from tosa_tools.support.errors import check_choice


def _builtin(options: ExecutorOptions, graph: Graph) -> Executor:
    return BuiltinExecutor(graph, **(options.limits if isinstance(options, RunOptions) else {}))


def _reference(options: ExecutorOptions, graph: Graph) -> Executor:
    from tosa_tools.reference.arm import ArmExecutor

    return ArmExecutor(graph)


def _vulkan(options: ExecutorOptions, graph: Graph) -> Executor:
    from tosa_tools.devices.vulkan.executor import VulkanExecutor

    return VulkanExecutor(graph, options.time_limit)


EXECUTORS: dict[str, Callable[[ExecutorOptions, Graph], Executor]] = {
    "builtin": _builtin,
    "reference": _reference,
    "vulkan": _vulkan,
}


def executor_factory(options: ExecutorOptions) -> ExecutorFactory:
    return partial(EXECUTORS[check_choice("executor", options.executor, [*EXECUTORS])], options)
