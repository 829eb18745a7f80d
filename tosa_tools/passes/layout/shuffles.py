"""Collapses sequences of reshapes and transposes."""

from tosa_tools.ir.builder import Builder, constant
from tosa_tools.ir.editing import Editor
from tosa_tools.ir.graph import Block, Operator, Value
from tosa_tools.ir.shuffle import Shuffle, invert
from tosa_tools.passes.rewriting import rewrite
from tosa_tools.spec.profiles import LEVEL_8K
from tosa_tools.spec.types import Shape


def before_reshapes(value: Value) -> Value:
    while reshape := value.made_by("RESHAPE"):
        value = reshape.inputs[0]
    return value


def last_shuffle(value: Value) -> tuple[Value, Shuffle]:
    """Return the input and the reordering of the TRANSPOSE that a value comes from.

    Reshapes are looked through. If there is no TRANSPOSE, return the value before the reshapes, and
    the identity.
    """
    value = before_reshapes(value)
    transpose = value.made_by("TRANSPOSE")
    if transpose is None:
        return value, Shuffle()
    return transpose.inputs[0], Shuffle.of(transpose.inputs[0].shape, transpose.attributes["perms"])


def _direct_perm(source: Shape, shuffle: Shuffle, target: Shape) -> list[int] | None:
    """Return the permutation of a single TRANSPOSE that gives exactly the target shape, or None."""
    perm = shuffle.as_perm(source)
    if perm is None or len(source) != len(target):
        return None
    moving = [axis for axis in perm if source[axis] > 1]
    if [source[axis] for axis in moving] != [size for size in target if size > 1]:
        return None
    ones = [axis for axis, size in enumerate(source) if size == 1]
    return [(moving if size > 1 else ones).pop(0) for size in target]


def _emit(builder: Builder, source: Value, shuffle: Shuffle, target: Shape) -> Value | None:
    """Emit a shuffle with at most one TRANSPOSE and as few reshapes as possible.

    Return None if that would exceed the maximum rank.
    """
    if shuffle.is_identity:
        return builder.reshape(before_reshapes(source), target)
    for start in (before_reshapes(source), source):
        if direct := _direct_perm(start.shape, shuffle, target):
            return builder.transpose(start, direct)
    source = before_reshapes(source)
    if perm := shuffle.as_perm(source.shape):
        return builder.reshape(builder.transpose(source, perm), target)
    if back := shuffle.inverse.as_perm(target):
        return builder.transpose(builder.reshape(source, [target[i] for i in back]), invert(back))
    if len(shuffle.shape) > LEVEL_8K.rank:
        return None
    return builder.reshape(
        builder.transpose(builder.reshape(source, shuffle.shape), shuffle.perm), target
    )


def _collapse(editor: Editor, operator: Operator) -> Value | None:
    if (own := operator.shuffle) is None:
        return None
    given, target = operator.inputs[0], operator.output.shape
    source, earlier = last_shuffle(given)
    if operator.kind == "TRANSPOSE":
        if own.is_identity:
            return editor.reshape(before_reshapes(given), target)
        both = None if earlier.is_identity else earlier.then(own)
        return None if both is None else _emit(editor, source, both, target)
    if editor.sole_use(given, "TRANSPOSE"):
        for start in (before_reshapes(source), source):
            if direct := _direct_perm(start.shape, earlier, target):
                return editor.transpose(start, direct)
    return editor.reshape(before_reshapes(given), target) if given.made_by("RESHAPE") else None


def collapse_shuffles(block: Block) -> None:
    rewrite(block, _collapse)


def _absorb(editor: Editor, operator: Operator) -> Value | None:
    if operator.kind != "MATMUL" or (weights := operator.inputs[1].data) is None:
        return None
    left = operator.inputs[0]
    source, shuffle = last_shuffle(left)
    rows = left.size // left.shape[2]
    if shuffle.is_identity or (rows > 1 and (shuffle.perm[0] or shuffle.shape[0] % rows)):
        return None
    if editor.use_count(operator.inputs[1]) > 1:
        return None
    # Each row is shuffled alike, so the weights can be shuffled the other way instead.
    back = Shuffle((shuffle.shape[0] // rows, *shuffle.shape[1:]), shuffle.perm).inverse
    batch, _, columns = weights.shape
    moved = weights.reshape(batch, *back.shape, columns).transpose(
        0, *(i + 1 for i in back.perm), -1
    )
    return editor.copy(
        operator, editor.reshape(source, left.shape), constant(moved.reshape(weights.shape))
    )


def absorb_shuffles_into_weights(block: Block) -> None:
    """Remove a TRANSPOSE before a MATMUL by reordering the constant weights instead.

    Flattening a feature map for a dense layer then needs no TRANSPOSE.
    """
    rewrite(block, _absorb)
