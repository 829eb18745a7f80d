"""Shows what `--quantize auto`, `--float16` and `--accelerator` chose."""

from collections import Counter
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

from tosa_tools.cli.display import counted, format_size
from tosa_tools.cli.terminal import say, say_table
from tosa_tools.options import with_flags

if TYPE_CHECKING:
    from tosa_tools.search.log import Alternative

_LOSSLESS_DB = 100
_MOST_LISTED = 10
_FP32_REASONS = {
    "operator": "as FP16 is unsafe for such arithmetic",
    "range": "for the measured range",
    "accuracy": "for the measured accuracy",
}


def show_search(precision: Mapping[str, Any], widened: Sequence[Mapping[str, Any]]) -> None:
    layers = Counter(node["weight_bits"] for node in precision.values() if node["weight_bits"])
    if layers:
        counts = (f"{bits} bits in {counted(layers[bits], 'node')}" for bits in sorted(layers))
        say(f"  weights: {', '.join(counts)}")
    if not widened:
        say("  Nothing needed more than 8 bits.")
        return
    say("  Widened, with what the outputs would reach if that alone had 8 bits:")
    for each in widened[:_MOST_LISTED]:
        snr_db = each["snr_db_at_8_bits"]
        narrow = f"or about {snr_db:.0f} dB" if snr_db < _LOSSLESS_DB else "or no loss"
        say(f"    {each['what']}: {each['bits']} bits, {narrow}")
    if len(widened) > _MOST_LISTED:
        say(f"    and {len(widened) - _MOST_LISTED} more, which --json lists")


def show_fp32_nodes(nodes: Sequence[Mapping[str, Any]]) -> None:
    for reason, words in _FP32_REASONS.items():
        if types := Counter(node["op_type"] for node in nodes if node["reason"] == reason):
            listed = [f"{count} {name}" for name, count in types.most_common(_MOST_LISTED)]
            if len(types) > _MOST_LISTED:
                listed.append("...")
            say(f"  FP32 {words}: {', '.join(listed)}")


def show_speed(summary: Mapping[str, Any]) -> None:
    if names := Counter(rewrite["name"] for rewrite in summary["rewrites"]):
        listed = (
            name if count == 1 else f"{name} ({count} times)" for name, count in names.items()
        )
        say(f"  Exact rewrites: {', '.join(listed)}")
    if summary["cycles"] is not None:
        sram, flash = (format_size(summary[f"{memory}_bytes"]) for memory in ("sram", "flash"))
        figures = f"{summary['cycles']:,} cycles, {sram} of SRAM, {flash} of flash"
        say(f"  Vela's estimate, best of {counted(len(summary['trials']), 'file')}: {figures}")


def show_alternatives(alternatives: Sequence["Alternative"]) -> None:
    if len(alternatives) < 2:
        return
    rows: list[Sequence[object]] = [("accuracy", "cycles", "SRAM", "flash", "", "flags")]
    for each in alternatives:
        cycles, *memories = vars(each.cost).values()
        state = (
            "this file"
            if each.is_chosen
            else "misses " * bool(each.misses) + ", ".join(each.misses)
        )
        sizes = map(format_size, memories)
        rows.append((each.accuracy, f"{cycles:,}", *sizes, state, with_flags(each.flags)))
    say("Alternatives", "bold")
    say_table(rows, ["dim", *("bold" if each.is_chosen else None for each in alternatives)])
