"""Lists the targets."""

from tosa_tools.devices.ethos_u.npus import U55, U65, U85
from tosa_tools.devices.ethos_u.target import EthosU
from tosa_tools.devices.target import Target
from tosa_tools.devices.vulkan.target import VULKAN
from tosa_tools.spec.profiles import ALL_FEATURES, PRO_INT
from tosa_tools.support.errors import UsageError, nearest_hint

_INTEGER = frozenset({PRO_INT, "EXT-INT16"})
_VELA = _INTEGER | {"EXT-INT4", "EXT-DOUBLEROUND", "EXT-INEXACTROUND"}

TARGETS = {
    target.name: target
    for target in (
        Target("generic", ALL_FEATURES),
        VULKAN,
        Target("integer", _INTEGER),
        EthosU("ethos-u55", _VELA, U55),
        EthosU("ethos-u65", _VELA, U65),
        EthosU("ethos-u85", _VELA | {"EXT-CONTROLFLOW"}, U85),
    )
}


def target_named(name: str) -> Target:
    if name not in TARGETS:
        raise UsageError(f"there is no target '{name}'; {nearest_hint(name, TARGETS)}")
    return TARGETS[name]
