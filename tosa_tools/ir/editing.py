"""Edits a block of a working graph, and keeps track of who uses each value."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from functools import cached_property
from typing import Self

from tosa_tools.ir.builder import Builder
from tosa_tools.ir.dead_code import has_effects
from tosa_tools.ir.graph import Block, Operator, Value

# How often each operator reads a value. None stands for the block's outputs.
Uses = dict[Operator | None, int]


class Editor(Builder):
    """Emits operators at an insertion point, and redirects the uses of values.

    Use it in a `with` statement. The block's list of operators changes only when that ends, so a
    pass can iterate over the list while it edits.
    """

    def __init__(self, block: Block) -> None:
        super().__init__()
        self.block = block
        self._inserted: dict[Operator | None, list[Operator]] = {}  # Before each; None is the end.
        self._anchor: Operator | None = None
        self._removed: set[Operator] = set()
        self._unused: set[Operator] = set()  # Still listed, but their inputs no longer count.

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.insert_before(None)
        if self._inserted or self._removed:
            listed: list[Operator] = []
            for anchor in (*self.block.operators, None):
                listed += self._inserted.get(anchor, ())
                if anchor is not None and anchor not in self._removed:
                    listed.append(anchor)
            self.block.operators = listed

    @cached_property
    def _uses(self) -> defaultdict[Value, Uses]:
        """Build the use lists on demand, since most passes find nothing to change."""
        uses = defaultdict[Value, Uses](dict)
        readers = [(operator, operator.inputs) for operator in self.block.operators]
        for user, values in (*readers, (None, self.block.outputs)):
            for value in values:
                counts = uses[value]
                counts[user] = counts.get(user, 0) + 1
        return uses

    def use_count(self, value: Value) -> int:
        """Count the operands and block outputs that are this value."""
        return sum(self._uses[value].values())

    def sole_use(self, value: Value, *kinds: str) -> Operator | None:
        """Return the value's producer, if it is of one of these kinds and the value has one use."""
        producer = value.made_by(*kinds)
        return producer if producer and self.use_count(value) <= 1 else None

    def sole_reader(self, value: Value) -> Operator | None:
        return next(iter(self._uses[value])) if self.use_count(value) == 1 else None

    def insert_before(self, anchor: Operator | None) -> None:
        """Move the insertion point before one of the block's operators, or with None to the end."""
        if self.operators:
            self._inserted.setdefault(self._anchor, []).extend(self.operators)
            self.operators = []
        self._anchor = anchor

    def insert_at_start(self) -> None:
        self.insert_before(next(iter(self.block.operators), None))

    def append(self, operator: Operator) -> Operator:
        self._add_uses(operator, operator.inputs)
        return super().append(operator)

    def copy(self, operator: Operator, *inputs: Value, **attributes: object) -> Value:
        """Emit an operator again, with other leading inputs or other attributes."""
        operands = [*inputs, *operator.inputs[len(inputs) :]]
        copy = self.make(
            operator.kind, operands, operator.output.dtype, operator.attributes | attributes
        )
        copy.origins, copy.annotations = operator.origins, operator.annotations
        return self.append(copy).output

    def set_inputs(self, operator: Operator, inputs: Sequence[Value]) -> None:
        if inputs != operator.inputs:
            self._add_uses(operator, inputs)
            self._drop_uses(operator, operator.inputs)
            operator.inputs = list(inputs)

    def set_output(self, index: int, value: Value) -> None:
        self._add_uses(None, [value])
        self._drop_uses(None, [self.block.outputs[index]])
        self.block.outputs[index] = value

    def set_result(self, operator: Operator, index: int, value: Value) -> None:
        """Make an operator compute `value` in place of one of its results. No use changes."""
        operator.outputs[index], value.producer = value, operator

    def replace_all_uses(self, old: Value, new: Value) -> None:
        for user, count in self._uses.pop(old, {}).items():
            self._add_uses(user, [new] * count)
            if user is None:
                self.block.outputs = [new if v is old else v for v in self.block.outputs]
            else:
                user.inputs = [new if v is old else v for v in user.inputs]

    def remove(self, operator: Operator) -> None:
        """Take one of the block's operators out. In the end, nothing may use its results."""
        self._removed.add(operator)
        self._drop_uses(operator, operator.inputs)

    def release_inputs(self, operator: Operator) -> list[Operator]:
        """Stop counting the uses by operators that only a removed one needed, and return those.

        They stay in the block until dead-code removal, and count again if they get a new user.
        """
        released = [operator]
        for user in released:
            for value in user.inputs:
                producer = value.producer
                if producer and producer not in self._unused and self._is_unused(producer):
                    self._unused.add(producer)
                    self._drop_uses(producer, producer.inputs)
                    released.append(producer)
        return released[1:]

    def _is_unused(self, operator: Operator) -> bool:
        return not (any(self._uses[value] for value in operator.outputs) or has_effects(operator))

    def _add_uses(self, user: Operator | None, values: Iterable[Value]) -> None:
        pending = [(user, value) for value in values]
        for reader, value in pending:
            counts = self._uses[value]
            counts[reader] = counts.get(reader, 0) + 1
            if (producer := value.producer) and producer in self._unused:
                self._unused.remove(producer)
                pending += [(producer, source) for source in producer.inputs]

    def _drop_uses(self, user: Operator | None, values: Iterable[Value]) -> None:
        for value in values:
            counts = self._uses[value]
            counts[user] -= 1
            if not counts[user]:
                del counts[user]
