"""Holds the stages that read the calibration data, and refuse what cannot vouch for a file."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from tosa_tools.data.coercion import Expected
from tosa_tools.data.reader import read_samples
from tosa_tools.data.samples import Sample
from tosa_tools.data.states import with_initial_states
from tosa_tools.diagnostics import Diagnostic
from tosa_tools.errors import ConversionError, UsageError, wrong_option
from tosa_tools.ir.graph import Block, Value
from tosa_tools.messages import Message, Option, Placeholder
from tosa_tools.pipeline.conversion import Conversion
from tosa_tools.quantizer.calibration.folds import RUNS, Folds
from tosa_tools.quantizer.settling import settle
from tosa_tools.spec.types import is_float

_FEWEST_SAMPLES = RUNS
_FOR_STEADY_INPUTS = ("constants", "VALUE"), ("states", "OUTPUT")
_CALIBRATION = Option("calibration")


def read(conversion: Conversion) -> None:
    """Open the samples, in the layout of the file's inputs. States may be left out."""
    pins, record, options = conversion.pins, conversion.record, conversion.options
    assert options.calibration is not None
    record.quantize = options.quantize
    expected = [Expected(name, dtype, shape) for name, (dtype, shape) in pins.inputs.items()]
    expected += [Expected.constant(name, data) for name, data in pins.constants.items()]
    try:
        samples = read_samples(
            expected, options.calibration, record.states, needs_scale=not options.goal.is_waived
        )
    except UsageError as error:
        raise wrong_option("calibration", error.headline) from None
    conversion.warnings += samples.warnings
    conversion.preprocessing += samples.preprocessing
    record.preprocessing = {name: dict(each) for name, each in samples.settings.items()}

    def checked() -> Iterator[Sample]:
        for sample in samples:
            for name, array in sample.arrays.items():
                if is_float(array.dtype) and not np.isfinite(array).all():
                    raise wrong_option(
                        "calibration", f"input '{name}' is not finite in {sample.name}"
                    )
            arrays = sample.arrays.items()
            moved = {n: x.transpose(p) if (p := record.inputs[n].perm) else x for n, x in arrays}
            yield Sample(sample.name, moved)

    conversion.folds = Folds.of(checked())
    conversion.samples = with_initial_states(replace(samples, read=checked), record.states)


def _refuse(conversion: Conversion, faults: Sequence[tuple[str, str]]) -> None:
    """Refuse the data for these faults, each with its remedy. If no accuracy is asked, warn."""
    if conversion.options.goal.is_waived:
        conversion.warnings += [f"the figures may not hold, since {fault}" for fault, _ in faults]
    elif faults:
        headline = Message(
            "the calibration data cannot vouch for a file (",
            Option("min_snr", 0),
            " writes one anyway):",
        )
        reasons = [Diagnostic("calibration", fault, hint=remedy) for fault, remedy in faults]
        raise ConversionError(headline, reasons)


def check_inputs(conversion: Conversion) -> None:
    if (distinct := conversion.folds.distinct) < _FEWEST_SAMPLES:
        count = f"{distinct} different samples" if distinct > 1 else "no two samples that differ"
        remedy = Message(f"give {_FEWEST_SAMPLES} or more to ", _CALIBRATION, ", and best hundreds")
        _refuse(conversion, [(f"there are {'only ' if distinct > 1 else ''}{count}", remedy)])
        return
    block, states = conversion.graph.main, conversion.record.states
    used = {*block.users(), *block.outputs}
    steady = [v.name for v in block.inputs if v.dtype.is_float and v.size and v in used]
    steady = [name for name in steady if name not in states]
    first = next(iter(conversion.samples)).arrays
    for sample in conversion.samples:
        if not (steady := [x for x in steady if np.array_equal(sample.arrays[x], first[x])]):
            return
    faults = []
    for name in steady:
        fixing, feeding = (Option(x, {name: Placeholder(y)}) for x, y in _FOR_STEADY_INPUTS)
        remedy = Message("give samples in which it varies, or add ", fixing, " or ", feeding)
        faults.append((f"input '{name}' is the same in every sample", remedy))
    _refuse(conversion, faults)


def settle_states(conversion: Conversion) -> None:
    settling = settle(conversion.graph, conversion.samples)
    conversion.samples, remedy = settling.samples, "bound it in the model, with a Clip or a decay"
    growth = f"still grows after {settling.steps:,} steps, so no range can hold it"
    _refuse(conversion, [(f"state '{name}' {growth}", remedy) for name in settling.growing])


def _computed_from_floats(block: Block) -> set[Value]:
    found = {value for value in block.inputs if value.dtype.is_float}
    for operator in block.operators:
        if operator.output.dtype.is_float or not found.isdisjoint(operator.inputs):
            found.update(operator.outputs)
    return found


def check_outputs(conversion: Conversion) -> None:
    """Refuse an output that never varied, such as an alarm that was never on."""
    if conversion.folds.distinct < _FEWEST_SAMPLES:
        return
    rounded, faults = _computed_from_floats(conversion.graph.main), []
    for name, value in conversion.graph.named_outputs():
        if name in conversion.judged_outputs and value in rounded and value.size:
            output = conversion.evaluator.reference[name]
            if steady := output.signal.steady - output.roles.fixed:
                is_whole = (
                    output.roles.pieces is None or np.isin(output.roles.pieces, [*steady]).all()
                )
                what = "output" if is_whole else "a piece of output"
                faults.append(f"{what} '{name}' is the same in every sample")
    remedy = Message("add samples that change it, or leave it out with ", Option("outputs"))
    _refuse(conversion, [(fault, remedy) for fault in faults])
