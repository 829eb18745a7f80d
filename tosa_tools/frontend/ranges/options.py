"""Checks what the user has said about the values of a model's inputs and outputs."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np

from tosa_tools.frontend.pins import Pins
from tosa_tools.ir.provenance import Record
from tosa_tools.spec.types import is_float
from tosa_tools.support.diagnostics import Diagnostic
from tosa_tools.support.errors import nearest_hint, wrong_option
from tosa_tools.support.messages import Message, Option


@dataclass(frozen=True)
class PortOptions:
    """Each field is the keyword of `convert` with that name."""

    ranges: Mapping[str, Sequence[int]] = field(default_factory=dict)
    io_types: Mapping[str, str] = field(default_factory=dict)

    def checked_ranges(self, pins: Pins) -> dict[str, tuple[int, int]]:
        numeric = {name: dtype for name, (dtype, _) in pins.inputs.items() if dtype.kind != "b"}
        found = {}
        for name, ends in self.ranges.items():
            if name in pins.refused:
                continue
            if name not in numeric:
                hint = nearest_hint(name, numeric)
                raise wrong_option("ranges", f"no input of numbers is named '{name}'; {hint}")
            found[name] = _checked_range(name, ends, numeric[name])
        return found

    def float64_refusals(self, pins: Pins) -> list[Diagnostic]:
        """Refuse each float64 input for which the user has not chosen a type."""
        return [
            Diagnostic(
                "float64",
                f"input '{name}' is float64, and TOSA's FP32 keeps only 7 of its 16 digits",
                hint=Message("if that is enough, add ", Option("io_types", {name: "float32"})),
            )
            for name, (dtype, _) in pins.inputs.items()
            if dtype == np.float64 and name not in self.io_types
        ]

    def check_float32_ports(self, record: Record) -> None:
        ports = record.inputs | record.outputs
        wide = [name for name, port in ports.items() if port.onnx_dtype == "float64"]
        for name, dtype in self.io_types.items():
            if dtype == "float32" and name not in wide:
                reason = f"float32 is for a float64 input or output, and '{name}' is none"
                raise wrong_option("io_types", f"{reason}; {nearest_hint(name, wide)}")


def _checked_range(name: str, ends: object, dtype: np.dtype[np.generic]) -> tuple[int, int]:
    given = [*ends] if isinstance(ends, Sequence | np.ndarray) else []
    if len(given) != 2 or not all(isinstance(end, int | np.integer) for end in given):
        raise wrong_option("ranges", f"for '{name}', it needs two whole numbers, not {ends!r}")
    low, high = map(int, given)
    if low > high:
        raise wrong_option("ranges", f"for '{name}', {low} is above {high}")
    limits = np.iinfo("int64" if is_float(dtype) else "int32" if dtype == np.int64 else dtype.name)
    if low < limits.min or high > limits.max:
        reason = f"for '{name}', the file can take only {limits.min} to {limits.max}"
        raise wrong_option("ranges", reason)
    return low, high
