"""Walks a graph, and has its operators, loops and conditions written as C."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from math import inf, prod

from tosa_tools.devices.cpu import stores
from tosa_tools.devices.cpu.expressions import SELECT, Expression, Tensor, in_order, load
from tosa_tools.devices.cpu.fusion import fused_values, is_expression
from tosa_tools.devices.cpu.limits import require_translatable
from tosa_tools.devices.cpu.memory import ALIGNMENT, Buffer, View
from tosa_tools.devices.cpu.operators import Operators, constant_view, new_view
from tosa_tools.devices.cpu.program import Pointer, Program
from tosa_tools.devices.cpu.windows import KERNELS, sliding_rows
from tosa_tools.ir.graph import Block, Graph, Operator, Value
from tosa_tools.spec.types import Array, DType

_DEEPEST_EXPRESSION, _LONGEST_CASCADE = 48, 24
_CASCADED_SHARES = 2, 4, 8, 32  # Of the plain arena: the largest picture that is held whole.


@dataclass(frozen=True)
class Offloaded:
    """Describes a function that computes a CUSTOM operator in the start of the arena."""

    function: str  # It takes `memory`, and returns 0 or an error code.
    size: int
    inputs: Sequence[int | None]  # The offsets. An input that it never reads has none.
    outputs: Sequence[int | Array]  # An output may be a constant.


def translate(
    graph: Graph, offloaded: Mapping[Operator, Offloaded] | None = None, enough: int = 0
) -> tuple[Program, int]:
    """Return the program and its arena's size. Layers run row by row, unless that is `enough`."""
    require_translatable(graph, offloaded or ())

    def planned(largest: float) -> tuple[Program, int]:
        walk = _Walk(graph, Program(), offloaded or {}, largest)
        ports = [
            [
                View.of(Buffer(x.dtype, x.size, port=f"{role}[{i}]"), x.shape)
                for i, x in enumerate(values)
            ]
            for role, values in (("inputs", graph.main.inputs), ("outputs", graph.main.outputs))
        ]
        walk.store_all(walk.run(graph.main, [*map(Tensor.of, ports[0])]), ports[1])
        return walk.program, walk.program.plan()

    best = plain = planned(inf)
    pictures = (op.inputs[0] for op in graph.operators() if op.kind in KERNELS and sliding_rows(op))
    sizes = {x.dtype.byte_size(x.size) for x in pictures if x.shape[1] > 1 and x.producer}
    for share in _CASCADED_SHARES:
        if best[1] > enough and (larger := {x for x in sizes if x > plain[1] / share}):
            best, sizes = min(best, planned(plain[1] / share), key=lambda x: x[1]), sizes - larger
    return best[0], max(best[1], ALIGNMENT)  # C has no empty array.


