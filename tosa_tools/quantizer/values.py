"""The integer forms of float values.

A result stays as its operator left it, often a 32-bit or 48-bit sum, until a reader asks for a
form. So each value is rounded once, to the grid that its reader needs.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace

from tosa_tools.ir.builder import BuildError
from tosa_tools.ir.graph import Operator, Value
from tosa_tools.quantizer import tables
from tosa_tools.quantizer.chains import Chain
from tosa_tools.quantizer.fixed import Arithmetic, Fixed
from tosa_tools.quantizer.grids import Grid, NotInteger, Range, power_of_two_above
from tosa_tools.quantizer.plan import Plan
from tosa_tools.quantizer.ranges import grid_of
from tosa_tools.spec.types import DType

# A wide value whose proven bound is further than this above its range is saturated.
_SLACK = 4096
_FACTOR_SLACK = 4


# Gives the integer form of a float result, or what replaces a result that is no float.
Rule = Callable[["Values", Operator], Fixed | Value]


class Values(Arithmetic):
    def __init__(self, plan: Plan, rule: Rule) -> None:
        super().__init__()
        self.plan, self.exact, self._rule = plan, plan.precision is None, rule
        self.is_approximate = False  # Whether more was rounded than the model itself rounds.
        self.replaced: dict[Value, Value] = {}
        self._results: dict[Value, Fixed] = {}
        self._forms: dict[tuple[Value, Grid], Fixed] = {}

    @contextmanager
    def _as_part_of(self, value: Value) -> Iterator[None]:
        """Operators and failures belong to the node that the value comes from."""
        outer, producer = self.origin, value.producer
        self.origin = (producer and producer.kind != "DEQUANTIZE" and producer.origin) or outer
        try:
            yield
        except BuildError as error:
            raise NotInteger(str(error)).at(value) from None
        except NotInteger as error:
            raise error.at(value) from None
        finally:
            self.origin = outer

    def compute(self, operator: Operator) -> None:
        value = operator.outputs[0]
        with self._as_part_of(value):
            chain = self.plan.chains.get(value)
            result: Fixed | Value
            if chain and value.dtype.is_float and not chain.is_arithmetic:
                result = self._tabulate(value, chain)
            else:
                result = self._rule(self, operator)
            if isinstance(result, Value):
                self.replaced[value] = result
                return
            self._define(value, result)
            if not result.is_plain and len(self.plan.users.get(value, ())) > 1:
                self.plain(value)  # A 48-bit sum may have only one reader on an NPU.

    def _define(self, value: Value, x: Fixed) -> None:
        self._results[value] = x
        self._label(value, x)

    def _label(self, value: Value, x: Fixed) -> None:
        if x.is_plain and value.labels:
            taken = {label.tensor for label in x.value.labels}
            fresh = (label for label in value.labels if label.tensor not in taken)
            x.value.labels += tuple(
                replace(a, scale=x.scale, zero_point=x.zero_point) for a in fresh
            )

    def _ready(self, value: Value) -> Fixed | None:
        if value not in self._results and (source := value.made_by("DEQUANTIZE")):
            self._define(value, Fixed.on(source.inputs[0], grid_of(source)))
        return self._results.get(value)

    def integer(self, value: Value) -> Value:
        """What replaces a value that is no float."""
        if value in self.plan.chains and value not in self.replaced and value.producer:
            self.compute(value.producer)
        return self.replaced.get(value, value)

    def raw(self, value: Value) -> Fixed:
        """As it was computed. A chain is computed only now that something needs it."""
        if value.data is not None:
            if (whole := Range.of(value.data)) != self.plan.ranges[value]:
                raise NotInteger(f"one of its constants is as good as infinite ({whole.peak:.3g})")
            return Fixed.of_constant(value.data, Grid.covering(whole, DType.INT32))
        if self._ready(value) is None:
            if value.producer is None or value not in self.plan.chains:
                raise NotInteger.of_unknown_range()
            self.compute(value.producer)
        return self._results[value]

    def on_grid(self, value: Value, grid: Grid) -> Fixed:
        if value.data is not None:
            return Fixed.of_constant(value.data, grid)
        if (value, grid) not in self._forms:
            with self._as_part_of(value):
                x = self._int8_table(value, grid) or self.to_grid(self.raw(value), grid)
            self._forms[value, grid] = x
            if grid.holds(self.plan.ranges[value]):
                self._label(value, x)
        return self._forms[value, grid]

    def rounded(self, value: Value, grid: Grid) -> Fixed:
        """For the model's own rounding, which is exact only from finer steps."""
        result, x = self.on_grid(value, grid), self._results.get(value)
        self.is_approximate |= x is not None and x.dtype.bits > 16 and x.scale > grid.scale
        return result

    def narrow(self, value: Value, dtype: DType | None = None) -> Fixed:
        """Plain, and of 8 or 16 bits."""
        x = self._ready(value)
        if x and self.is_narrow(x):
            if dtype in (None, x.dtype):
                return self.on_grid(value, x.grid)
            if x.dtype is DType.INT8:
                return self.on_grid(value, Grid(DType.INT16, x.scale / 128))
        grid = self.plan.destinations.get(value)
        if grid is None or grid.dtype.bits > 16 or dtype not in (None, grid.dtype):
            self.is_approximate = True
            grid = Grid.covering(self.plan.ranges[value], dtype or self.plan.usual_type(value))
        return self.on_grid(value, grid)

    def symmetric(self, value: Value, dtype: DType | None = None) -> Fixed:
        """Narrow, with no zero point unless it is INT8."""
        x = self.narrow(value, dtype)
        if x.dtype is DType.INT8 or not x.zero_point:
            return x
        self.is_approximate = True
        return self.on_grid(value, Grid.covering(x.grid.range, x.dtype))

    def operand(self, value: Value) -> Fixed:
        """For a sum or a product, which could take any width."""
        if value.data is not None:
            return self.raw(value)
        if not self.plan.stays_wide(value):
            return self.narrow(value)
        x = self.raw(value)
        with self._as_part_of(value):
            bounded = self.saturated(x, self.plan.ranges[value].peak)
        if bounded is not x:
            self._define(value, bounded)
        return bounded

    def saturated(self, x: Fixed, expected: float, slack: float = _SLACK) -> Fixed:
        """A bound far above the expected peak would leave too few bits for the real data."""
        if not expected or x.bound <= slack * expected:
            return x
        most = min(slack, 16) * expected
        return self.widened(replace(x, clip=x.clip.within(Range(-most, most))))

    def factors(self, product: Operator) -> list[Fixed]:
        """For a MUL. Their slack multiplies too, so wide ones may have to give up more of it."""
        ranges, sources = self.plan.ranges, product.inputs[:2]
        a, b = (
            self.operand(v) if v.data is None or self.exact else self.narrow(v, DType.INT16)
            for v in sources
        )
        if self.exact or a.bound * b.bound <= _SLACK * ranges[product.output].peak:
            return [a, b]
        return [
            x if x.dtype.bits <= 16 else self.saturated(x, ranges[value].peak, _FACTOR_SLACK)
            for x, value in zip((a, b), sources, strict=True)
        ]

    def plain(self, value: Value) -> Fixed:
        """For an operator that only moves or picks elements."""
        if (grid := self.plan.destinations.get(value)) and grid.dtype.bits <= 16:
            return self.narrow(value)
        x = self.operand(value)
        if not x.is_plain:
            with self._as_part_of(value):
                x = self.to_grid(x, x.grid) if self.is_narrow(x) else self.widened(x)
        self._define(value, x)
        return x

    def alike(self, sources: Sequence[Value], result: Value) -> list[Fixed]:
        """On one grid, for an operator whose result is made of their elements."""
        varying = [value for value in sources if value.data is None]
        constants = [value for value in sources if value.data is not None]
        if len(sources) == 1 and varying:
            return [self.plain(sources[0])]
        if (grid := self.plan.destinations.get(result)) is None:
            grid = self._shared_grid(varying, constants, result)
        return [self.on_grid(value, grid) for value in sources]

    def _shared_grid(self, varying: list[Value], constants: list[Value], result: Value) -> Grid:
        ranges = self.plan.ranges
        if len(varying) == 1 or self.exact:
            grids = {self.plain(value).grid for value in varying}
            grid = grids.pop() if len(grids) == 1 else None
            if grid and all(grid.holds(ranges[c], exactly=self.exact) for c in constants):
                return grid
        if not self.plan.stays_wide(result):
            return Grid.covering(ranges[result], self.plan.usual_type(result))
        bounds = [*(self.operand(v).bound for v in varying), *(ranges[c].peak for c in constants)]
        return Grid.covering(Range(0, max(bounds)), DType.INT32)

    def _int8_table(self, value: Value, grid: Grid) -> Fixed | None:
        chain = self.plan.chains.get(value)
        if chain is None or grid.dtype is not DType.INT8 or value in self._results:
            return None
        if chain.is_arithmetic and len(chain.operators) < 3:  # RESCALE and CLAMP do that well.
            return None
        if (root := self._ready(chain.root)) and root.dtype is DType.INT8 and self.is_narrow(root):
            return tables.look_up_int8(self, self.narrow(chain.root), chain, grid)
        if self.plan.stays_wide(chain.root) or self.plan.usual_type(chain.root) is not DType.INT8:
            return None
        domain = tables.active_domain(chain, self.plan.ranges[chain.root])
        index = self.on_grid(chain.root, Grid.covering(domain, DType.INT8))
        return tables.look_up_int8(self, index, chain, grid)

    def _tabulate(self, value: Value, chain: Chain) -> Fixed:
        x, self.is_approximate = self.raw(chain.root), True
        candidates = self.plan.ranges.candidates(chain.root)
        if x.dtype is DType.INT16 and x.zero_point:  # The stored value itself is the best index.
            offset = -x.zero_point * x.scale
            clip, *candidates = (Range(a - offset, b - offset) for a, b in (x.clip, *candidates))
            x = replace(x, zero_point=0, reach=32768, clip=clip)
            chain = replace(chain, offset=offset)
        domain = self.plan.fitter.domain(chain, candidates)
        # A power of two of a narrow input's own step loses nothing on the way in.
        unit = x.scale if x.dtype.bits <= 16 else 1.0
        radius = unit * power_of_two_above(domain.peak / unit)
        destination = self.plan.destinations.get(value) if self.exact else None
        fitted = self.plan.fitter.fit(
            chain, domain, radius, destination.scale / 2 if destination else None
        )
        if len(fitted) > 1 and not x.is_plain:
            x = self.widened(x)
        return tables.look_up(self, x, fitted)
