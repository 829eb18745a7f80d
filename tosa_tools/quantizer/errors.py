"""Reports that a part of a graph cannot be computed in integers."""

from typing import Self

from tosa_tools.ir.graph import Value
from tosa_tools.ir.quant_params import Range
from tosa_tools.support.errors import TosaToolsError
from tosa_tools.support.messages import Message, Option, Placeholder

MEASURE_IT = Message(
    "measure it with ",
    Option("quantize", "auto"),
    " and ",
    Option("calibration", Placeholder("DATA")),
)


class NoIntegerForm(TosaToolsError):
    """Says why a float value has no integer form. `value` is that value, once it is known."""

    def __init__(self, reason: str, hint: str | None = None) -> None:
        super().__init__(reason)
        self.hint = hint
        self.value: Value | None = None

    def at(self, value: Value) -> Self:
        """Blame this value, unless one is blamed already."""
        self.value = self.value or value
        return self


class TooCoarse(NoIntegerForm):
    """Says that the steps of a graph output, whose range is only a proven bound, are too large."""

    def __init__(self, reason: str, output: Value) -> None:
        super().__init__(reason, MEASURE_IT)
        self.output = output


def unknown_range(what: str = "its float data") -> NoIntegerForm:
    return NoIntegerForm(f"the range of {what} is not known", MEASURE_IT)


def require_known(wanted: Range) -> Range:
    if not wanted.is_known:
        raise unknown_range()
    return wanted
