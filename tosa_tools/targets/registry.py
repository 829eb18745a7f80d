"""Lists the targets and what each supports. The converter and the validator share this table."""

from dataclasses import dataclass

from tosa_tools.errors import UsageError, nearest_hint
from tosa_tools.spec.profiles import ALL_FEATURES, PRO_FP, PRO_INT
from tosa_tools.spec.types import DType
from tosa_tools.targets.npus import BIAS_BITS, U55, U65, U85, Npu


@dataclass(frozen=True)
class Target:
    name: str
    features: frozenset[str]
    npu: Npu | None = None  # Its compiler's limits, beyond those of the TOSA profiles.
    # Any integer file may yet go to an Ethos-U, which holds this many bits of a bias.
    bias_bits: int = BIAS_BITS
    is_vulkan: bool = False  # The faults in `targets/vulkan.py` apply.

    @property
    def is_integer(self) -> bool:
        """Return whether the target takes no float tensor at all."""
        return PRO_FP not in self.features

    @property
    def has_control_flow(self) -> bool:
        return "EXT-CONTROLFLOW" in self.features

    @property
    def avoids_control_flow(self) -> bool:
        """Return whether loops are unrolled by default. Vela calls its loops experimental."""
        return self.is_integer

    def takes(self, kind: str, dtype: DType) -> bool:
        """Return whether the target has this operator at all, for data of this type."""
        if dtype.is_float and self.is_integer:
            return False
        return self.npu is None or self.npu.takes(kind, dtype)


_INTEGER = frozenset({PRO_INT, "EXT-INT16"})
_VELA = _INTEGER | {"EXT-INT4", "EXT-DOUBLEROUND", "EXT-INEXACTROUND"}

TARGETS = {
    target.name: target
    for target in (
        Target("generic", ALL_FEATURES),
        Target(
            "vulkan",
            ALL_FEATURES - {"EXT-CONTROLFLOW", "EXT-VARIABLE", "EXT-DYNAMIC"},
            is_vulkan=True,
        ),
        Target("integer", _INTEGER),
        Target("ethos-u55", _VELA, U55),
        Target("ethos-u65", _VELA, U65),
        Target("ethos-u85", _VELA | {"EXT-CONTROLFLOW"}, U85),
    )
}


def target_named(name: str) -> Target:
    if name not in TARGETS:
        raise UsageError(f"there is no target '{name}'; {nearest_hint(name, TARGETS)}")
    return TARGETS[name]
