"""Implements `compile`, which takes a TOSA model to the files that a device needs."""

import re
from pathlib import Path
from typing import Any

from tosa_tools.api.model import Model, as_model
from tosa_tools.data.folders import files_of
from tosa_tools.devices.ethos_u.vela.settings import NPU_TARGETS
from tosa_tools.firmware.cpu import compile_for_cpu
from tosa_tools.firmware.ethos_u import compile_for_npu
from tosa_tools.firmware.result import Compiled
from tosa_tools.firmware.vulkan import compile_for_vulkan
from tosa_tools.options import CompileOptions
from tosa_tools.support.declaring import with_keywords_of
from tosa_tools.support.errors import check_choice
from tosa_tools.support.files import PathLike, remembering_pipes, replacing
from tosa_tools.support.overwriting import check_destination, refuse_overwriting


@with_keywords_of(CompileOptions)
@remembering_pipes()
def compile(model: Model | PathLike, **keywords: Any) -> Compiled:
    """Compile a TOSA model for an Ethos-U, such as 'ethos-u55-128', for 'cpu' or for 'vulkan'."""
    options = CompileOptions(**keywords)
    check_choice("accelerator", options.accelerator, [*NPU_TARGETS, "cpu", "vulkan"])
    if options.html is not None:
        refuse_overwriting(options.html, *files_of((model, options.inputs)))
        check_destination(options.html, ".html", options.force)
    loaded = as_model(model)
    loaded.require_valid()
    stem = _file_stem(options.name or ("model" if isinstance(model, Model) else Path(model).stem))
    if options.is_vulkan:
        return compile_for_vulkan(loaded.graph, stem)
    if options.accelerator == "cpu":
        return compile_for_cpu(loaded.graph, stem, options)
    compiled = compile_for_npu(loaded.graph, stem, options)
    if options.html is not None:
        from tosa_tools.report.compilation import render

        with replacing(options.html) as file:
            file.write(render(compiled, f"{stem}.tosa", options.inputs).encode())
    return compiled


def _file_stem(name: str) -> str:
    """Keep only the characters that any file system and an #include can take."""
    return re.sub(r"[^\w.-]", "_", name, flags=re.ASCII).lstrip(".-") or "model"
