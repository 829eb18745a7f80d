"""Where an island rounds more often than ONNX does, sees that it stays within one step."""

from collections.abc import Collection, Iterator

import numpy as np

from tosa_tools.errors import ExecutionError
from tosa_tools.executor.program import Program
from tosa_tools.ir.graph import MAIN, Block, Graph, Operator, Value
from tosa_tools.quantizer.grids import NotInteger
from tosa_tools.quantizer.islands import Lowered, reads
from tosa_tools.quantizer.ranges import grid_of
from tosa_tools.spec.types import Array, DType

_SPREADS = (1.0, 0.25, 0.03)  # Of each input's whole range, around its zero point.
_INT32_SPAN = (-128, 127)  # Real data is far from this type's limits, where all would saturate.


def try_out(island: list[Operator], lowered: Lowered, ours: Collection[Value]) -> None:
    """`ours` are results on a grid that we chose, and not the model. They need 8 good bits."""
    peaks = dict.fromkeys(lowered.replaced, 0)
    for value, wanted, got in _results(island, lowered):
        peaks[value] = max(peaks[value], int(np.abs(wanted).max()))
        allowed = max(1, peaks[value] // 128) if value in ours else int(_is_rounded(value))
        if (worst := int(np.abs(wanted - got).max())) > allowed:
            rounding = value.made_by("QUANTIZE")
            error = NotInteger(f"in integers it would be off by {worst} steps")
            raise error.at(rounding.inputs[0] if rounding else value)


def _is_rounded(value: Value) -> bool:
    """With a scale for each channel, QuantizeLinear arrives as arithmetic and a CAST."""
    origin = value.producer.origin if value.producer else None
    return bool(value.made_by("QUANTIZE") or (origin and origin.op_type == "QuantizeLinear"))


def _results(island: list[Operator], lowered: Lowered) -> Iterator[tuple[Value, Array, Array]]:
    """For each trial and each result: what the float operators give, and the integer ones."""
    given = reads(island)
    sources = [source for value in given if (source := value.made_by("DEQUANTIZE"))]
    points = {source.inputs[0]: grid_of(source).zero_point for source in sources}
    inputs = list({(s.inputs[0] if (s := v.made_by("DEQUANTIZE")) else v): None for v in given})
    numbers = {*points, *(op.inputs[0] for op in island if op.kind == "CAST")}
    integer = [operator for group in lowered.emitted.values() for operator in group]
    floats = Program(Graph([Block(MAIN, inputs, list(lowered.replaced), sources + island)]))
    integers = Program(Graph([Block(MAIN, inputs, list(lowered.replaced.values()), integer)]))
    rng = np.random.default_rng(0)
    for spread in _SPREADS:
        arrays = [
            _draw(rng, value, points.get(value, 0), spread if value in numbers else 0)
            for value in inputs
        ]
        try:
            both = floats.execute(arrays), integers.execute(arrays)
        except ExecutionError as error:
            failure = NotInteger(f"it is not defined for every input ({error})")
            raise failure.at(island[0].output) from None
        for value, wanted, got in zip(lowered.replaced, *both, strict=True):
            yield value, wanted.astype(np.int64), got


def _draw(rng: np.random.Generator, value: Value, centre: int, spread: float) -> Array:
    """What may hold indices has no spread."""
    if value.dtype is DType.BOOL:
        return np.asarray(rng.random(value.shape) < 0.5)
    span = _INT32_SPAN if value.dtype is DType.INT32 else value.dtype.limits
    steps = (rng.uniform(*span, value.shape) - centre) * spread + centre
    return np.asarray(np.rint(steps), value.dtype.numpy)
