"""Moves reshapes down past elementwise operators, so that they meet and cancel."""

from math import prod

from tosa_tools.ir.builder import constant
from tosa_tools.ir.editing import Editor
from tosa_tools.ir.graph import Block, Operator, Value
from tosa_tools.passes.rewriting import rewrite
from tosa_tools.spec.declaration import Trait
from tosa_tools.spec.types import Shape


def _constant_for(value: Value, shape: Shape, earlier: Shape) -> Value | None:
    """Reshape a constant that broadcasts against `shape` to do the same against `earlier`.

    Return None if that is not possible.
    """
    assert value.data is not None
    leading = next((axis for axis, size in enumerate(value.shape) if size > 1), value.rank)
    if value.shape[leading:] != shape[leading:]:
        return None
    for axis in range(len(earlier), -1, -1):
        if prod(earlier[axis:]) == value.size:
            return constant(value.data.reshape((1,) * axis + earlier[axis:]), value.dtype)
    return None


def _sink(editor: Editor, operator: Operator) -> Value | None:
    if not any(value.made_by("RESHAPE") for value in operator.inputs):
        return None
    if not operator.has(Trait.ELEMENTWISE) or operator.attributes.get("per_channel"):
        return None
    shape, operands = operator.output.shape, operator.data_inputs
    sources = {
        value: reshape.inputs[0]
        for value in operands
        if (reshape := value.made_by("RESHAPE")) and value.shape == shape
    }
    # One reshape is added, so at least one must go.
    if not any(editor.use_count(value) <= operands.count(value) for value in sources):
        return None
    earlier, moved = next(iter(sources.values())).shape, []
    for value in operands:
        source = sources.get(value) if value.data is None else _constant_for(value, shape, earlier)
        if source is None or (value.data is None and source.shape != earlier):
            return None
        moved.append(source)
    return editor.reshape(editor.copy(operator, *moved), shape)


def sink_reshapes(block: Block) -> None:
    rewrite(block, _sink)
