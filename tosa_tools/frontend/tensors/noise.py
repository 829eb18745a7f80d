"""Follows random noise through the graph. TOSA cannot draw it, but a model may not need it."""

from collections.abc import Iterable

from tosa_tools.ir.graph import Operator, Value
from tosa_tools.spec.declaration import Trait
from tosa_tools.spec.types import DType, Shape
from tosa_tools.support.diagnostics import Diagnostic


class RandomValue(Value):
    """Stands for random numbers. The diagnostic is reported only if a result depends on them."""

    def __init__(self, dtype: DType, shape: Shape, diagnostic: Diagnostic) -> None:
        super().__init__(dtype, shape)
        self.diagnostic = diagnostic


def has_noise_as_factor(value: Value) -> bool:
    found, seen = [value], {value}
    for item in found:
        if isinstance(item, RandomValue):
            return True
        operator = item.producer
        if operator and (operator.kind in ("CAST", "MUL") or operator.has(Trait.MOVEMENT)):
            found += [source for source in operator.inputs if source not in seen]
            seen.update(operator.inputs)
    return False


class NoiseFlow:
    """Knows which noise each result of some operators depends on."""

    def __init__(self, operators: Iterable[Operator]) -> None:
        self._reached: dict[Value, dict[Diagnostic, None]] = {}
        for operator in operators:
            if found := self.diagnostics(operator.inputs):
                self._reached |= dict.fromkeys(operator.outputs, found)

    def diagnostics(self, values: Iterable[Value | None]) -> dict[Diagnostic, None]:
        found: dict[Diagnostic, None] = {}
        for value in values:
            if isinstance(value, RandomValue):
                found[value.diagnostic] = None
            elif value in self._reached:
                found |= self._reached[value]
        return found