class _Walk:
    def __init__(
        self,
        graph: Graph,
        program: Program,
        offloaded: Mapping[Operator, Offloaded],
        largest: float,
    ) -> None:
        self._graph, self.program = graph, program
        self._offloaded, self._largest = offloaded, largest
        self._constants: dict[Value, Tensor] = {}

    def store_all(self, tensors: Sequence[Tensor], views: Sequence[View]) -> None:
        for tensor, view in zip(tensors, views, strict=True):
            stores.store(self.program, tensor, view)

    def run(self, block: Block, inputs: Sequence[Tensor], fuses_all: bool = False) -> list[Tensor]:
        """Return the outputs, which may be yet to be computed."""
        tensors = dict(zip(block.inputs, inputs, strict=True))
        fused, users = fused_values(block), block.users()

        def tensor_of(value: Value) -> Tensor:
            if value.data is not None and value not in self._constants:
                self._constants[value] = Tensor.of(constant_view(value.data, value.dtype))
            return tensors[value] if value.data is None else self._constants[value]

        operators = Operators(self.program, tensor_of)
        for operator in (op for op in block.operators if op.kind not in ("CONST", "CONST_SHAPE")):
            self.program.origins = operator.origins or self.program.origins
            if operator.regions or operator.kind == "CUSTOM":
                results = self._call(operator, [*map(tensor_of, operator.inputs)], operators)
            else:
                results = operators.translate(operator)
            for y, x in zip(operator.outputs, results, strict=True):
                is_free = x.element.is_stored and not stores.pixels_in(x)
                if not (
                    is_free or ((fuses_all or y in fused) and x.element.depth < _DEEPEST_EXPRESSION)
                ):
                    readers = () if y in block.outputs else users.get(y, ())
                    x = Tensor.of(self._rows(y, x, readers) or operators.stored(x))
                tensors[y] = x
        return [*map(tensor_of, block.outputs)]

    def _rows(self, value: Value, x: Tensor, readers: Sequence[Operator]) -> View | None:
        """Hold only a few rows of a large picture, if one window slides over it."""
        if len(readers) != 1 or readers[0].inputs[0] is not value or readers[0].kind not in KERNELS:
            return None
        axis, is_large = sliding_rows(readers[0]), value.dtype.byte_size(value.size) > self._largest
        if not (axis and is_large and axis.span < axis.input and _cascade(x) < _LONGEST_CASCADE):
            return None
        size = axis.span * prod(x.shape[2:])
        return View.of(stores.Rows(x.dtype, size, tensor=x, origins=self.program.origins), x.shape)

    def _call(
        self, operator: Operator, inputs: list[Tensor], operators: Operators
    ) -> Sequence[Tensor]:
        if operator.kind == "CUSTOM":
            return self._offload(operator, inputs, operators)
        first, second = map(self._graph.blocks_by_name().__getitem__, operator.regions)
        if operator.kind == "WHILE_LOOP":
            return self._loop(first, second, inputs, operators)
        results = [new_view(y.dtype, y.shape) for y in operator.outputs]
        flag = Pointer(operators.copied(inputs[0]).buffer)
        for head, region in ((("if (*", flag, ")"), first), (("else",), second)):
            with self.program.block(*head):
                self.store_all(self.run(region, inputs[1:]), results)
        return [*map(Tensor.of, results)]

    def _loop(
        self, test: Block, body: Block, inputs: list[Tensor], operators: Operators
    ) -> Sequence[Tensor]:
        changing = [i for i, y in enumerate(body.outputs) if _source(y) is not body.inputs[i]]
        if len(changing) == 1 and (done := self._loop_by_element(test, body, inputs, *changing)):
            return done
        states = {i: operators.copied(inputs[i]) for i in changing}
        current = [Tensor.of(states[i]) if i in states else x for i, x in enumerate(inputs)]
        buffers = {view.buffer for view in states.values()}
        with self.program.loop("for (;;)"):
            flag = operators.copied(self.run(test, current)[0])
            self.program.statement("if (!*", Pointer(flag.buffer), ") break;")
            results = self.run(body, current)
            # No state may change before all the new ones are known.
            ready = [
                x
                if x.view and x.view.buffer not in buffers and not stores.pixels_in(x)
                else Tensor.of(operators.copied(x))
                for x in map(results.__getitem__, changing)
            ]
            self.store_all(ready, [*states.values()])
        return current

    def _loop_by_element(
        self, test: Block, body: Block, inputs: list[Tensor], index: int
    ) -> list[Tensor] | None:
        """Turn `while any(p(s)): s = select(p(s), f(s), s)` into a loop for each element of s.

        Each tree of a forest then takes only as many steps as its own path has.
        """
        start, current = inputs[index], [*inputs]
        current[index] = Tensor.of(new_view(start.dtype, start.shape))
        if not (turn := self._turn(test, body, current, index)):
            return None
        # Now that f's bounds are known, so are those of s, and its indices need no checks.
        ends = *start.element.bounds, *turn[1].bounds
        state = new_view(start.dtype, start.shape, (min(ends), max(ends)))
        current[index] = Tensor.of(state)
        turn = self._turn(test, body, current, index)
        assert turn
        stores.iterate(self.program, start, state, *turn)
        return current

    def _turn(
        self, test: Block, body: Block, current: list[Tensor], index: int
    ) -> tuple[Expression, Expression] | None:
        """Return p(s) and f(s), if the loop has that form."""
        each, reducing = _before_any(test.outputs[0])
        before = Block("", test.inputs, [each], [x for x in test.operators if x not in reducing])
        operators = (op for op in (*before.operators, *body.operators) if op.inputs)
        if not all(map(is_expression, operators)) or any(map(stores.pixels_in, current)):
            return None
        trial = _Walk(self._graph, Program(), {}, inf)
        trial._constants, state = self._constants, current[index].view
        (goes_on,) = trial.run(before, current, fuses_all=True)
        new = trial.run(body, current, fuses_all=True)[index]
        assert state
        is_select = new.element.formula == SELECT
        if not (trial.program.is_empty and is_select and goes_on.shape == state.shape):
            return None
        condition, changed, kept = new.element.operands
        reads = (x for x in in_order(new.element) if x.view and x.view.buffer is state.buffer)
        is_alone = condition is goes_on.element and {kept, *reads} == {load(state)}
        return (condition, changed) if is_alone else None

    def _offload(
        self, operator: Operator, inputs: list[Tensor], operators: Operators
    ) -> list[Tensor]:
        call = self._offloaded[operator]

        def placed(value: Value, at: int | Array) -> View:
            if not isinstance(at, int):
                return constant_view(at.view(value.dtype.numpy).reshape(value.shape), value.dtype)
            return View.of(Buffer(value.dtype, value.size, offset=at), value.shape)

        given = zip(inputs, operator.inputs, call.inputs, strict=True)
        views = {placed(value, at): x for x, value, at in given if at is not None}
        self.store_all([*views.values()], [*views])
        results = [*map(placed, operator.outputs, call.outputs)]
        self.program.statement(f"if ((status = {call.function}(memory))) return status;")
        scratch = Buffer(DType.INT8, call.size, offset=0)
        self.program.use([scratch, *(view.buffer for view in (*views, *results))])
        if operator is not next(reversed([*self._offloaded])):  # The next call needs that memory.
            results = [operators.copied(Tensor.of(view)) for view in results]
        return [*map(Tensor.of, results)]


def _cascade(x: Tensor) -> int:
    return 1 + max((_cascade(rows.tensor) for rows, _ in stores.rows_read_by(x)), default=0)


def _source(value: Value) -> Value:
    while copy := value.made_by("IDENTITY"):
        value = copy.inputs[0]
    return value


def _before_any(value: Value) -> tuple[Value, set[Operator]]:
    """Return the tensor of which any element makes this one true, and the operators between."""
    passed = set[Operator]()
    while step := value.made_by("REDUCE_ANY", "RESHAPE", "IDENTITY"):
        value, passed = step.inputs[0], passed | {step}
    return value, passed
