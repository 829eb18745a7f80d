"""Builds a graph from the plain tables of a 1.0 file, resolving names to values.

An error that the graph cannot represent is recorded as a diagnostic.
"""

from math import prod
from typing import Any

from tosa_tools.ir.graph import MAIN, Block, Graph, Operator, Value, Variable
from tosa_tools.serial import elements, record
from tosa_tools.serial.decoding import DamageError
from tosa_tools.serial.schema import Schema, Table
from tosa_tools.spec.operators import OPERATORS
from tosa_tools.spec.profiles import LEVEL_NONE
from tosa_tools.spec.types import Array, DType
from tosa_tools.support.diagnostics import Code, Diagnostic
from tosa_tools.support.files import Buffer

_DTYPES = {dtype.value: dtype for dtype in DType if dtype is not DType.UNKNOWN}
_MAX_SHAPE_ENTRIES = 2 * LEVEL_NONE.rank  # PAD's operand is the longest.
_MAX_BLOCK_NAME = 1024  # Every diagnostic repeats it.
_VARIABLE_TABLES = ("VariableReadAttribute", "VariableWriteAttribute")
_MAX_DATA_SHARING = 64  # All tensors together may refer to this many times the file's size.


def link(root: Table, schema: Schema, data: Buffer) -> Graph:
    stamp = root["version"]
    version = version_text(stamp)
    graph = Graph([], version=version)
    # Arm's tools stamp a 1.0 graph as a draft of 1.1, so there the content decides.
    if stamp["_minor"] != 0 and not (stamp["_minor"] == 1 and stamp["_draft"]):
        graph.diagnostics.append(Diagnostic(Code.VERSION, f"is stamped {version}, not 1.0"))
    store = DataStore(data)
    for region in root["regions"]:
        for index, table in enumerate(region["blocks"]):
            check_names(region["name"], table["name"])
            block = BlockLinker(table, schema, store, graph.diagnostics).block
            if index == 0 and region["name"] != block.name:
                block.region = region["name"]
            graph.blocks.append(block)
    ensure_entry_point(graph)
    graph.record, *_ = [record.restore(block) for block in graph.blocks]
    return graph


def ensure_entry_point(graph: Graph) -> None:
    """Report a file without blocks and add an empty one, so that `graph.main` always exists."""
    if not graph.blocks:
        graph.diagnostics.append(Diagnostic(Code.ENTRY_POINT, f"has no blocks, but needs '{MAIN}'"))
        graph.blocks.append(Block(MAIN))


def version_text(stamp: Table) -> str:
    return "{_major}.{_minor}.{_patch}".format(**stamp) + (" draft" if stamp["_draft"] else "")


def check_names(region: str, block: str) -> None:
    if max(len(region), len(block)) > _MAX_BLOCK_NAME:
        raise DamageError(f"a block's name has more than {_MAX_BLOCK_NAME} characters")


class DataStore:
    """Finds a tensor's bytes, inline or out of line."""

    def __init__(self, data: Buffer) -> None:
        self._data = data
        self._allowance = _MAX_DATA_SHARING * len(data)

    def bytes_of(self, table: Table) -> elements.Bytes:
        found: elements.Bytes = table["data"]
        if (start := table.get("offset", 0)) > 1:
            if (end := start + table["size"]) > len(self._data):
                raise DamageError(
                    f"the data of '{table['name']}' ends at byte {end}, "
                    f"outside its {len(self._data)} bytes; it may be cut short"
                )
            found = memoryview(self._data)[start:end]
        return self.counted(found)

    def counted(self, found: elements.Bytes) -> elements.Bytes:
        self._allowance -= len(found)
        if self._allowance < 0:
            raise DamageError("its offsets describe far more data than its size can hold")
        return found


