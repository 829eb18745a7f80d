"""Holds the lowerings, in one folder per family of ONNX operators and one per other domain."""

from functools import cache, lru_cache
from importlib import import_module
from pkgutil import iter_modules

from tosa_tools.frontend import registry

_COMMON = ("shape", "math", "nn", "quantized")  # Most models need no other family.


@cache
def _modules() -> list[str]:
    """List the modules in the order in which they are searched."""
    families = dict.fromkeys([*_COMMON, *(each.name for each in iter_modules(__path__))])
    return [
        module.name
        for family in families
        for module in iter_modules([f"{__path__[0]}/{family}"], f"{__name__}.{family}.")
    ]


def register_all() -> None:
    for name in _modules():
        import_module(name)


@lru_cache(maxsize=1024)
def find(domain: str, op_type: str, opset: int) -> registry.Lowering | None:
    """Import modules until one has the lowering. Only `legacy` may add to another's operator."""
    for name in _modules():
        import_module(name)
        if found := registry.find_lowering(domain, op_type, opset):
            return found
    return None
