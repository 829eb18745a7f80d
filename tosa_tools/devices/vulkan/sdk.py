"""Finds and calls the programs of Arm's ML SDK for Vulkan."""

import os
import re
from pathlib import Path

from tosa_tools.ir.graph import Graph
from tosa_tools.serial.mlir import listed_name, mlir_lines
from tosa_tools.support.errors import CompilationError
from tosa_tools.support.programs import (
    Finished,
    installed_file,
    missing_extra,
    run_program,
)

# Each is a distribution, and a path in it.
MODEL_CONVERTER = "ai-ml-sdk-model-converter", "model_converter/binaries/bin/model-converter"
VGF_DUMP = "ai-ml-sdk-vgf-library", "vgf_lib/binaries/bin/vgf_dump"
SCENARIO_RUNNER = "ai-ml-sdk-scenario-runner", "scenario_runner/binaries/bin/scenario-runner"
EMULATION_LAYER = "ai-ml-emulation-layer-for-vulkan", "emulation_layer/deploy"
VGF_NAME = "model.vgf"

_LAYERS = ("Graph", "Tensor")  # The first is built on the second.
_TIMESTAMP = re.compile(r"^[\d-]+ [\d:,]+ ")
_LONGEST_CAUSE = 400


def locate(package: str, path: str) -> Path:
    if (found := installed_file(package, path)) is None:
        raise missing_extra("Vulkan", package, "vulkan")
    return found


def cause_of(process: Finished) -> str:
    """Say how a program failed, with its own first complaints."""
    lines = [_TIMESTAMP.sub("", line) for line in process.output.splitlines()]
    complaints = [line for line in lines if re.search(r"error|what\(\)|assert", line, re.I)]
    said = " ".join(" ".join(complaints[:3] or lines[-1:]).split())[:_LONGEST_CAUSE]
    return f"{process.ending}: {said}" if said else process.ending


def write_vgf(graph: Graph, folder: Path, time_limit: float | None = None) -> Finished:
    """Have model-converter write the model into the folder, as VGF_NAME.

    It gets MLIR text, because from a flatbuffer it would number the ports and drop their names.
    """
    with open(folder / "model.mlir", "w", encoding="utf-8") as file:
        file.writelines(f"{line}\n" for line in mlir_lines(graph))
    words = [str(locate(*MODEL_CONVERTER)), "-i", "model.mlir", "-o", VGF_NAME]
    process = run_program(words, folder=folder, time_limit=time_limit)
    if process.status is None:
        return process
    if process.status or not (folder / VGF_NAME).exists():
        raise CompilationError(f"Arm's model-converter {cause_of(process)}")
    _restore_commas(folder / VGF_NAME, {name for name, _ in graph.named_ports()})
    return process


def _restore_commas(vgf: Path, names: set[str]) -> None:
    def stored(name: str) -> bytes:
        encoded = name.encode(errors="backslashreplace")
        return len(encoded).to_bytes(4, "little") + encoded + b"\0"

    for name in names:
        if listed_name(name) not in names:
            vgf.write_bytes(vgf.read_bytes().replace(stored(listed_name(name)), stored(name)))


def emulation_environment() -> dict[str, str]:
    """Add the emulation layers to the user's environment, which chooses the driver."""
    root = locate(*EMULATION_LAYER)
    # Older loaders stack layers in the order that they find them, so each manifest is named.
    manifests = root / "share/vulkan/explicit_layer.d"
    added = {
        "VK_LAYER_PATH": [str(manifests / f"VkLayer_{layer}.json") for layer in _LAYERS],
        "VK_INSTANCE_LAYERS": [f"VK_LAYER_ML_{layer}_Emulation" for layer in _LAYERS],
        "LD_LIBRARY_PATH": [str(root / "lib")],
    }
    return dict(os.environ) | {
        name: os.pathsep.join(filter(None, [*entries, os.environ.get(name)]))
        for name, entries in added.items()
    }
