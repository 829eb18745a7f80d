"""Defines the errors that say why a node cannot be converted."""

from tosa_tools.ir.graph import Value
from tosa_tools.support.errors import OUR_BUG, TosaToolsError


class Unsupported(TosaToolsError):
    """Signals that a lowering cannot convert a node. The walker adds its name, type and opset."""

    code = "unsupported"

    def __init__(self, reason: str, hint: str | None = None) -> None:
        super().__init__(reason)
        self.hint = hint


class Malformed(Unsupported):
    """The node breaks ONNX's own rules."""

    code = "malformed"


class InternalError(Unsupported):
    """A lowering failed on a node in which ONNX's own checks find nothing wrong."""

    code = "internal"

    def __init__(self, cause: Exception) -> None:
        super().__init__(f"lowering it failed with {cause!r}. {OUR_BUG}")


class NotConstant(Unsupported):
    """Signals that a value that TOSA needs as a constant is computed at run time."""

    code = "not-constant"

    def __init__(self, what: str, value: Value) -> None:
        super().__init__(f"{what} must be known at conversion, but is computed at run time")
        self.value = value


def require(condition: object, reason: str) -> None:
    """Raise Malformed with `reason` unless the condition holds."""
    if not condition:
        raise Malformed(reason)
