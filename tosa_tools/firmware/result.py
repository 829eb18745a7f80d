"""Defines what a compilation gives: its files, and what the model costs on an NPU."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any

from tosa_tools.devices.ethos_u.vela.reports import LiveTensor, NodeCost
from tosa_tools.devices.ethos_u.verification.result import Verified
from tosa_tools.ir.provenance import Origin
from tosa_tools.support.files import PathLike, write_files
from tosa_tools.support.overwriting import check_destination, other_work

if TYPE_CHECKING:
    from tosa_tools.devices.ethos_u.simulator.container import Firmware
    from tosa_tools.firmware.source import Sources

_INNER = "log", "sources", "parts"


@dataclass(frozen=True, repr=False)
class Compiled:
    """Holds a compiled model. The figures are Vela's estimates, so only an NPU has them all."""

    accelerator: str
    files: dict[str, bytes]  # The content of each file, by its name.
    cycles: int | None = None
    seconds: float | None = None
    sram_bytes: int | None = None
    arena_bytes: int | None = None
    flash_bytes: int | None = None  # Of the model alone.
    system: str | None = None  # Vela's system configuration.
    memory_mode: str | None = None
    nodes: list[NodeCost] = field(default_factory=list)  # The costliest comes first.
    peak_tensors: list[LiveTensor] = field(default_factory=list)  # The largest comes first.
    warnings: list[str] = field(default_factory=list)
    preprocessing: list[str] = field(default_factory=list)  # Of the test vector's data.
    fast_memory_bytes: int | None = None  # What the driver must be given as the NPU's cache.
    test_vector_bytes: int | None = None  # The flash that firmware adds, if it runs the test.
    vela_version: str | None = None
    verified: Verified | None = None  # None if the firmware was not executed.
    npu_parts: int = 0  # How often a run calls the NPU.
    cpu_nodes: list[Origin] = field(default_factory=list)
    log: str = ""  # What the compiler printed.
    sources: "Sources | None" = None  # These two serve to run it on this computer.
    parts: Sequence["Firmware"] = ()

    def __repr__(self) -> str:
        return f"Compiled({self.accelerator}: {', '.join(self.files)})"

    def save(self, folder: PathLike, *, force: bool = False) -> list[Path]:
        """Write all the files into a folder, or none of them, and return their paths."""
        write_files(contents := self.files_in(folder, force))
        return list(contents)

    def files_in(self, folder: PathLike, force: bool) -> dict[Path, bytes]:
        """Check each file's destination. A project's own CMakeLists.txt is left as it is."""
        contents = {Path(folder, name): data for name, data in self.files.items()}
        for path in [*contents]:
            if path.suffix != ".txt":
                check_destination(path, path.suffix, force)
            elif other_work(path, "a build file"):
                del contents[path]
        return contents

    def to_json(self) -> dict[str, Any]:
        fields = {name: value for name, value in vars(self).items() if name not in _INNER}
        return fields | {
            "files": list(self.files),
            "nodes": [vars(node) for node in self.nodes],
            "cpu_nodes": [vars(node) for node in self.cpu_nodes],
            "peak_tensors": [vars(tensor) for tensor in self.peak_tensors],
            "verified": self.verified and asdict(self.verified),
        }
