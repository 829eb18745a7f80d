"""Gathers what the page of a comparison shows."""

import math
from typing import Any

from tosa_tools.comparison.result import Result
from tosa_tools.report.charts import ErrorPlot, Histogram, Series, histograms

Row = dict[str, Any]
_MOST_HISTOGRAMS, _MOST_DRIFTING = 4, 6


def facts_of(result: Result, reference: str, candidate: str) -> dict[str, Any]:
    """`reference` and `candidate` are the names that the page shows for the two."""
    layers = [layer.to_json() for layer in result.layers]
    worst_first = [x.name for x in sorted(result.outputs, key=lambda x: x.severity, reverse=True)]
    return {
        "result": result,
        "reference": reference,
        "candidate": candidate,
        "layers": layers,
        "relative_error": _relative_error,
        "layer_plot": _layer_plot(layers) if layers else None,
        "drift_plot": _drift_plot(result, worst_first) if result.drift else None,
        "histograms": _histograms(result, worst_first),
    }


def _relative_error(layer: Row, key: str) -> float | None:
    """Return a layer's RMS error relative to the RMS of its tensor.

    A layer without an SNR gives 0 if it is exact, None if it was not measured, and else infinity.
    """
    if key == "snr_db" and (layer["problem"] or layer["non_finite_mismatches"]):
        return math.inf
    if layer[key] is not None:
        return float(10 ** min(-layer[key] / 20, 300))
    largest: float | None = layer[key.replace("snr_db", "max_abs_error")]
    return math.inf if largest else largest


def _layer_plot(layers: list[Row]) -> ErrorPlot:
    so_far = Series("error so far", [_relative_error(x, "snr_db") for x in layers])
    own = Series("the layer's own", [_relative_error(x, "own_snr_db") for x in layers], False)
    return ErrorPlot([layer["node"] for layer in layers], [so_far, own])


def _drift_plot(result: Result, names: list[str]) -> ErrorPlot:
    series = [
        Series(name, [step.outputs[name].max_abs_error for step in result.drift])
        for name in names[:_MOST_DRIFTING]
    ]
    return ErrorPlot([str(step) for step in range(len(result.drift))], series)


def _histograms(result: Result, names: list[str]) -> dict[str, tuple[Histogram, Histogram] | None]:
    pairs = result.layer_arrays | {name: result.output_arrays[name] for name in names}
    alike = [name for name, (wanted, got) in pairs.items() if wanted.size == got.size]
    return {name: histograms(*pairs[name]) for name in alike[:_MOST_HISTOGRAMS]}
