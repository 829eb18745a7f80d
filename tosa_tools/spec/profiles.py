"""Defines TOSA's profiles, extensions and levels."""

from collections.abc import Iterable
from dataclasses import dataclass

PRO_INT, PRO_FP = PROFILES = ("PRO-INT", "PRO-FP")

# Each extension, with the profiles that it can extend.
EXTENSIONS = {
    "EXT-INT16": (PRO_INT,),
    "EXT-INT4": (PRO_INT,),
    "EXT-BF16": (PRO_FP,),
    "EXT-FP8E4M3": (PRO_FP,),
    "EXT-FP8E5M2": (PRO_FP,),
    "EXT-FFT": (PRO_FP,),
    "EXT-VARIABLE": PROFILES,
    "EXT-CONTROLFLOW": PROFILES,
    "EXT-DYNAMIC": PROFILES,
    "EXT-DOUBLEROUND": (PRO_INT,),
    "EXT-INEXACTROUND": (PRO_INT,),
}
ALL_FEATURES = frozenset({*PROFILES, *EXTENSIONS})

# Any one of the sets is enough, and every feature of that set is needed.
Need = tuple[frozenset[str], ...]


def need(text: str) -> Need:
    """Parse a requirement such as 'A|B' or 'A&B'.

    An extension also needs a profile that it extends.
    """
    choices = []
    for choice in text.split("|"):
        features = frozenset(choice.split("&"))
        for profile in PROFILES:
            if all(profile in EXTENSIONS.get(feature, (feature,)) for feature in features):
                choices.append(features | {profile})
    return tuple(choices)


def is_met(wanted: Need, features: frozenset[str]) -> bool:
    return any(choice <= features for choice in wanted)


def smallest_cover(needs: Iterable[Need], preferred: frozenset[str]) -> frozenset[str]:
    """Greedily pick few features that meet every need, breaking ties towards `preferred`."""
    features = frozenset[str]()
    for wanted in sorted(needs, key=len):
        features |= min(
            wanted, key=lambda choice: (len(choice - features), len(choice - preferred))
        )
    return features


@dataclass(frozen=True)
class Level:
    name: str
    rank: int
    kernel: int
    stride: int
    scale: int
    log2_size: int
    nesting: int
    tensor_list: int

    @property
    def tensor_bytes(self) -> int:
        return (1 << self.log2_size) - 1


LEVEL_8K = Level("8k", 6, 8192, 8192, 256, 31, 6, 64)
LEVEL_NONE = Level("none", 32, 2**31 - 1, 2**31 - 1, 2048, 63, 256, 256)
LEVELS = {level.name: level for level in (LEVEL_8K, LEVEL_NONE)}
