"""Compiles a model for Vulkan, into the VGF file that an application loads."""

from tosa_tools.devices.vulkan.sdk import VGF_NAME, write_vgf
from tosa_tools.devices.vulkan.target import VULKAN
from tosa_tools.firmware.result import Compiled
from tosa_tools.ir.graph import Graph
from tosa_tools.support.programs import workspace


def compile_for_vulkan(graph: Graph, stem: str) -> Compiled:
    VULKAN.require_suited(graph)
    with workspace() as folder:
        process = write_vgf(graph, folder)
        files = {f"{stem}.vgf": (folder / VGF_NAME).read_bytes()}
    return Compiled("vulkan", files, log=process.output)
