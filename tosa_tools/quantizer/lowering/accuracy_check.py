"""Checks that a subgraph which rounds more often than ONNX does still stays within one step."""

from collections.abc import Collection, Iterator

import numpy as np

from tosa_tools.errors import ExecutionError
from tosa_tools.executor.program import Program
from tosa_tools.ir.annotations import Annotation
from tosa_tools.ir.graph import MAIN, Block, Graph, Value
from tosa_tools.quantizer.errors import NoIntegerForm
from tosa_tools.quantizer.lowering.subgraphs import LoweredSubgraph, Subgraph, inputs_of
from tosa_tools.spec.types import Array, DType

_SPREADS = (1.0, 0.25, 0.03)  # Of each input's whole range, around its zero point.
_INT32_SPAN = (-128, 127)  # Real data is far from this type's limits, where all would saturate.


def check_accuracy(subgraph: Subgraph, lowered: LoweredSubgraph, chosen: Collection[Value]) -> None:
    """Run both forms on seeded inputs, and raise NoIntegerForm if they differ too much.

    `chosen` are the results whose parameters the model does not give. They need 8 good bits.
    """
    peaks = dict.fromkeys(lowered.replaced, 0)
    for value, wanted, got in _results(subgraph, lowered):
        peaks[value] = max(peaks[value], int(np.abs(wanted).max()))
        allowed = max(1, peaks[value] // 128) if value in chosen else int(_is_rounded(value))
        if (worst := int(np.abs(wanted - got).max())) > allowed:
            rounding = value.made_by("QUANTIZE")
            error = NoIntegerForm(f"in integers it would be off by {worst} steps")
            raise error.at(rounding.inputs[0] if rounding else value)


def _is_rounded(value: Value) -> bool:
    """Return whether QuantizeLinear gives the value. With per-channel scales, it ends in a CAST."""
    annotations = value.producer.annotations if value.producer else Annotation.NONE
    return bool(value.made_by("QUANTIZE")) or Annotation.QUANTIZES in annotations


def _results(subgraph: Subgraph, lowered: LoweredSubgraph) -> Iterator[tuple[Value, Array, Array]]:
    """Yield each result of each run, with its values from the float and the integer operators."""
    given = inputs_of(subgraph)
    sources = [source for value in given if (source := value.made_by("DEQUANTIZE"))]
    points = {source.inputs[0]: source.quant_params.zero_point for source in sources}
    inputs = list({(s.inputs[0] if (s := v.made_by("DEQUANTIZE")) else v): None for v in given})
    numbers = {*points, *(op.inputs[0] for op in subgraph if op.kind == "CAST")}
    integer = [operator for group in lowered.emitted.values() for operator in group]
    floats = Program(Graph([Block(MAIN, inputs, list(lowered.replaced), [*sources, *subgraph])]))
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
            failure = NoIntegerForm(f"it is not defined for every input ({error})")
            raise failure.at(subgraph[0].output) from None
        for value, wanted, got in zip(lowered.replaced, *both, strict=True):
            yield value, wanted.astype(np.int64), got


def _draw(rng: np.random.Generator, value: Value, center: int, spread: float) -> Array:
    """Draw a test input. Values that may be indices stay at the zero point."""
    if value.dtype is DType.BOOL:
        return np.asarray(rng.random(value.shape) < 0.5)
    span = _INT32_SPAN if value.dtype is DType.INT32 else value.dtype.limits
    steps = (rng.uniform(*span, value.shape) - center) * spread + center
    return np.asarray(np.rint(steps), value.dtype.numpy)
