"""Prints the per-layer results of `tosa-diff --layers`."""

import math
from collections.abc import Sequence
from typing import TYPE_CHECKING

from tosa_tools.cli.display import counted
from tosa_tools.cli.terminal import say, say_table

if TYPE_CHECKING:
    from tosa_tools.comparison.layers.metrics import Layer
    from tosa_tools.comparison.layers.report import LayerReport

_MOST_ROWS, _ROWS_AROUND, _MOST_RANKED, _MOST_NAMED = 40, 4, 10, 6
_STYLES = {"diverges": "red", "inherits": "yellow", "ok": None}


def show_layers(report: "LayerReport", outputs_match: bool) -> None:
    say()
    _show_table(report.layers)
    _show_skipped(report)
    if ranking := report.ranking[:_MOST_RANKED]:
        say("Noise that each layer adds, the most first", "bold")
        rows = [(x.node, x.op_type, _decibels(x.own_snr_db), _saturation(x)) for x in ranking]
        say_table(rows)
    show_divergence(report.first_divergence)
    if not report.first_divergence:
        say("No layer diverges", "bold green")
        if not outputs_match:
            say("  each is within its rounding; the outputs differ by what adds up or is amplified")
    if report.repro:
        say(f"Wrote {', '.join(map(str, report.repro))}")


def show_divergence(first: "Layer | None") -> None:
    if first:
        say(f"First divergence: {first.group.lead}, at tensor '{first.tensor}'", "bold red")
        say(f"  {_cause(first)}")
        if first.fused:
            say(f"  fused with it, and so also suspect: {_listed(first.fused)}")


def _show_table(layers: Sequence["Layer"]) -> None:
    shown = _chosen(layers)
    part = "" if len(shown) == len(layers) else f"; {len(shown)} are shown, and --json has all"
    say(f"{counted(len(layers), 'tensor')} compared{part}", "bold")
    heading = ("node", "type", "tensor", "max abs error", "SNR", "own SNR", "")
    say_table([heading, *map(_row, shown)], ["dim", *(_STYLES[x.status] for x in shown)])


def _chosen(layers: Sequence["Layer"]) -> Sequence["Layer"]:
    """Choose the layers to show in the table.

    If there are too many, keep those that diverge and the neighbours of the first of them. If none
    diverges, keep those with the lowest own SNR.
    """
    if len(layers) <= _MOST_ROWS:
        return layers
    if failed := [index for index, layer in enumerate(layers) if not layer.ok]:
        near = range(failed[0] - _ROWS_AROUND, failed[0] + _ROWS_AROUND + 1)
        kept = {*failed[:_MOST_ROWS], *near}
    else:
        own = [layer.own.snr_db if layer.own else math.inf for layer in layers]
        kept = set(sorted(range(len(layers)), key=own.__getitem__)[:_MOST_RANKED])
    return [layer for index, layer in enumerate(layers) if index in kept]


def _row(layer: "Layer") -> tuple[object, ...]:
    error = "-" if layer.problem else f"{layer.total.largest:.3g}"
    ratios = _decibels(layer.snr_db), _decibels(layer.own_snr_db)
    status = layer.status if layer.ok else layer.status.upper()
    return layer.node, layer.op_type, layer.tensor, error, *ratios, status


def _show_skipped(report: "LayerReport") -> None:
    for reason, text in (("fused", "fused with others"), ("folded", "folded to constants")):
        names = [
            node.origin.node + (f" (into {node.into})" if node.into else "")
            for node in report.not_compared
            if node.reason == reason
        ]
        if names:
            say(f"  not compared, {text}: {_listed(names)}")


def _cause(layer: "Layer") -> str:
    if layer.problem or layer.own is None:
        return f"the TOSA file gives {layer.problem}"
    start = "on the reference's own inputs,"
    if layer.own.mismatches:
        return f"{start} NaN or infinity mismatches: {counted(layer.own.mismatches, 'element')}"
    if layer.gain is not None:
        return f"{start} it gives {layer.gain:.3g} times the right result"
    if layer.offset is not None:
        return f"{start} it has an offset of {layer.offset:.3g}"
    return f"{start} it is off by up to {layer.own.largest:.3g} ({_decibels(layer.own_snr_db)})"


def _saturation(layer: "Layer") -> str:
    return f"{counted(layer.saturated, 'element')} out of range" if layer.saturated else ""


def _decibels(snr: float | None) -> str:
    if snr is None or snr == -math.inf:
        return "-"
    return "exact" if snr == math.inf else f"{snr:.1f} dB"


def _listed(names: Sequence[str]) -> str:
    more = f", and {len(names) - _MOST_NAMED} more" if len(names) > _MOST_NAMED else ""
    return ", ".join(names[:_MOST_NAMED]) + more
