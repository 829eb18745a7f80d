"""Reads the names of profiles, extensions and levels as people write them."""

import re
from collections.abc import Iterable

from tosa_tools.spec.profiles import ALL_FEATURES, EXTENSIONS, LEVELS, PROFILES, Level
from tosa_tools.support.errors import UsageError, nearest_hint
from tosa_tools.validator.targets import Device

Names = str | Iterable[str]


def features_of(
    target: Device | None, profiles: Names | None, extensions: Names | None
) -> frozenset[str]:
    """Return the allowed profiles and extensions.

    A list that is given replaces the target's own. Profiles that are named without a target bring
    no extensions.
    """
    base = target.features if target else ALL_FEATURES
    chosen_profiles, chosen_extensions = base & set(PROFILES), base & set(EXTENSIONS)
    if profiles is not None:
        chosen_profiles = _named("profile", profiles, PROFILES)
        if target is None:
            chosen_extensions = frozenset()
    if extensions is not None:
        chosen_extensions = _named("extension", extensions, EXTENSIONS)
    return chosen_profiles | chosen_extensions


def level_named(name: str) -> Level:
    if name.lower() not in LEVELS:
        raise UsageError(f"there is no level '{name}'; {nearest_hint(name, LEVELS)}")
    return LEVELS[name.lower()]


def _key(name: str) -> str:
    """Normalise a name, so that PRO-INT, pro_int and int are the same."""
    return re.sub(r"^(pro|ext)|[^a-z0-9]", "", name.strip().lower())


def _named(kind: str, given: Names, known: Iterable[str]) -> frozenset[str]:
    by_key = {_key(name): name for name in known}
    names = ",".join([given] if isinstance(given, str) else given).split(",")
    wanted = [name for name in names if _key(name) not in ("", "none")]
    for name in wanted:
        if _key(name) not in by_key:
            raise UsageError(f"there is no {kind} '{name}'; {nearest_hint(_key(name), by_key)}")
    return frozenset(by_key[_key(name)] for name in wanted)
