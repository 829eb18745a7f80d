"""Implements `compile`, which takes a TOSA model to the files that a device needs."""

import re
from collections.abc import Sequence
from pathlib import Path

from tosa_tools.backends.adapting import adapted
from tosa_tools.backends.ethos_u import compile_for_npu
from tosa_tools.backends.page import render
from tosa_tools.backends.result import Compiled
from tosa_tools.backends.vela.settings import NPU_TARGETS
from tosa_tools.backends.vulkan import compile_for_vulkan
from tosa_tools.data.folders import files_of
from tosa_tools.data.reader import Sources
from tosa_tools.errors import check_choice, wrong_option
from tosa_tools.files import PathLike, remembering_pipes, replacing
from tosa_tools.model import Model, as_model
from tosa_tools.overwriting import check_destination, refuse_overwriting


@remembering_pipes()
def compile(
    model: Model | PathLike,
    *,
    accelerator: str,
    name: str | None = None,
    sram: int | None = None,
    inputs: Sources | None = None,
    vela_flags: Sequence[str] = (),
    html: PathLike | None = None,
    force: bool = False,
) -> Compiled:
    """Compile a TOSA model for an Ethos-U, such as 'ethos-u55-128', or for 'vulkan'.

    `name` is the stem of the files and the prefix in C; by default it is that of the model's path.
    `sram` is a budget in bytes. The first sample of `inputs` becomes the test vector.
    `html` is a file to draw the costs in. With `force`, it may replace a file of any kind.
    """
    check_choice("accelerator", accelerator, [*NPU_TARGETS, "vulkan"])
    for_npus = {"sram": sram, "inputs": inputs, "vela_flags": vela_flags or None, "html": html}
    for keyword, value in for_npus.items():
        if accelerator == "vulkan" and value is not None:
            raise wrong_option(keyword, "this is for an Ethos-U, not for Vulkan")
    if sram is not None and not (isinstance(sram, int) and sram > 0):
        raise wrong_option("sram", f"it must be a whole number of bytes, 1 or more, not {sram!r}")
    if isinstance(vela_flags, str):
        raise wrong_option("vela_flags", "it must be a list of words, not one string")
    if html is not None:
        refuse_overwriting(html, *files_of((model, inputs)))
        check_destination(html, ".html", force)
    loaded = adapted(as_model(model), NPU_TARGETS.get(accelerator, accelerator))
    stem = _file_stem(name or ("model" if isinstance(model, Model) else Path(model).stem))
    if accelerator == "vulkan":
        return compile_for_vulkan(loaded, stem)
    compiled = compile_for_npu(loaded, accelerator, stem, sram, inputs, vela_flags)
    if html is not None:
        with replacing(html) as file:
            file.write(render(compiled, f"{stem}.tosa", inputs).encode())
    return compiled


def _file_stem(name: str) -> str:
    """Keep only the characters that any file system and an #include can take."""
    return re.sub(r"[^\w.-]", "_", name, flags=re.ASCII).lstrip(".-") or "model"
