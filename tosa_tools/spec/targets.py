"""What each kind of device takes. The converter and the validator read this one table."""

from dataclasses import dataclass

from tosa_tools.errors import UsageError, nearest_hint
from tosa_tools.spec.profiles import ALL_FEATURES


@dataclass(frozen=True)
class Target:
    name: str
    features: frozenset[str]

    @property
    def has_control_flow(self) -> bool:
        return "EXT-CONTROLFLOW" in self.features


TARGETS = {
    target.name: target
    for target in (
        Target("generic", ALL_FEATURES),
        Target("vulkan", ALL_FEATURES - {"EXT-CONTROLFLOW", "EXT-VARIABLE", "EXT-DYNAMIC"}),
    )
}


def target_named(name: str) -> Target:
    if name not in TARGETS:
        raise UsageError(f"there is no target '{name}'; {nearest_hint(name, TARGETS)}")
    return TARGETS[name]
