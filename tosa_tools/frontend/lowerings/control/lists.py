"""Lowers the operators on sequences and optionals."""

from onnx import GraphProto, TypeProto

from tosa_tools.frontend import tensors as t
from tosa_tools.frontend.containers import Absent, Item, TensorList, only_tensors
from tosa_tools.frontend.errors import Malformed, require
from tosa_tools.frontend.lowerings.shape.gather import gather
from tosa_tools.frontend.node import Node
from tosa_tools.frontend.registry import lowering
from tosa_tools.frontend.tensors import Tensor
from tosa_tools.ir.budget import turns

_INSIDE = "Sequences and optionals cannot be inputs or outputs of the model."
_FIXED = "The position must be a constant."


def _tensors(sequence: Item) -> tuple[Tensor, ...]:
    if not isinstance(sequence, TensorList):
        raise Malformed("its first input must be a sequence")
    return sequence.tensors


def _position(position: Item | None, count: int, last: int) -> int:
    """Return a constant position in a sequence, counted from the start.

    `last` is both the highest position allowed and the default.
    """
    given = None if position is None else only_tensors([position], "the position")[0]
    index: int = last if given is None else given.item("the position")
    require(-count <= index <= last, f"position {index} is outside a sequence of {count}")
    return index + count if index < 0 else index


@lowering("SequenceEmpty", note=_INSIDE)
def sequence_empty(*, dtype: int = 1) -> TensorList:
    """Return an empty sequence. `dtype` is unused, as inserted tensors carry their own type."""
    return TensorList()


@lowering("SequenceConstruct", note=_INSIDE)
def sequence_construct(*tensors: Tensor) -> TensorList:
    return TensorList(tensors)


@lowering("SequenceLength", containers=True)
def sequence_length(sequence: Item) -> Tensor:
    return t.constant(len(_tensors(sequence)), "int64")


@lowering("SequenceInsert", containers=True, note=_FIXED)
def sequence_insert(sequence: Item, tensor: Item, position: Item | None = None) -> TensorList:
    held = _tensors(sequence)
    at = _position(position, len(held), len(held))
    return TensorList((*held[:at], *only_tensors([tensor], "an element"), *held[at:]))


@lowering("SequenceErase", containers=True, note=_FIXED)
def sequence_erase(sequence: Item, position: Item | None = None) -> TensorList:
    held = _tensors(sequence)
    at = _position(position, len(held), len(held) - 1)
    return TensorList((*held[:at], *held[at + 1 :]))


@lowering("SequenceAt", containers=True, note="At a run-time position, the shapes must all agree.")
def sequence_at(sequence: Item, position: Item) -> Tensor:
    held = _tensors(sequence)
    if isinstance(position, Tensor) and position.data is None and len({x.shape for x in held}) == 1:
        return gather(t.stack(held, 0), position.reshape())
    return held[_position(position, len(held), len(held) - 1)]


@lowering("SplitToSequence", note="The sizes must be constants.")
def split_to_sequence(
    x: Tensor, split: Tensor | None = None, *, axis: int = 0, keepdims: int = 1
) -> TensorList:
    size, sizes = x.shape[x.axis(axis)], [1] if split is None else split.integers("split")
    if split is None or not split.rank:
        require(sizes[0] > 0, "split must be positive")
        sizes = [min(sizes[0], size - start) for start in turns(range(0, size, sizes[0]))]
    require(sum(sizes) == size and min(sizes, default=0) >= 0, f"{sizes} does not split {size}")
    parts = t.split(x, axis, sizes)
    keeps = keepdims or split is not None
    return TensorList(tuple(part if keeps else t.squeeze(part, axis) for part in parts))


@lowering("ConcatFromSequence", containers=True)
def concat_from_sequence(sequence: Item, *, axis: int, new_axis: int = 0) -> Tensor:
    held = _tensors(sequence)
    require(held, "the sequence is empty")
    if new_axis:
        return t.stack(held, t.unsqueeze(held[0], 0).axis(axis))
    return t.concat(held, axis)


@lowering("SequenceMap", containers=True)
def sequence_map(node: Node, *inputs: Item, body: GraphProto) -> list[TensorList]:
    count = len(_tensors(inputs[0]))
    columns = [x.tensors if isinstance(x, TensorList) else (x,) * count for x in inputs]
    require({*map(len, columns)} == {count}, "the sequences differ in length")
    rows = [node.lower_graph(body, [x[i] for x in columns], None) for i in turns(range(count))]
    return [
        TensorList(tuple(only_tensors([row[index] for row in rows], "an element")))
        for index in range(len(body.output))
    ]


@lowering("Optional", containers=True, note=_INSIDE)
def optional(x: Item | None = None, *, type: TypeProto | None = None) -> Item:
    require(x is not None or type is not None, "it needs an input or a type")
    return Absent() if x is None else x


@lowering("OptionalHasElement", containers=True)
def optional_has_element(x: Item | None = None) -> Tensor:
    return t.constant(isinstance(x, Tensor | TensorList))


@lowering("OptionalGetElement", containers=True)
def optional_get_element(x: Item) -> Item:
    require(not isinstance(x, Absent), "the optional is empty")
    return x
