"""Picks from the files in `kernels` the definitions that some C needs.

A name that ends in `_T` is generic. `convolve_int8` is `convolve_T` with `in_t` and the other types
filled in, unless the files define that very name.
"""

import re
from functools import cache
from importlib.resources import files

from tosa_tools.spec.types import DType

SUFFIXES = {DType.INT8: "int8", DType.INT16: "int16", DType.INT32: "int32", DType.FP32: "float"}
_ROLES = "in_t", "weight_t", "out_t", "sum_t"
_TYPES = {
    "int8": ("int8_t", "int8_t", "int32_t", "uint32_t"),
    "int16": ("int16_t", "int8_t", "int64_t", "uint64_t"),
    "int32": ("int32_t", "int8_t", "int32_t", "uint32_t"),
    "float": ("float",) * 4,
}
_DEFINITION = re.compile(
    r"^(?:/\*(?:[^\n]|\n )*\*/\n)?(?:static|typedef).*?^}[^\n]*\n", re.M | re.S
)
_NAME = re.compile(r"^static [\w ]*?(\w+)\(|^} (\w+);", re.M)
_WORD = re.compile(r"\b[a-z]\w+")
_COMMENT = re.compile(r"/\*.*?\*/", re.S)


@cache
def _definitions() -> dict[str, str]:
    sources = (path.read_text() for path in files(__package__).joinpath("kernels").iterdir())
    found = (match[0] for source in sources for match in _DEFINITION.finditer(source))
    return {"".join(_NAME.findall(text)[0]): text for text in found}


def _definition(name: str) -> str | None:
    stem, _, suffix = name.rpartition("_")
    if name in _definitions() or suffix not in _TYPES:
        return _definitions().get(name)
    if (generic := _definitions().get(f"{stem}_T")) is None:
        return None
    types = dict(zip(_ROLES, _TYPES[suffix], strict=True))
    return _WORD.sub(lambda word: types.get(word[0], re.sub("_T$", f"_{suffix}", word[0])), generic)


def needed_by(code: str) -> list[str]:
    """Return the definitions that the code uses, each after those that it uses itself."""
    seen, found = set[str](), list[str]()

    def add(text: str) -> None:
        for name in dict.fromkeys(_WORD.findall(_COMMENT.sub("", text))):
            if name not in seen and (definition := _definition(name)):
                seen.add(name)
                add(definition)
                found.append(definition)

    add(code)
    return found
