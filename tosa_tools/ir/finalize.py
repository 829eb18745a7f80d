"""Finalises a working graph into the form that a file holds. The working graph is not changed."""

from collections import Counter
from collections.abc import Hashable

import numpy as np

from tosa_tools.ir.graph import Block, Graph, Operator, Value
from tosa_tools.spec.types import Array, DType

_SAMPLED_ELEMENTS = 256


class ConstantPool:
    """Finds the first constant with the same bits, without copying or hashing large ones whole."""

    def __init__(self) -> None:
        self._by_sample: dict[Hashable, list[Value]] = {}
        self._known: dict[Value, Value] = {}
        self._by_view: dict[Hashable, Value] = {}

    def first_like(self, value: Value) -> Value:
        if value not in self._known:
            self._known[value] = self._find(value)
        return self._known[value]

    def _find(self, value: Value) -> Value:
        assert value.data is not None
        small = value.data.size <= _SAMPLED_ELEMENTS
        if not small:  # An unrolled layer looks at the same weights in every step.
            view = value.dtype, value.shape, value.data.strides, value.data.ctypes.data
            if (earlier := self._by_view.setdefault(view, value)) is not value:
                return self._known[earlier]
        sample = value.data if small else value.data.flat[:: value.data.size // _SAMPLED_ELEMENTS]
        alike = self._by_sample.setdefault((value.dtype, value.shape, sample.tobytes()), [])
        for other in alike:
            assert other.data is not None
            if small or np.array_equal(_bits(other.data), _bits(value.data)):
                return other
        alike.append(value)
        return value


def _bits(array: Array) -> Array:
    return array.view(f"u{array.itemsize}")


def finalize(working: Graph) -> Graph:
    """Name and list every value, share equal constants, and drop the regions that nothing calls."""
    by_name = working.blocks_by_name()
    reached = [working.main]
    for block in reached:
        called = dict.fromkeys(name for operator in block.operators for name in operator.regions)
        reached.extend(by_name[name] for name in called)
    blocks = [_Finalizer(working.main, working.output_names).finalized]
    for block in dict.fromkeys(reached[1:]):
        blocks.append(
            _Finalizer(block, [f"result_{i}" for i in range(len(block.outputs))]).finalized
        )
    return Graph(blocks, working.record)


class _Finalizer:
    def __init__(self, working: Block, output_names: list[str]) -> None:
        self.finalized = Block(working.name)
        self._copies: dict[Value, Value] = {}
        self._pool = ConstantPool()
        self._counts = Counter[str]()
        self._taken = {*output_names, *(value.name for value in working.inputs)}
        results = list(zip(working.outputs, output_names, strict=True))
        self._wanted_names = dict(results[::-1])
        for value in working.inputs:
            self.finalized.inputs.append(self._copy(value, value.name or self._fresh("argument")))
        for operator in working.operators:
            self._add(operator)
        named: dict[str, Value] = {}
        for value, name in results:
            if name not in named:
                named[name] = self._result(value, name)
            self.finalized.outputs.append(named[name])

    def _fresh(self, stem: str) -> str:
        while True:
            self._counts[stem] += 1
            if (name := f"{stem}_{self._counts[stem]}") not in self._taken:
                self._taken.add(name)
                return name

    def _name_for(self, value: Value, kind: str) -> str:
        if value in self._wanted_names and not value.variable:
            return self._wanted_names[value]
        for label in value.labels:
            if label.shuffle.is_identity and not label.parts and label.tensor not in self._taken:
                self._taken.add(label.tensor)
                return label.tensor
        return self._fresh(kind.lower())

    def _copy(self, value: Value, name: str) -> Value:
        copy = Value(
            value.dtype, value.shape, name, value.data, labels=value.labels, variable=value.variable
        )
        self.finalized.values.append(copy)
        self._copies[value] = copy
        return copy

    def _append(self, operator: Operator) -> None:
        for output in operator.outputs:
            output.producer = operator
        self.finalized.operators.append(operator)

    def _operand(self, value: Value) -> Value:
        if value.data is not None:
            value = self._pool.first_like(value)
            if value not in self._copies:
                kind = "CONST_SHAPE" if value.dtype is DType.SHAPE else "CONST"
                self._append(Operator(kind, [], [self._copy(value, self._fresh(kind.lower()))]))
        elif value.variable and value not in self._copies:  # It is read before any write.
            self._copy(value, self._name_for(value, "variable"))
        return self._copies[value]

    def _add(self, operator: Operator) -> None:
        inputs = [self._operand(value) for value in operator.inputs]
        # A variable is one tensor, however often it is written.
        outputs = [
            self._copies.get(v) or self._copy(v, self._name_for(v, operator.kind))
            for v in operator.outputs
        ]
        self._append(
            Operator(operator.kind, inputs, outputs, operator.attributes, operator.origins)
        )

    def _result(self, value: Value, name: str) -> Value:
        """Return the block output named `name`.

        An input, a constant or a second name for a result goes through an IDENTITY.
        """
        source = self._operand(value)
        if source.name == name:
            return source
        result = Value(value.dtype, value.shape, name)
        self.finalized.values.append(result)
        origins = value.producer.origins if value.producer else ()
        self._append(Operator("IDENTITY", [source], [result], origins=origins))
        return result
