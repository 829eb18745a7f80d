"""Defines the target for a GPU through Vulkan."""

from collections.abc import Iterator, Mapping, Sequence
from functools import partial

from tosa_tools.devices.target import Target
from tosa_tools.devices.vulkan.faults import faulty_strides, repeated_outputs
from tosa_tools.ir.graph import Block, Graph, Operator, Value
from tosa_tools.spec.profiles import ALL_FEATURES
from tosa_tools.validator.collector import Place


class Vulkan(Target):
    """Imports its rewrites late, since validating a file needs none."""

    @property
    def legalizes_floats(self) -> bool:
        return True

    def legalize(self, graph: Graph) -> None:
        from tosa_tools.devices.vulkan.remedies import avoid_faulty_strides
        from tosa_tools.passes.rewriting import rewrite, run_passes

        run_passes(graph, partial(rewrite, rule=avoid_faulty_strides))

    def avoid_hazards(self, graph: Graph) -> None:
        from tosa_tools.devices.vulkan.remedies import copy_repeated_outputs

        copy_repeated_outputs(graph)

    def operator_faults(
        self, block: Block, operator: Operator, users: Mapping[Value, Sequence[Operator]]
    ) -> Iterator[str]:
        for stride in faulty_strides(operator)[:1]:
            yield f"is wrong on NVIDIA's driver with stride {stride}; allowed: powers of two"

    def hazards(self, graph: Graph) -> Iterator[tuple[Place, str, str | None]]:
        outputs = [(value.name, value) for value in graph.main.outputs]
        for index in repeated_outputs(outputs):
            message = "repeats another output, and Arm's emulation layer writes only one of them"
            yield Place(graph.main), message, outputs[index][0]


VULKAN = Vulkan("vulkan", ALL_FEATURES - {"EXT-CONTROLFLOW", "EXT-VARIABLE", "EXT-DYNAMIC"})
