"""Compiles a model for Vulkan, into the VGF file that an application loads."""

from tosa_tools.backends.result import Compiled
from tosa_tools.comparison.runners.programs import workspace
from tosa_tools.comparison.runners.vulkan.sdk import VGF_NAME, write_vgf
from tosa_tools.model import Model


def compile_for_vulkan(model: Model, stem: str) -> Compiled:
    with workspace() as folder:
        process = write_vgf(model, folder)
        files = {f"{stem}.vgf": (folder / VGF_NAME).read_bytes()}
    return Compiled("vulkan", files, log=process.output)
