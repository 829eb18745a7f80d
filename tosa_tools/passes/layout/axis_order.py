"""Chooses the order of axes for each group of operators that would work in any order.

Lowerings wrap NHWC operators in plain transposes. A connected group of operators between them
is moved into the order that leaves the fewest bytes to transpose at its border. The transposes
that this makes redundant are left for `collapse_shuffles`.
"""

from collections.abc import Iterator, Mapping, Sequence

from tosa_tools.ir.builder import shape_constant
from tosa_tools.ir.editing import Editor
from tosa_tools.ir.graph import Block, Operator, Value
from tosa_tools.ir.groups import connected_groups
from tosa_tools.ir.shuffle import Shuffle, invert
from tosa_tools.passes.layout.shuffles import last_shuffle
from tosa_tools.passes.rewriting import rewrite
from tosa_tools.spec.declaration import Trait
from tosa_tools.spec.types import DType

Perm = tuple[int, ...]
Users = Mapping[Value, Sequence[Operator | None]]  # None stands for the block's outputs.
_ANY_ORDER = Trait.ELEMENTWISE | Trait.ALONG_AXIS | Trait.PER_AXIS


def _takes_any_order(operator: Operator) -> bool:
    if not operator.has(_ANY_ORDER) or operator.attributes.get("per_channel"):
        return False
    return operator.output.rank > 1


def _wanted_orders(
    value: Value, readers: Sequence[Operator | None], users: Users
) -> Iterator[Shuffle]:
    """Yield the reordering that each consumer applies to the value, looking through reshapes."""
    for reader in readers:
        if reader and reader.kind == "RESHAPE":
            yield from _wanted_orders(reader.output, users.get(reader.output, ()), users)
        else:
            yield (reader and reader.shuffle) or Shuffle()


class _Border:
    """Holds the values that enter and leave a group, and the axis orders worth trying for it."""

    def __init__(self, group: Sequence[Operator], users: Users) -> None:
        inside, made = set(group), {operator.output: None for operator in group}
        read = {v: None for op in group for v in op.data_inputs if v.data is None and v not in made}
        # For each value, the orders in which it arrives or is wanted.
        self.arrivals: dict[Value, set[Shuffle]] = {}
        self.departures: dict[Value, set[Shuffle]] = {}
        self.candidates = {tuple(range(group[0].output.rank)): None}
        for value in read:
            if transpose := value.made_by("TRANSPOSE"):
                self.candidates[invert(transpose.attributes["perms"])] = None
            self.arrivals[value] = {last_shuffle(value)[1].inverse}
            outside = [reader for reader in users[value] if reader not in inside]
            self.arrivals[value].update(_wanted_orders(value, outside, users))
        for value in made:
            if outside := [reader for reader in users.get(value, ()) if reader not in inside]:
                self.departures[value] = set(_wanted_orders(value, outside, users))
                for reader in outside:
                    if reader and reader.kind == "TRANSPOSE":
                        self.candidates[reader.attributes["perms"]] = None
        for value, orders in (*self.arrivals.items(), *self.departures.items()):
            perms = (order.as_perm(value.shape) for order in orders)
            self.candidates |= dict.fromkeys(sorted(perm for perm in perms if perm))

    def cost(self, perm: Perm) -> tuple[int, int, int]:
        """Return the cost of running the group in this axis order, as a tuple to minimise.

        It holds the bytes to transpose, the number of transposes, and how many of those are on the
        group's inputs. So in a tie, a scale stays next to the convolution before it, which can
        absorb it.
        """
        moved = [
            v for v, orders in self.arrivals.items() if Shuffle.of(v.shape, perm) not in orders
        ]
        on_arrival = len(moved)
        for value, orders in self.departures.items():
            moved += [value] * len(orders - {Shuffle.of(value.shape, perm)})
        return sum(value.dtype.byte_size(value.size) for value in moved), len(moved), on_arrival


def _reordered(editor: Editor, operator: Operator, inputs: list[Value], perm: Perm) -> Value:
    if operator.has(Trait.ALONG_AXIS):
        return editor.copy(operator, *inputs, axis=perm.index(operator.attributes["axis"]))
    if operator.has(Trait.PER_AXIS):
        for setting in operator.inputs[1:]:
            if setting.dtype is DType.SHAPE and setting.data is not None:
                entries = setting.data.reshape(len(perm), -1)[list(perm)]
                inputs.append(shape_constant(entries.ravel().tolist()))
    return editor.copy(operator, *inputs)


def choose_layouts(block: Block) -> None:
    if not any(operator.kind == "TRANSPOSE" for operator in block.operators):
        return
    users: dict[Value, list[Operator | None]] = {v: [*ops] for v, ops in block.users().items()}
    for value in block.outputs:
        users.setdefault(value, []).append(None)
    chosen: dict[Operator, Perm] = {}
    for group in connected_groups(filter(_takes_any_order, block.operators), lambda _: True):
        border = _Border(group, users)
        if (best := min(border.candidates, key=border.cost)) != tuple(range(len(best))):
            chosen |= dict.fromkeys(group, best)
    in_order: dict[tuple[Value, Perm], Value] = {}

    def rule(editor: Editor, operator: Operator) -> Value | None:
        if (perm := chosen.get(operator)) is None:
            return None
        for value in operator.data_inputs:
            if (value, perm) not in in_order:
                in_order[value, perm] = editor.transpose(value, perm)
        result = _reordered(
            editor, operator, [in_order[v, perm] for v in operator.data_inputs], perm
        )
        restored = editor.transpose(result, invert(perm))
        in_order[restored, perm] = result
        return restored

    rewrite(block, rule)
