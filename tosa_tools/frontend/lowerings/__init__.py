"""Holds the lowerings, in one folder per family of ONNX operators and one per other domain."""

from importlib import import_module
from pkgutil import walk_packages


def register_all() -> None:
    for module in walk_packages(__path__, f"{__name__}."):
        import_module(module.name)
