"""Collects the steps of a model, and the statements that call them."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass

from tosa_tools.devices.cpu import library
from tosa_tools.devices.cpu.memory import Buffer, plan_arena
from tosa_tools.devices.cpu.steps import Call
from tosa_tools.devices.cpu.syntax import c_type, initializer, string_literal
from tosa_tools.ir.provenance import Origin
from tosa_tools.support.errors import CompilationError

_MOST_STATEMENTS, _LARGEST_ARENA = 200_000, 2**31 - 1
_MOST_NAMED = 3


@dataclass(frozen=True)
class Pointer:
    buffer: Buffer
    is_written: bool = False


Part = str | Pointer


@dataclass(frozen=True)
class Code:
    """Holds the parts of a C file. The body reads `memory`, `inputs` and `outputs`."""

    definitions: list[str]
    body: list[str]
    constant_bytes: int


class Program:
    def __init__(self) -> None:
        self._steps: dict[str, str] = {}  # Equal steps, as those of a sequence, are written once.
        self._statements: list[list[Part]] = []
        self._buffers: dict[Buffer, None] = {}
        self._time, self._depth = 0, 0
        self.origins: Sequence[Origin] = ()  # The nodes that the next steps are named after.

    @property
    def is_empty(self) -> bool:
        return not self._statements

    def use(self, buffers: Iterable[Buffer]) -> None:
        for buffer in buffers:
            self._buffers[buffer] = None
            buffer.first, buffer.last = self._time if buffer.first < 0 else buffer.first, self._time

    def statement(self, *parts: Part) -> None:
        if len(self._statements) >= _MOST_STATEMENTS:
            raise CompilationError(f"its C would have over {_MOST_STATEMENTS:,} statements")
        self._time += 1
        self.use(part.buffer for part in parts if isinstance(part, Pointer))
        self._statements.append(["    " * self._depth, *parts])

    def call(self, call: Call, *more: str) -> None:
        name = self._steps.setdefault(call.text, f"step{len(self._steps)}")
        self.invoke(name, *(Pointer(*each) for each in call.buffers.items()), *more)

    def invoke(self, function: str, *arguments: Part) -> None:
        nodes = ", ".join(string_literal(x.node[-60:]) for x in self.origins[:_MOST_NAMED])
        listed = [part for argument in arguments for part in (", ", argument)][1:]
        self.statement(f"{function}(", *listed, f"); /* {nodes} */" if nodes else ");")

    @contextmanager
    def block(self, *head: Part) -> Iterator[None]:
        self.statement(*head, " {")
        self._depth += 1
        yield
        self._depth -= 1
        self.statement("}")

    @contextmanager
    def loop(self, head: str, keeps_all: bool = False) -> Iterator[None]:
        """What came before is needed in every turn. With `keeps_all`, so is all else."""
        start = self._time + 1
        with self.block(head):
            yield
        for buffer in (x for x in self._buffers if x.last >= start):
            if keeps_all or buffer.first < start:
                buffer.first, buffer.last = min(buffer.first, start), self._time

    def plan(self) -> int:
        """Place the buffers, and return the arena's size."""
        size = plan_arena([buffer for buffer in self._buffers if buffer.is_in_arena])
        if size > _LARGEST_ARENA:
            raise CompilationError(f"its arena would take {size:,} bytes")
        return size

    def code(self) -> Code:
        constants = {x: x.data for x in self._buffers if x.data is not None}
        names = {buffer: f"table{index}" for index, buffer in enumerate(constants)}

        def spelled(part: Part) -> str:
            if isinstance(part, str):
                return part
            buffer, kind = (
                part.buffer,
                f"{'const ' * (not part.is_written)}{c_type(part.buffer.dtype)}",
            )
            place = buffer.port or f"(void *)(memory + {buffer.offset})"
            return names.get(buffer) or f"({kind} *){place}"

        body = ["".join(map(spelled, parts)) for parts in self._statements]
        steps = [f"STEP {name}{text}\n" for text, name in self._steps.items()]
        tables = [
            f"static const {c_type(x.dtype)} {names[x]}[] = {initializer(data)};\n"
            for x, data in constants.items()
        ]
        kernels = library.needed_by("\n".join([*steps, *body]))
        return Code([*kernels, *tables, *steps], body, sum(x.nbytes for x in constants))
