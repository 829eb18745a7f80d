"""Shows what `--quantize auto` chose."""

from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any

from tosa_tools.cli.common import say
from tosa_tools.cli.display import counted

_MOST_LISTED = 10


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
        say(f"    {each['what']}: {each['bits']} bits, or about {each['snr_db_at_8_bits']:.0f} dB")
    if len(widened) > _MOST_LISTED:
        say(f"    and {len(widened) - _MOST_LISTED} more, which --json lists")
