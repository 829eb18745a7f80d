"""Removes a TILE that only spells out the broadcasting of an elementwise operator."""

from tosa_tools.ir.builder import shape_constant
from tosa_tools.ir.editing import Editor
from tosa_tools.ir.graph import Block, Operator, Value
from tosa_tools.passes.rewriting import rewrite
from tosa_tools.spec.declaration import Trait


def _before_broadcast(value: Value) -> Value:
    if (tile := value.made_by("TILE")) is None or tile.inputs[0].data is not None:
        return value
    sizes = zip(tile.inputs[0].shape, value.shape, strict=True)
    return tile.inputs[0] if all(before in (1, after) for before, after in sizes) else value


def _skip(editor: Editor, operator: Operator) -> Value | None:
    if not any(value.made_by("TILE") for value in operator.inputs):
        return None
    if not operator.has(Trait.ELEMENTWISE) or operator.attributes.get("per_channel"):
        return None
    if operator.kind == "TABLE":  # Its second operand is no data.
        return None
    operands = [_before_broadcast(value) for value in operator.data_inputs]
    if operands == operator.data_inputs:
        return None
    result, wanted = editor.copy(operator, *operands), operator.output.shape
    if result.shape == wanted:
        return result
    multiples = [after // before for before, after in zip(result.shape, wanted, strict=True)]
    return editor.emit("TILE", result, shape_constant(multiples))


def sink_broadcasts(block: Block) -> None:
    """Compute on the smaller tensor, and repeat the result if it still needs that."""
    rewrite(block, _skip)
