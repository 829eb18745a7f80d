"""Renders the result of a comparison as an HTML page."""

import math
from collections.abc import Callable, Iterator
from typing import Any

from tosa_tools.comparison.metrics import OutputMetrics
from tosa_tools.comparison.result import Result
from tosa_tools.report.charts import Series, error_plot, histograms
from tosa_tools.report.layout import document, figure_cell, name_cell, section, table
from tosa_tools.report.markup import Markup, shortened, tag

Row = dict[str, Any]
_MOST_HISTOGRAMS, _MOST_DRIFTING = 4, 6


def render(
    result: Result, reference: str, candidate: str, hidden: Callable[[str], str] = str
) -> str:
    """Return the page. `reference` and `candidate` are the names that it shows for the two.

    `hidden` takes private parts out of the texts that name files.
    """
    layers = [layer.to_json() for layer in result.layers]
    sections = [
        _header(result, reference, candidate, hidden),
        _layer_plot(result, layers),
        _drift_plot(result),
        section("Outputs", None, _output_table(result.outputs)),
        _histograms(result),
        section("Layers", "Click a heading to sort.", _layer_table(layers)) if layers else None,
    ]
    return document("tosa-diff", result.headline, sections)


def _header(result: Result, reference: str, candidate: str, hidden: Callable[[str], str]) -> Markup:
    pair = tag("code", candidate), " against ", tag("code", reference), f", on {result.data}."
    lines = [tag("p", *pair)]
    if result.is_quantized:
        lines.append(tag("p", f"Conversion: {result.conversion}. Accuracy: {result.accuracy}."))
    if first := result.first_divergence:
        node = f"{first.op_type} node ", tag("code", first.node)
        lines.append(tag("p", "First to diverge: ", *node, ", at ", tag("code", first.tensor), "."))
    if result.samples > 1:
        lines.append(
            tag("p", "Worst sample: ", tag("code", hidden(result.worst_sample or "")), ".")
        )
    lines += [tag("p", f"Preprocessing of {hidden(line)}") for line in result.preprocessing]
    lines += [
        tag("p", f"Warning: {hidden(warning)}", class_="warning") for warning in result.warnings
    ]
    return tag("header", tag("h1", result.headline), *lines, class_="pass" if result.ok else "fail")


def _relative(layer: Row, key: str) -> float | None:
    """Return a layer's RMS error relative to the RMS of its tensor.

    A layer without an SNR gives 0 if it is exact, None if it was not measured, and else infinity.
    """
    if key == "snr_db" and (layer["problem"] or layer["non_finite_mismatches"]):
        return math.inf
    if layer[key] is not None:
        return float(10 ** min(-layer[key] / 20, 300))
    largest: float | None = layer[key.replace("snr_db", "max_abs_error")]
    return math.inf if largest else largest


def _layer_plot(result: Result, layers: list[Row]) -> Markup | None:
    if not layers:
        return None
    series = [
        Series("error so far", [_relative(layer, "snr_db") for layer in layers]),
        Series("the layer's own", [_relative(layer, "own_snr_db") for layer in layers], False),
    ]
    tensors, first = [layer["tensor"] for layer in layers], result.first_divergence
    mark = None
    if first and first.tensor in tensors:
        mark = tensors.index(first.tensor), f"first to diverge: {shortened(first.node, 50)}"
    title = "Error along the layers"
    plot = error_plot(title, [layer["node"] for layer in layers], series, mark)
    note = "Relative to each tensor's size. A layer's own error is what it makes of exact inputs."
    return section(title, note, plot)


def _drift_plot(result: Result) -> Markup | None:
    if not result.drift:
        return None
    series = [
        Series(name, [step.outputs[name].max_abs_error for step in result.drift])
        for name in [output.name for output in _worst_first(result.outputs)][:_MOST_DRIFTING]
    ]
    first = result.first_failing_step
    mark = None if first is None else (first, f"out of tolerance first at step {first}")
    plot = error_plot("Drift over time", list(map(str, range(len(result.drift)))), series, mark)
    fed = ", ".join(f"{output} to {name}" for name, output in result.states.items())
    note = f"The largest absolute error at each step. Each model feeds back its own {fed}."
    return section("Drift over time", note, plot)


def _worst_first(outputs: list[OutputMetrics]) -> list[OutputMetrics]:
    return sorted(outputs, key=lambda output: output.severity, reverse=True)


def _histograms(result: Result) -> Markup | None:
    outputs = {o.name: result.output_arrays[o.name] for o in _worst_first(result.outputs)}
    pairs = result.layer_arrays | outputs
    alike = [(name, *pair) for name, pair in pairs.items() if pair[0].size == pair[1].size]
    if not (figures := [histograms(*each) for each in alike[:_MOST_HISTOGRAMS]]):
        return None
    colors = {"s0": "reference", "s1": "candidate", "s3": "difference"}
    keys = [tag("span", tag("i", class_=color), name) for color, name in colors.items()]
    legend = tag("span", *keys, "Heights are square roots of counts.", class_="legend")
    return section("Worst tensors", legend, tag("div", *figures, class_="histograms"))


def _decibels(snr_db: float | None) -> Markup:
    if snr_db is None or snr_db == -math.inf:
        return figure_cell(snr_db, "-")
    return figure_cell(snr_db, "exact" if snr_db == math.inf else f"{snr_db:.1f} dB")


def _output_table(outputs: list[OutputMetrics]) -> Markup:
    headings = "Output", "Shape", ">Max abs error", ">Max rel error", ">SNR", ">Outside"
    rows = [("ok" if output.ok else "differs", list(_output_cells(output))) for output in outputs]
    return table("outputs", [*headings, ">Passing atol", "Verdict"], rows)


def _output_cells(output: OutputMetrics) -> Iterator[Markup]:
    yield name_cell(output.name)
    yield tag("td", f"{output.dtype} {list(output.shape)}")
    for extreme in (output.largest_absolute, output.largest_relative):
        yield figure_cell(extreme.error if extreme else None)
    special = output.nan_mismatches + output.inf_mismatches
    if output.problem or special or output.agreement is None:
        yield _decibels(None if output.problem or special else output.snr_db)
    else:
        yield figure_cell(output.agreement, output.figure)
    yield figure_cell(output.outside, f"{output.outside} of {output.elements}")
    yield figure_cell(output.passing_atol)
    reason = output.problem or (special and f"NaN or infinity mismatches: {special}")
    yield tag("td", tag("b", output.verdict), f" {reason}" if reason else None)


def _layer_table(layers: list[Row]) -> Markup:
    rows = []
    for index, layer in enumerate(layers):
        fused = tag("small", f"fused with {', '.join(layer['fused'])}") if layer["fused"] else None
        cells = [figure_cell(index, str(index)), tag("td", layer["node"], fused, class_="name")]
        cells += [tag("td", layer["op_type"])]
        cells += [name_cell(layer["tensor"]), figure_cell(layer["max_abs_error"])]
        cells += [
            _decibels(math.inf if _relative(layer, key) == 0 else layer[key])
            for key in ("snr_db", "own_snr_db")
        ]
        rows.append((layer["status"], [*cells, tag("td", tag("b", layer["status"]))]))
    headings = ">#", "Node", "Type", "Tensor", ">Max abs error", ">SNR", ">Own SNR", "Verdict"
    return table("layers", headings, rows)
