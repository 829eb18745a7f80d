"""Writes one step: a C function whose loops compute every element of a tensor."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass

from tosa_tools.devices.cpu.expressions import SELECT, Expression, in_order
from tosa_tools.devices.cpu.memory import Buffer, View, merged_axes
from tosa_tools.devices.cpu.syntax import c_type
from tosa_tools.spec.types import DType, Shape

# The branches of SELECT that an expression is computed in, from the outermost.
Branches = tuple[tuple[Expression, int], ...]


@dataclass(frozen=True)
class Call:
    """Holds a step's text from its parameters on, and what it is to be given."""

    text: str
    buffers: Mapping[Buffer, bool]  # Whether each is written.


class Step:
    def __init__(self) -> None:
        self._lines, self._depth, self._count = list[str](), 1, 0
        self._pointers: dict[Buffer, str] = {}
        self._written: set[Buffer] = set()
        self._terms: dict[Shape, list[str]] = {}  # Of the position, for each set of strides.
        self.locals: dict[Expression, str] = {}  # What a variable holds already.

    def fresh(self, stem: str) -> str:
        self._count += 1
        return f"{stem}{self._count}"

    def line(self, text: str) -> None:
        self._lines.append("    " * self._depth + text)

    @contextmanager
    def block(self, head: str) -> Iterator[None]:
        self.line(f"{head} {{")
        self._depth, outer = self._depth + 1, dict(self.locals)
        yield
        self._depth, self.locals = self._depth - 1, outer
        self.line("}")

    def pointer(self, buffer: Buffer, is_written: bool = False) -> str:
        self._written.update([buffer] * is_written)
        return self._pointers.setdefault(buffer, f"p{len(self._pointers)}")

    def start_of(self, view: View, is_written: bool = False) -> str:
        return self.pointer(view.buffer, is_written) + (f" + {view.start}" if view.start else "")

    def advance(self, strides: Shape, index: str, step: int) -> None:
        """Add an index to the position of the views with these strides."""
        terms = self._terms.setdefault(strides, [])
        terms += [index if step == 1 else f"{index} * {step}"] * bool(step)

    @contextmanager
    def loops(self, shape: Shape, strides: Iterable[Shape], axes: Sequence[int]) -> Iterator[str]:
        """Loop over some axes of the views with these strides. Give the innermost index."""
        every, outer = [*dict.fromkeys(strides)], {k: [*x] for k, x in self._terms.items()}
        sizes, steps = tuple(shape[a] for a in axes), [tuple(x[a] for a in axes) for x in every]
        with ExitStack() as stack:
            index = "0"
            for size, by_view in merged_axes(sizes, steps):
                index = self.fresh("i")
                stack.enter_context(
                    self.block(f"for (int32_t {index} = 0; {index} < {size}; ++{index})")
                )
                for each, step in zip(every, by_view, strict=True):
                    self.advance(each, index, step)
            yield index
        self._terms = outer

    def position(self, strides: Shape, *more: object) -> str:
        return " + ".join(map(str, [*self._terms.get(strides, ()), *filter(None, more)])) or "0"

    def element(self, view: View, *offset: str, is_written: bool = False) -> str:
        position = self.position(view.strides, view.start, *offset)
        return f"{self.pointer(view.buffer, is_written)}[{position}]"

    def compute(self, root: Expression) -> str:
        """Write the statements for an expression, and return its value's name.

        What only one branch of a SELECT needs is computed in that branch.
        """
        parts, homes = in_order(root), dict[Expression, Branches]({root: ()})
        for part in reversed(parts):
            for position, operand in enumerate(part.operands):
                is_branch = part.formula == SELECT and position > 0
                home = (*homes[part], (part, position)) if is_branch else homes[part]
                homes[operand] = _common_start(home, homes.get(operand, home))
        by_home: dict[Branches, list[Expression]] = {}
        for part in parts:
            by_home.setdefault(homes[part], []).append(part)
        self._write(by_home, ())
        return self.locals[root]

    def _write(self, by_home: Mapping[Branches, Sequence[Expression]], home: Branches) -> None:
        for part in by_home.get(home, ()):
            if part in self.locals:
                continue
            if part.is_stored and not part.view:
                self.locals[part] = part.formula
                continue
            name, kind = self.fresh("v"), c_type(part.dtype)
            if part.formula == SELECT:
                self.line(f"{kind} {name};")
                for position, head in ((1, f"if ({self.locals[part.operands[0]]})"), (2, "else")):
                    with self.block(head):
                        self._write(by_home, (*home, (part, position)))
                        self.line(f"{name} = {self.locals[part.operands[position]]};")
            else:
                self.line(f"const {kind} {name} = {self._value(part)};")
            self.locals[part] = name

    def _value(self, part: Expression) -> str:
        operands = [self.locals[operand] for operand in part.operands]
        if part.view:  # A caller or an NPU may store true as any byte but zero.
            return self.element(part.view, *operands) + " != 0" * (part.dtype is DType.BOOL)
        return f"({c_type(part.dtype)})({part.formula.format(*operands)})"

    def finished(self, *more: str) -> Call:
        buffers = {buffer: buffer in self._written for buffer in self._pointers}
        pointers = (
            f"{'' if buffers[x] else 'const '}{c_type(x.dtype)} *restrict {name}"
            for x, name in self._pointers.items()
        )
        return Call(
            "\n".join([f"({', '.join([*pointers, *more])})", "{", *self._lines, "}"]), buffers
        )


def _common_start(a: Branches, b: Branches) -> Branches:
    differing = (i for i, (x, y) in enumerate(zip(a, b, strict=False)) if x != y)
    return a[: next(differing, min(len(a), len(b)))]
