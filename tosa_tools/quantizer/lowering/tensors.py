"""Remembers the integer form of each float value of a subgraph.

A result stays as its operator left it, often a 32-bit or 48-bit sum, until a reader asks for
quantisation parameters. So each value is rounded once, to what its reader needs.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import Protocol

from tosa_tools.ir.builder import BuildError
from tosa_tools.ir.graph import Operator, Value
from tosa_tools.ir.provenance import Label, Origin, merged
from tosa_tools.ir.quant_params import QuantParams, Range
from tosa_tools.quantizer.analysis.block import Analysis
from tosa_tools.quantizer.errors import NoIntegerForm, unknown_range
from tosa_tools.quantizer.lowering.arithmetic import Arithmetic
from tosa_tools.quantizer.lowering.fixed_point import FixedPoint
from tosa_tools.quantizer.params import params_covering
from tosa_tools.spec.types import DType


class FunctionLowering(Protocol):
    """Lowers elementwise functions. They wait for a reader, since one TABLE may do it all."""

    def lower(self, operator: Operator) -> None:
        """Lower the operator, and define its result."""

    def lower_to(self, value: Value, params: QuantParams) -> FixedPoint | None:
        """Compute a value straight at these parameters, if that is cheaper than rounding it."""


class Tensors:
    def __init__(
        self, analysis: Analysis, arithmetic: Arithmetic, functions: FunctionLowering
    ) -> None:
        self._analysis, self._arithmetic, self._functions = analysis, arithmetic, functions
        self._results: dict[Value, FixedPoint] = {}
        self._deferred: dict[Value, tuple[Origin, ...]] = {}  # Whose work its RESCALE will do.
        self._requantized: dict[tuple[Value, QuantParams], FixedPoint] = {}
        self.replaced: dict[Value, Value] = {}  # The successor of each result that is no float.
        self.is_approximate = False  # Whether more was rounded than the model itself rounds.

    @contextmanager
    def on_behalf_of(self, value: Value) -> Iterator[None]:
        """Charge the operators that are emitted, and any failure, to the nodes behind a value."""
        builder = self._arithmetic.builder
        outer = builder.origins
        builder.origins = self._origins_of(value) or outer
        try:
            yield
        except BuildError as error:
            raise NoIntegerForm(str(error)).at(value) from None
        except NoIntegerForm as error:
            raise error.at(value) from None
        finally:
            builder.origins = outer

    def _origins_of(self, value: Value) -> tuple[Origin, ...]:
        if value in self._deferred:
            return self._deferred[value]
        function, producer = self._analysis.functions.get(value), value.producer
        if function and not function.is_arithmetic:  # One TABLE does the work of them all.
            return merged(*(operator.origins for operator in function.operators))
        return producer.origins if producer and producer.kind != "DEQUANTIZE" else ()

    def note_deferred(self, operator: Operator) -> None:
        """Note if a lowered operator emitted nothing, but left its work to its input's RESCALE."""
        result = self._results[operator.output]
        for source in operator.inputs:
            if (x := self._results.get(source)) and x.value is result.value:
                is_pending = x.dtype.bits > 16 or source in self._deferred
                earlier = self._origins_of(source) if is_pending else ()
                self._deferred[operator.output] = merged(earlier, operator.origins)

    def define(self, value: Value, x: FixedPoint) -> None:
        self._results[value] = x
        _label(value, x)

    def is_defined(self, value: Value) -> bool:
        return value in self._results

    def get(self, value: Value) -> FixedPoint | None:
        """Return a float value's integer form, if it is there without emitting anything."""
        if value not in self._results and (source := value.made_by("DEQUANTIZE")):
            self.define(value, FixedPoint.full_range(source.inputs[0], source.quant_params))
        return self._results.get(value)

    def non_float(self, value: Value) -> Value:
        """Return what replaces an integer or boolean value."""
        if value in self._analysis.functions and value not in self.replaced and value.producer:
            self._functions.lower(value.producer)
        return self.replaced.get(value, value)

    def unrounded(self, value: Value) -> FixedPoint:
        """Return a float value as its operator left it."""
        if value.data is not None:
            if (whole := Range.of(value.data)) != self._analysis.ranges[value]:
                raise NoIntegerForm(
                    f"one of its constants is as good as infinite ({whole.peak:.3g})"
                )
            return FixedPoint.of_constant(value.data, params_covering(whole, DType.INT32))
        if self.get(value) is None:
            if value.producer is None or value not in self._analysis.functions:
                raise unknown_range()
            self._functions.lower(value.producer)
        return self._results[value]

    def quantized(self, value: Value, params: QuantParams) -> FixedPoint:
        """Return a float value rounded to these parameters."""
        if value.data is not None:
            return FixedPoint.of_constant(value.data, params)
        if (value, params) not in self._requantized:
            with self.on_behalf_of(value):
                x = self._functions.lower_to(value, params)
                source = x or self.unrounded(value)
            with self.on_behalf_of(value):  # Lowering it has shown whose work the RESCALE does.
                x = x or self._arithmetic.requantize(source, params)
            self._requantized[value, params] = x
            if params.covers(self._analysis.ranges[value]):
                _label(value, x)
        return self._requantized[value, params]


def _label(value: Value, x: FixedPoint) -> None:
    """Record that `x` stands for the same ONNX tensors as the float value."""
    if x.is_plain and value.labels:
        taken = {label.tensor for label in x.value.labels}
        fresh = (label for label in value.labels if label.tensor not in taken)
        x.value.labels += tuple(_with_params(label, x.params) for label in fresh)


def _with_params(label: Label, params: QuantParams) -> Label:
    """A float value's label has parameters only if its channels were equalised."""
    factors = label.params.channel_scales if label.params else ()
    return replace(label, params=replace(params, channel_scales=factors))
