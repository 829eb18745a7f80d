"""Formats the text that several commands print."""

import math
from collections.abc import Iterator
from typing import TYPE_CHECKING

from tosa_tools.cli.terminal import say, say_table

if TYPE_CHECKING:
    from tosa_tools.comparison.metrics import Extreme, OutputMetrics
    from tosa_tools.comparison.result import Result


def counted(count: int, noun: str) -> str:
    return f"{count} {noun}{'' if count == 1 else 's'}"


def format_size(size: int) -> str:
    for power, unit in ((30, "GiB"), (20, "MiB"), (10, "KiB")):
        if size >> power:
            return f"{size / (1 << power):.1f} {unit}"
    return counted(size, "byte")


def show_comparison(result: "Result") -> None:
    failed = [output for output in result.outputs if not output.ok]
    say(f"{result.headline} ({result.data})", "bold green" if result.ok else "bold red")
    if result.device:
        say(f"  device: {result.device}")
    if result.is_quantized:
        say(f"  conversion: {result.conversion}")
        say(f"  accuracy: {result.accuracy}")
    if result.classified:
        say(f"  {result.classified.answers.output}: {result.classified.summary}")
    heading = ("output", "shape", "max abs error", "max rel error", "SNR", "outside", "")
    styles = ["dim", *(None if output.ok else "red" for output in result.outputs)]
    say_table([heading, *map(_row, result.outputs)], styles)
    if result.samples > 1:
        say(f"  worst sample: {result.worst_sample}")
    if len(result.drift) > 1:
        _show_drift(result)
    for output in failed:
        say(f"{output.name}:", "bold")
        for line in _details(output, result.samples):
            say(f"  {line}")


def _show_drift(result: "Result") -> None:
    last, first = len(result.drift) - 1, result.first_failing_step
    steps = sorted({last * quarter // 4 for quarter in range(5)})
    say("Drift" if first is None else f"Drift, out of tolerance first at step {first}", "bold")
    rows = [
        (name, *(f"{result.drift[step].outputs[name].max_abs_error:.3g}" for step in steps))
        for name in result.drift[0].outputs
    ]
    heading = ("max abs error", *(f"step {step}" for step in steps))
    say_table([heading, *rows], ["dim", *[None] * len(rows)])


def _row(output: "OutputMetrics") -> tuple[object, ...]:
    if output.problem:
        return output.name, list(output.shape), "-", "-", "-", "-", output.verdict
    errors = (
        f"{e.error if e else 0:.3g}" for e in (output.largest_absolute, output.largest_relative)
    )
    snr = "-" if output.nan_mismatches or output.inf_mismatches else output.figure
    outside = f"{output.outside} of {output.elements}"
    return output.name, list(output.shape), *errors, snr, outside, output.verdict


def _details(output: "OutputMetrics", samples: int) -> Iterator[str]:
    if output.problem:
        yield f"the candidate gives {output.problem}"
        return
    if samples > 1 and output.failed_samples:
        yield f"{output.failed_samples} of {samples} samples fail; worst: {output.worst_sample}"
    extremes = {"absolute": output.largest_absolute, "relative": output.largest_relative}
    for kind, extreme in extremes.items():
        if extreme and extreme.error:
            yield f"largest {kind} error {_location(extreme, samples)}"
    for kind, count in (("NaN", output.nan_mismatches), ("infinity", output.inf_mismatches)):
        if count:
            yield f"{kind} mismatches: {counted(count, 'element')}"
    used, atol = output.tolerance, output.passing_atol
    hint = f"--atol {_rounded_up(atol)} would pass" if atol < math.inf else "none would pass"
    if output.is_inaccurate:
        yield f"it reaches {output.figure}, and must reach {output.floor}; see --min-snr"
        return
    whole = "" if used.min_snr_db is None else f", or an SNR of {used.min_snr_db:.0f} dB"
    yield f"tolerance: rtol {used.rtol:.3g}, atol {used.atol:.3g}{whole}; {hint}"


def _location(extreme: "Extreme", samples: int) -> str:
    sample = f" of {extreme.sample}" if samples > 1 else ""
    values = f"{extreme.candidate:.7g}, expected {extreme.reference:.7g}"
    return f"at {list(extreme.index)}{sample}: {values}"


def _rounded_up(value: float) -> str:
    from decimal import ROUND_CEILING, Context

    return f"{float(Context(2, ROUND_CEILING).create_decimal(value)):g}"
