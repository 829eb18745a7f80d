"""Lists the NPUs that Vela compiles for, and builds its command line."""

import re
from collections.abc import Sequence
from importlib.metadata import version

from tosa_tools.devices.ethos_u.simulator.payload import MAC_COUNTS
from tosa_tools.support.errors import UsageError, wrong_option
from tosa_tools.support.programs import installed_file, missing_extra

_PACKAGE = "ethos-u-vela"
_OLDEST = (5, 2)  # Earlier releases have other faults than those that we avoid.
# Maps each of Vela's accelerator configurations to our target.
NPU_TARGETS = {f"{npu}-{macs}": npu for npu, counts in MAC_COUNTS.items() for macs in counts}
# Sections of the vela.ini that comes with Vela.
_SYSTEMS = {
    "ethos-u55": "Ethos_U55_High_End_Embedded",
    "ethos-u65": "Ethos_U65_High_End",
    "ethos-u85": "Ethos_U85_SYS_DRAM_Mid",
}
_RESERVED = ("--accelerator-config", "--output-dir", "--output-format")


def vela_version() -> str:
    """Return the version of the installed Vela, or raise the error that says which is needed."""
    if not installed_file(_PACKAGE, "ethosu/vela"):
        raise missing_extra("compiling for an Ethos-U", "Vela", "ethos-u")
    found = ".".join(re.findall(r"\d+", version(_PACKAGE))[:3])
    if tuple(map(int, found.split("."))) < _OLDEST:
        oldest = ".".join(map(str, _OLDEST))
        raise UsageError(
            f"Vela {found} compiles some models wrongly in ways that are not checked, so "
            f'{oldest} or later is needed; run: pip install --upgrade "{_PACKAGE}>={oldest}"'
        )
    return found


def vela_options(accelerator: str, flags: Sequence[str], sram: int | None = None) -> list[str]:
    """Return our defaults and then the user's flags, since Vela takes the last of each."""
    for reserved in _RESERVED:
        if is_given(reserved, flags):
            raise wrong_option("vela_flags", f"{reserved} is set already, and cannot be changed")
    if sram is not None and is_given("--arena-cache-size", flags):
        raise wrong_option("sram", "it sets Vela's --arena-cache-size, so give only one of them")
    defaults = [
        "--config=Arm/vela.ini",
        f"--system-config={_SYSTEMS[NPU_TARGETS[accelerator]]}",
        "--memory-mode=Shared_Sram",
    ]
    if is_given("--config", flags):  # Another file has other sections.
        defaults = []
    return [f"--accelerator-config={accelerator}", *defaults, *flags]


def is_given(flag: str, flags: Sequence[str]) -> bool:
    """Return whether a flag is among them. Vela's parser takes abbreviations too."""
    names = (word.partition("=")[0] for word in flags)
    return any(len(name) > 2 and flag.startswith(name) for name in names)
