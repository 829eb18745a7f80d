"""Writes the page of operators from their registry: `python scripts/list_operators.py`."""

import textwrap
from collections.abc import Iterable
from pathlib import Path

from tosa_tools.frontend import lowerings
from tosa_tools.frontend.registry import LOWERINGS, NEWEST_OPSET, Lowering

PAGE = Path(__file__).parents[1] / "docs" / "reference" / "operators.md"

# Listed by hand, because the installed onnx decides which functions it knows. A test checks it.
EXPANDED = (
    "BlackmanWindow",
    "CausalConvWithState",
    "FlexAttention",
    "GroupedMatMul",
    "HammingWindow",
    "HannWindow",
    "LinearAttention",
    "LogCumSumExp",
    "NegativeLogLikelihoodLoss",
    "RotaryEmbedding",
    "SoftmaxCrossEntropyLoss",
    "Unpack",
)

_INTRODUCTION = f"""\
# ONNX operators

<!-- Written by scripts/list_operators.py. Change a lowering's `note`, and run that again. -->

`tosa-convert` takes these operators from opset 1 to opset {NEWEST_OPSET}. It handles each
attribute, or refuses the node and names the attribute.

- An input that decides a shape must follow from constants and shapes. `--const` makes a model's
  input a constant.
- A node that reads only constants is computed during conversion. That also holds for an operator
  that is not listed, if onnxruntime can run it and it draws no random numbers.
- Unique and some uses of NonZero give shapes that depend on values, which TOSA cannot express.
  The error lists the flags that [cut the model](recipes.md#convert-a-part) there.
- QONNX's operators are also taken from the domains `onnx.brevitas` and `finn.custom_op.general`.
"""

_FUNCTIONS = """\
## By expansion

A model's own functions are replaced by their bodies. So is an operator that ONNX defines as a
function, if the installed `onnx` knows it. These convert in that way:
"""


def _note(variants: list[Lowering]) -> str:
    notes = " ".join(dict.fromkeys(variant.note for variant in variants if variant.note))
    return notes.replace("|", "&#124;")


def _paragraph(names: Iterable[str]) -> list[str]:
    return [*textwrap.wrap(", ".join(names) + ".", 110), ""]


def render() -> str:
    lowerings.register_all()
    lines = [_INTRODUCTION]
    for domain in sorted({domain for domain, _ in LOWERINGS}):
        names = sorted((op_type for owner, op_type in LOWERINGS if owner == domain), key=str.lower)
        notes = {name: _note(LOWERINGS[domain, name]) for name in names}
        lines += [f"## {domain or 'ai.onnx'}", ""]
        if plain := [name for name in names if not notes[name]]:
            lines += _paragraph(plain)
        if rows := [f"| {name} | {note} |" for name, note in notes.items() if note]:
            lines += ["| With a limit | Limits and accuracy |", "|---|---|", *rows, ""]
    return "\n".join([*lines, _FUNCTIONS, *_paragraph(EXPANDED)])


if __name__ == "__main__":
    PAGE.write_text(render(), encoding="utf-8")
