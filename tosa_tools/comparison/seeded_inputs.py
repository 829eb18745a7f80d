"""Chooses the seeded samples of a comparison, and tells whether they were any evidence."""

from collections.abc import Collection, Sequence
from math import prod

from tosa_tools.comparison.metrics import OutputMetrics
from tosa_tools.comparison.pairing import Pair
from tosa_tools.data.samples import Samples
from tosa_tools.reference.inputs.drawing import Drawing
from tosa_tools.spec.types import is_float
from tosa_tools.support.errors import UsageError
from tosa_tools.support.messages import Message, Option

_STEPS_WITH_STATES = 20
# The SNR of a quantised output needs about this many values, from at most so many samples.
_ENOUGH_VALUES, _MOST_SAMPLES = 128, 16
_FEWEST_CONSTANT = 8  # Fewer values may be the same in two runs by chance.


def _drawing(pair: Pair) -> Drawing:
    return Drawing(pair.reference, pair.expected, pair.files, pair.source)


def seeded_inputs(
    pair: Pair, seed: int, count: int | None, states: Collection[str]
) -> tuple[Samples, list[str]]:
    """Draw the samples, and return them with the outputs that no trial's signal reached."""
    shared = {port.name for port in pair.signature.inputs}
    for port in (x for x in pair.expected if x.fixed is None and x.name not in shared):
        start = f"the TOSA file has no {port} and does not say what it was fixed to; "
        raise UsageError(Message(start, "give it, and the other inputs, with ", Option("inputs")))
    fewest = min((x.value.size for x in pair.signature.outputs if x.value.size), default=1)
    is_integer = pair.is_quantized or pair.is_exact
    usual = min(-(-_ENOUGH_VALUES // fewest), _MOST_SAMPLES) if is_integer else 1
    return _drawing(pair).samples(seed, count or (_STEPS_WITH_STATES if states else usual), states)


def silent_outputs(
    pair: Pair, outputs: Sequence[OutputMetrics], unreached: Collection[str]
) -> tuple[list[str], bool]:
    """List the matching outputs that seeded inputs did not reach, and say if nothing else is left.

    Whole numbers such as lengths are no evidence for a model whose floats are all silent.
    """
    varying = _drawing(pair).varying_outputs(pair.expected)
    real = {port.name for port in pair.signature.outputs if is_float(port.real_dtype)}
    judged = [output for output in outputs if output.name in varying]
    silent = [
        output.name
        for output in judged
        if output.ok
        and (
            not output.has_signal
            or (output.name in unreached and prod(output.shape) >= _FEWEST_CONSTANT)
        )
    ]
    evidence = [output for output in judged if output.name in real] or judged
    return silent, bool(evidence) and all(output.name in silent for output in evidence)
