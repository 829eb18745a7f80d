"""Convert ONNX models to TOSA 1.0, then validate, run and compare them."""

# Arm's `tosa-tools` shares this import name and its commands run this file, so it extends the
# search path and imports nothing heavy until one of our names is used.
import os
from importlib import import_module
from pkgutil import extend_path
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from tosa_tools.api.compile import compile
    from tosa_tools.api.convert import convert
    from tosa_tools.api.diff import diff
    from tosa_tools.api.model import Model, load
    from tosa_tools.api.run import run
    from tosa_tools.api.validate import validate
    from tosa_tools.data.dataset import Dataset
    from tosa_tools.support.errors import (
        CompilationError,
        ConversionError,
        ExecutionError,
        InvalidModelError,
        NoReferenceError,
        TosaToolsError,
        UnpredictableError,
        UnreadableFileError,
        UsageError,
        VerificationError,
    )

# onnxruntime starts to upload telemetry as soon as it is imported, unless this is set.
os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")

__version__ = "0.2.0"
__path__ = extend_path(__path__, __name__)
__all__ = [
    "CompilationError",
    "ConversionError",
    "Dataset",
    "ExecutionError",
    "InvalidModelError",
    "Model",
    "NoReferenceError",
    "TosaToolsError",
    "UnpredictableError",
    "UnreadableFileError",
    "UsageError",
    "VerificationError",
    "compile",
    "convert",
    "diff",
    "load",
    "run",
    "validate",
]

_LAZY_MODULES = {
    **{name: "support.errors" for name in __all__ if name.endswith("Error")},
    "Dataset": "data.dataset",
    **dict.fromkeys(("Model", "load"), "api.model"),
    **{name: f"api.{name}" for name in ("compile", "convert", "diff", "run", "validate")},
}


def __getattr__(name: str) -> Any:
    if name not in _LAZY_MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_LAZY_MODULES[name]}"), name)


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