class BlockLinker:
    """Builds one block. A value that cannot be decoded gets the type UNKNOWN and a diagnostic."""

    def __init__(
        self, table: Table, schema: Schema, store: DataStore, diagnostics: list[Diagnostic]
    ) -> None:
        self.block = block = Block(table["name"])
        self._schema, self._store, self._diagnostics = schema, store, diagnostics
        self._stored: dict[Value, elements.Bytes] = {}
        block.values = [*map(self._tensor, table["tensors"]), *map(self._shape, table["shapes"])]
        self._by_name = {value.name: value for value in reversed(block.values)}
        block.inputs = self._resolve(table["inputs"], "an input of the block")
        for operator in table["operators"]:
            block.operators.append(self._operator(operator))
        block.outputs = self._resolve(table["outputs"], "an output of the block")

    def _report(
        self, code: Code, message: str, tensor: str | None, kind: str | None = None
    ) -> None:
        """Add a diagnostic. With `kind`, it points to the operator that is being read."""
        index = len(self.block.operators) if kind else None
        self._diagnostics.append(
            Diagnostic(
                code, message, operator=kind, block=self.block.name, index=index, tensor=tensor
            )
        )

    def _unusable(self, table: Table, code: Code, message: str) -> Value:
        self._report(code, message, table["name"])
        return Value(DType.UNKNOWN, (), table["name"])

    def _tensor(self, table: Table) -> Value:
        stored = self._store.bytes_of(table)
        if problem := _tensor_problem(table):
            return self._unusable(table, *problem)
        if table["type"] == DType.SHAPE:
            message = "is a tensor of type SHAPE, but belongs in the block's list of shapes"
            self._report(Code.DTYPE, message, table["name"])
            return self._shape(table | {"rank": max(prod(table["shape"]), 0)})
        value = Value(_DTYPES[table["type"]], table["shape"], table["name"])
        if table["variable"]:
            initial = self._unpack(value, stored) if stored else None
            value.variable = Variable(table["variable_name"] or value.name, initial)
        else:
            self._stored[value] = stored
        return value

    def _shape(self, table: Table) -> Value:
        if (count := table["rank"]) > _MAX_SHAPE_ENTRIES:
            message = (
                f"has {count} entries, but no level has use for more than {_MAX_SHAPE_ENTRIES}"
            )
            return self._unusable(table, Code.LEVEL, message)
        value = Value(DType.SHAPE, (count,), table["name"])
        self._stored[value] = self._store.bytes_of(table)
        return value

    def _unpack(self, value: Value, stored: elements.Bytes) -> Array | None:
        if value.dtype is not DType.SHAPE and min(value.shape, default=1) < 1:
            return None  # The validator reports the dimension.
        if problem := elements.length_problem(stored, value.dtype, value.shape):
            self._report(Code.DATA_LENGTH, problem, value.name)
            return None
        return elements.unpack(stored, value.dtype, value.shape)

    def _resolve(self, names: list[str], role: str, kind: str | None = None) -> list[Value]:
        for name in names:
            if name not in self._by_name:
                message = f"is {role}, but the block declares no such tensor or shape"
                if self.block.name != MAIN:
                    message += "; a region sees only what it is passed"
                self._report(Code.UNDEFINED_NAME, message, name, kind)
                self._by_name[name] = Value(DType.UNKNOWN, (), name)
        return [self._by_name[name] for name in names]

    def _operator(self, table: Table) -> Operator:
        kind = str(table["op"])
        inputs = self._resolve(table["inputs"], "an input", kind)
        outputs = self._resolve(table["outputs"], "an output", kind)
        operator = Operator(kind, inputs, outputs)
        operator.location = table["location"]["text"] if table["location"] else ""
        for value in outputs:
            if value.producer is None and value.variable is None:
                value.producer = operator
                if kind in ("CONST", "CONST_SHAPE") and value in self._stored:
                    value.data = self._unpack(value, self._stored[value])
        self._read_settings(operator, table)
        return operator

    def _read_settings(self, operator: Operator, table: Table) -> None:
        if (kind := operator.kind) in OPERATORS:
            self._read_attributes(operator, table)
        elif _is_named(table["op"]):
            self._report(Code.NEWER, f"{kind} is an operator of TOSA 1.1, not of 1.0", None, kind)
        else:
            self._report(Code.BAD_ENUM, f"the opcode is {kind}, which is no operator", None, kind)

    def _read_attributes(self, operator: Operator, table: Table) -> None:
        kind, names, enums = operator.kind, operator.spec.attributes, self._schema.enums
        wanted = enums["Attribute"].names[enums["Op"].numbers[kind]]
        found, stored = table["attribute_type"], table["attribute"]
        if kind == "IDENTITY" and found in _VARIABLE_TABLES:
            return  # This is how Arm's serializer writes an access to a variable.
        if found not in (wanted, "NONE") or (names and stored is None):
            what = "no attribute table" if found in (wanted, "NONE") else f"attribute table {found}"
            self._report(Code.ATTRIBUTE_TABLE, f"has {what}, but needs {wanted}", None, kind)
            return
        if kind == "CAST" and stored and stored["input_unsigned"]:
            self._report(Code.NEWER, "input_unsigned is of TOSA 1.1, not of 1.0", None, kind)
        for name in names:
            if (value := self._attribute(operator, name, stored[name])) is not None:
                operator.attributes[name] = value

    def _attribute(self, operator: Operator, name: str, stored: Any) -> Any:
        if name == "acc_type":
            return _DTYPES.get(stored, stored)
        if name in ("min_val", "max_val"):
            return self._bound(operator, name, stored)
        return bytes(self._store.counted(stored)) if isinstance(stored, memoryview) else stored

    def _bound(self, operator: Operator, name: str, stored: elements.Bytes) -> Any:
        if not operator.inputs or (dtype := operator.inputs[0].dtype) is DType.UNKNOWN:
            return None
        if problem := elements.length_problem(stored, dtype, ()):
            self._report(Code.DATA_LENGTH, f"{name} {problem}", None, operator.kind)
            return None
        return elements.unpack(stored, dtype, ())[()]


def _is_named(member: str | int) -> bool:
    return isinstance(member, str) and member != "UNKNOWN"


def _tensor_problem(table: Table) -> tuple[Code, str] | None:
    dtype, rank = table["type"], len(table["shape"])
    if not _is_named(dtype):
        return Code.BAD_ENUM, f"its type is {dtype}, which is no element type"
    if dtype not in _DTYPES:
        return Code.NEWER, f"{dtype} is a type of TOSA 1.1, not of 1.0"
    if table["block_shape"] != "UNKNOWN" or table["scale_type"] != "UNKNOWN":
        return Code.NEWER, "block scaling is of TOSA 1.1, not of 1.0"
    if table["is_unranked"]:
        return Code.DIMENSION, "is unranked, but every shape must be static"
    if rank > LEVEL_NONE.rank:
        return Code.LEVEL, f"has rank {rank}, but no level allows more than {LEVEL_NONE.rank}"
    return None
