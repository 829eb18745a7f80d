"""Applies the upgrade rules to a block, and names and declares the values that they add."""

from collections import Counter
from dataclasses import replace
from itertools import count

from tosa_tools.ir.graph import Block, Operator, Value
from tosa_tools.serial.upgrade.operators import upgrade_operator
from tosa_tools.serial.upgrade.rewrite import OldBlock, Upgrade, UpgradeError
from tosa_tools.spec.operators import OPERATORS
from tosa_tools.spec.types import DType
from tosa_tools.support.diagnostics import Code, Diagnostic


def upgrade_block(source: OldBlock, diagnostics: list[Diagnostic]) -> list[Diagnostic]:
    """Upgrade a block in place, and return all its diagnostics at the operators' new positions.

    An operator that cannot be upgraded stays as it is, without attributes, and is reported.
    """
    block, diagnostics = source.block, list(diagnostics)
    reported, used = {diagnostic.index for diagnostic in diagnostics}, _used(block)
    upgraded, stand_ins = _Upgraded(block), list(block.operators)
    for index, old in enumerate(block.operators):
        try:
            operators = [old] if index in reported else _rewrite(source, old)
        except UpgradeError as error:
            diagnostics.append(
                Diagnostic(
                    error.code,
                    str(error),
                    operator=old.kind,
                    block=block.name,
                    index=index,
                    tensor=error.tensor,
                )
            )
            operators = [old]
        upgraded.add(old, operators)
        stand_ins[index] = operators[-1]
    read_out = {v: upgraded.read_out(v) for v in dict.fromkeys(block.outputs) if v.variable}
    block.operators, block.outputs = upgraded.operators, [read_out.get(v, v) for v in block.outputs]
    _drop_unread_constants(block, {stand_ins[f.index] for f in diagnostics if f.index is not None})
    gone = (used | set(upgraded.values)) - _used(block)
    block.values = [value for value in block.values + upgraded.values if value not in gone]
    _flatten_shapes(block)
    positions = {operator: index for index, operator in enumerate(block.operators)}
    return [
        diagnostic
        if diagnostic.index is None
        else replace(diagnostic, index=positions[stand_ins[diagnostic.index]])
        for diagnostic in diagnostics
    ]


def _rewrite(source: OldBlock, old: Operator) -> list[Operator]:
    for value in old.inputs + old.outputs:
        empty = value.dtype is not DType.SHAPE and min(value.shape, default=1) < 1
        if empty or value.dtype is DType.UNKNOWN:
            if old.kind in OPERATORS:
                return [old]  # The value has a diagnostic, and the validator skips its users.
            raise UpgradeError(Code.NO_UPGRADE, "is faulty, so this cannot be upgraded", value)
    op = Upgrade(source, old)
    if old.kind not in ("IDENTITY", "CONST"):  # In 1.0 only IDENTITY touches a variable.
        reads = {v: _stand_in(source, v) for v in old.inputs if v.variable}
        for variable, value in reads.items():
            op.emit("IDENTITY", [variable], value)
        op.inputs = [reads.get(value, value) for value in old.inputs]
        op.outputs = [_stand_in(source, v) if v.variable else v for v in old.outputs]
    upgrade_operator(op)
    for result, output in zip(op.outputs, old.outputs, strict=True):
        if result is not output:
            op.emit("IDENTITY", [result], output)
    return op.emitted


def _stand_in(source: OldBlock, variable: Value) -> Value:
    value = Value(variable.dtype, variable.shape)
    if variable in source.unsigned:
        source.unsigned.add(value)
    return value


class _Upgraded:
    """Collects the new list of operators, and the values that the file did not have."""

    def __init__(self, block: Block) -> None:
        self.operators: list[Operator] = []
        self.values: list[Value] = []
        self._known = _used(block)
        taken = {value.name for value in (*block.values, *self._known)}
        self._names = (name for n in count(1) if (name := f"upgrade_{n}") not in taken)

    def add(self, old: Operator, operators: list[Operator]) -> None:
        for operator in operators:
            for value in operator.inputs:
                if value not in self._known:
                    kind = "CONST_SHAPE" if value.dtype is DType.SHAPE else "CONST"
                    self._append(Operator(kind, [], [value]), old)
            self._append(operator, old)

    def read_out(self, variable: Value) -> Value:
        """Copy a variable that is a block output, because Arm's tools reject such an output.

        The copy takes over the variable's name.
        """
        copy = Operator("IDENTITY", [variable], [Value(variable.dtype, variable.shape)])
        self._append(copy, copy)
        variable.name, copy.output.name = copy.output.name, variable.name
        return copy.output

    def _append(self, operator: Operator, old: Operator) -> None:
        operator.location = old.location
        self.operators.append(operator)
        for value in operator.outputs:
            if is_new := value not in self._known:
                value.name = next(self._names)
                self._known.add(value)
                self.values.append(value)
            if is_new or value.producer is old:
                value.producer = operator


def _used(block: Block) -> set[Value]:
    used = {value for op in block.operators for value in op.inputs + op.outputs}
    return used.union(block.inputs, block.outputs)


def _drop_unread_constants(block: Block, reported: set[Operator]) -> None:
    """Remove unused constants, such as operands that became attributes.

    A constant with a diagnostic stays, so that it can be reported.
    """
    needed = {*block.users(), *block.inputs, *block.outputs}
    writers = Counter(value for operator in block.operators for value in operator.outputs)

    def is_unread(operator: Operator) -> bool:
        if operator.kind not in ("CONST", "CONST_SHAPE") or operator in reported:
            return False
        if operator.inputs or len(operator.outputs) != 1:
            return False
        value = operator.output
        return value.data is not None and value not in needed and writers[value] == 1

    block.operators = [operator for operator in block.operators if not is_unread(operator)]


def _flatten_shapes(block: Block) -> None:
    for value in block.values:
        if value.dtype is DType.SHAPE:
            value.shape = (value.size,)
            value.data = None if value.data is None else value.data.reshape(value.shape)
