"""Decides in which integer form each kind of operator reads a float value."""

from collections.abc import Sequence

from tosa_tools.ir.graph import Operator, Value
from tosa_tools.ir.quant_params import QuantParams, Range
from tosa_tools.quantizer.analysis.block import Analysis
from tosa_tools.quantizer.lowering.arithmetic import Arithmetic
from tosa_tools.quantizer.lowering.fixed_point import FixedPoint
from tosa_tools.quantizer.lowering.tensors import Tensors
from tosa_tools.quantizer.params import params_covering
from tosa_tools.quantizer.planning.precision import Precisions
from tosa_tools.quantizer.weights.recovery import exact_params
from tosa_tools.spec.types import DType

# A wide value is saturated if its proven bound is more than this many times its expected peak.
_SLACK = 4096
_FACTOR_SLACK = 4
_FULL_WIDTH_SLACK = 2  # For a value that was given 32 bits because it needs them.


class Operands:
    def __init__(
        self, tensors: Tensors, arithmetic: Arithmetic, analysis: Analysis, precisions: Precisions
    ) -> None:
        self._tensors, self._arithmetic, self._precisions = tensors, arithmetic, precisions
        self._ranges, self._consumer_params = analysis.ranges, analysis.consumer_params

    def narrow(self, value: Value, dtype: DType | None = None) -> FixedPoint:
        """Return the value in 8 or 16 bits, with one scale and no pending clip."""
        x, wanted = self._tensors.get(value), dtype or self._precisions[value].narrow_type
        params = self._consumer_params.get(value)
        if params and (params.dtype.bits > 16 or dtype not in (None, params.dtype)):
            params = None
        if x is None and params is None and wanted is DType.INT16 and value.data is None:
            x = self._tensors.unrounded(value)  # A table may give it in 16 bits as it is.
        if x and self._arithmetic.is_narrow(x):
            if x.dtype is wanted or (dtype is None and x.dtype is DType.INT8):
                return self._tensors.quantized(value, x.params)
            if x.dtype is DType.INT8 and dtype is DType.INT16:
                return self._tensors.quantized(value, QuantParams(DType.INT16, x.scale / 128))
        if params is None:
            self._tensors.is_approximate = True
            params = params_covering(self._ranges[value], wanted)
        return self._tensors.quantized(value, params)

    def symmetric(self, value: Value, dtype: DType | None = None) -> FixedPoint:
        """Return the value as `narrow` does, but with a zero point only if it is INT8."""
        x = self.narrow(value, dtype)
        if x.dtype is DType.INT8 or not x.zero_point:
            return x
        self._tensors.is_approximate = True
        return self._tensors.quantized(value, params_covering(x.params.range, x.dtype))

    def for_product(self, value: Value) -> FixedPoint:
        """Return the value for a convolution or a MATMUL. A wide one is yet to be split."""
        x = self._tensors.get(value)
        if self._precisions[value].dtype is not DType.INT32 or (
            x and self._arithmetic.is_narrow(x)
        ):
            return self.narrow(value)
        return self.any_width(value)

    def any_width(self, value: Value) -> FixedPoint:
        """Return the value for a sum or a product, as wide as its precision asks."""
        if value.data is not None:
            return self._tensors.unrounded(value)
        if not self._precisions[value].is_wide:
            return self.narrow(value)
        x = self._tensors.unrounded(value)
        with self._tensors.on_behalf_of(value):
            bounded = self.saturated(x, self._ranges[value].peak, self._slack(value))
        if bounded is not x:
            self._tensors.define(value, bounded)
        return bounded

    def addends(self, operator: Operator) -> list[FixedPoint]:
        """Return the operands of an ADD or SUB. A constant may take its partner's type."""
        given = {value: self.any_width(value) for value in operator.inputs if value.data is None}
        partner = next(iter(given.values()), None)
        return [
            given.get(v) or self._narrow_constant(v, partner, operator.output) or self.any_width(v)
            for v in operator.inputs
        ]

    def _narrow_constant(
        self, value: Value, partner: FixedPoint | None, total: Value
    ) -> FixedPoint | None:
        data, precision = value.data, self._precisions[total]
        if data is None or partner is None or partner.dtype.bits > 16:
            return None
        if (whole := Range.of(data)) != self._ranges[value]:
            return None
        if self._arithmetic.is_exact:
            params = exact_params(data) if partner.dtype is DType.INT8 else None
            return FixedPoint.of_constant(data, params) if params else None
        params = params_covering(whole, partner.dtype)
        # Its rounding must not stand out beside its partner's, or the sum's.
        is_rounded_anyway = not precision.is_wide and precision.dtype.bits <= partner.dtype.bits
        if params.scale <= partner.scale * 1.001 or (
            is_rounded_anyway and whole.peak <= 2 * self._ranges[total].peak
        ):
            return FixedPoint.of_constant(data, params)
        return None

    def _table(self, value: Value, result: Value) -> FixedPoint:
        """Return a constant that is looked up, with the precision that its rows are read with."""
        assert value.data is not None
        x = self._tensors.unrounded(value)
        if params := exact_params(value.data):
            return FixedPoint.of_constant(value.data, params)
        dtype = self._precisions[result].dtype
        if dtype is DType.INT8 and value.shape[-1:] == (1,):  # Such as an embedding's scales.
            dtype = DType.INT16
        self._tensors.is_approximate |= dtype is not DType.INT32
        return (
            x
            if dtype is DType.INT32
            else self._tensors.quantized(value, params_covering(self._ranges[value], dtype))
        )

    def _slack(self, value: Value) -> float:
        is_32_bit = self._precisions[value].dtype is DType.INT32
        return _FULL_WIDTH_SLACK if is_32_bit and not self._arithmetic.is_exact else _SLACK

    def unrounded_argument(self, value: Value) -> FixedPoint:
        """Return a function's argument with all its bits, saturated far above its range."""
        with self._tensors.on_behalf_of(value):
            return self.saturated(
                self._tensors.unrounded(value), self._ranges[value].peak, self._slack(value)
            )

    def saturated(self, x: FixedPoint, expected: float, slack: float = _SLACK) -> FixedPoint:
        """Saturate `x` if its bound is so far above its expected peak that few bits are in use."""
        if not expected or x.bound <= slack * expected:
            return x
        return self._arithmetic.widen(x.clipped(Range.symmetric(min(slack, 16) * expected)))

    def factors(self, product: Operator) -> list[FixedPoint]:
        """Return the operands of a MUL. Their unused bits add up, so wide ones may be saturated."""
        sources, is_exact = product.inputs[:2], self._arithmetic.is_exact
        operands = (v for v in (*sources, product.output) if v.data is None)
        is_wide = is_exact or any(self._precisions[v].dtype is DType.INT32 for v in operands)
        a, b = (
            self.any_width(v) if v.data is None or is_wide else self.narrow(v, DType.INT16)
            for v in sources
        )
        if not is_exact and sources[0] is sources[1] and a.dtype is DType.INT32:
            # A sum of squares must resolve a quiet row beside a loud one, so no bit is spare.
            return [self.saturated(a, self._ranges[sources[0]].peak, 1)] * 2
        if is_exact or a.bound * b.bound <= _SLACK * self._ranges[product.output].peak:
            return [a, b]
        return [
            x if x.dtype.bits <= 16 else self.saturated(x, self._ranges[value].peak, _FACTOR_SLACK)
            for x, value in zip((a, b), sources, strict=True)
        ]

    def plain(self, value: Value) -> FixedPoint:
        """Return the value for an operator that only moves or picks elements."""
        if (params := self._consumer_params.get(value)) and params.dtype.bits <= 16:
            return self.narrow(value)
        x, arithmetic = self.any_width(value), self._arithmetic
        if not x.is_plain:
            with self._tensors.on_behalf_of(value):
                is_narrow = arithmetic.is_narrow(x)
                x = arithmetic.requantize(x, x.params) if is_narrow else arithmetic.widen(x)
        self._tensors.define(value, x)
        return x

    def with_shared_params(self, sources: Sequence[Value], result: Value) -> list[FixedPoint]:
        """Return the sources at one scale, for an operator that joins or picks their elements."""
        varying = [value for value in sources if value.data is None]
        constants = [value for value in sources if value.data is not None]
        if len(sources) == 1 and varying:
            return [self.plain(sources[0])]
        if (params := self._consumer_params.get(result)) is None:
            if len(sources) == 1:
                return [self._table(sources[0], result)]
            params = self._shared_params(varying, constants, result)
        return [self._tensors.quantized(value, params) for value in sources]

    def _shared_params(
        self, varying: list[Value], constants: list[Value], result: Value
    ) -> QuantParams:
        ranges, is_exact = self._ranges, self._arithmetic.is_exact
        if len(varying) == 1 or is_exact:
            found = {self.plain(value).params for value in varying}
            if len(found) == 1:
                params = found.pop()
                fits = params.holds_exactly if is_exact else params.covers
                if all(fits(ranges[value]) for value in constants):
                    return params
        if not self._precisions[result].is_wide:
            return params_covering(ranges[result], self._precisions[result].narrow_type)
        bounds = [*(self.any_width(v).bound for v in varying), *(ranges[c].peak for c in constants)]
        return params_covering(Range(0, max(bounds)), DType.INT32)
