"""Builds COND_IF and WHILE_LOOP by tracing Python functions.

Values that a body reads from outside become extra inputs of its region.
"""

from collections.abc import Callable, Sequence

from tosa_tools.frontend.errors import Unsupported
from tosa_tools.frontend.tensors.core import (
    Tensor,
    builder,
    facts,
    storage_type,
    working_in,
    workspace,
    wrap,
)
from tosa_tools.ir.editing import Editor
from tosa_tools.ir.graph import Block, Operator, Value

Body = Callable[..., Sequence[Tensor]]


def _trace(role: str, body: Body, like: Sequence[Tensor]) -> tuple[Block, Sequence[Tensor]]:
    """Trace `body` into a new region whose inputs have the types and shapes of `like`."""
    outer = workspace()
    inner = outer.nested()
    inputs = [Value(storage_type(x.dtype), x.shape) for x in like]
    with working_in(inner):
        results = body(*(wrap(value, x.dtype) for value, x in zip(inputs, like, strict=True)))
        outputs = [x.value for x in results]
    block = Block(f"{role}_{len(outer.regions)}", inputs, outputs, inner.builder.operators)
    outer.regions.append(block)
    return block, results


def _capture(*blocks: Block) -> list[Value]:
    """Give each block one more input for each outer value that any of them reads."""
    captured: dict[Value, None] = {}
    for block in blocks:
        own = {*block.inputs, *(value for op in block.operators for value in op.outputs)}
        read = [*(value for op in block.operators for value in op.inputs), *block.outputs]
        captured |= {value: None for value in read if value.data is None and value not in own}
    for block in blocks:
        passed = {value: Value(value.dtype, value.shape) for value in captured}
        block.inputs += passed.values()
        with Editor(block) as editor:
            for outer, inner in passed.items():
                editor.replace_all_uses(outer, inner)
    return list(captured)


def _require_same(what: str, some: Sequence[Tensor], others: Sequence[Tensor]) -> None:
    found = [", ".join(f"{x.dtype}{list(x.shape)}" for x in tensors) for tensors in (some, others)]
    if found[0] != found[1]:
        raise Unsupported(f"{what} must agree for TOSA, but are {found[0]} and {found[1]}")


def _call(kind: str, inputs: list[Value], like: list[Value], **regions: str) -> list[Value]:
    outputs = [Value(value.dtype, value.shape) for value in like]
    return builder().append(Operator(kind, inputs, outputs, regions, builder().origins)).outputs


def branch(condition: Tensor, if_true: Body, if_false: Body) -> list[Tensor]:
    first, results = _trace("then", if_true, ())
    second, others = _trace("else", if_false, ())
    _require_same("the results of the two branches", results, others)
    inputs = [condition.reshape().value, *_capture(first, second)]
    outputs = _call("COND_IF", inputs, first.outputs, then_graph=first.name, else_graph=second.name)
    return [wrap(value, x.dtype) for value, x in zip(outputs, results, strict=True)]


def while_loop(
    keep_going: Callable[..., Tensor],
    step: Body,
    state: Sequence[Tensor],
    limit: Tensor | None = None,
) -> list[Tensor]:
    """Emit a WHILE_LOOP, and return the final state.

    Both functions take the state's tensors as arguments. `limit` is the most iterations that
    `keep_going` allows, if that is known.
    """
    test, _ = _trace("while", lambda *current: [keep_going(*current).reshape()], state)
    body, results = _trace("do", step, state)
    _require_same("a loop's state before and after a step", state, results)
    inputs = [*(x.value for x in state), *_capture(test, body)]
    body.outputs += body.inputs[len(state) :]
    outputs = _call("WHILE_LOOP", inputs, inputs, cond_graph=test.name, body_graph=body.name)
    # Exporters write a loop without a limit as one with the largest int64.
    if limit is not None and (limit.data is None or abs(limit.data) < 2**31):
        assert outputs[0].producer
        facts().trip_limits[outputs[0].producer] = limit.source or limit.value
    return [wrap(value, x.dtype) for value, x in zip(outputs, state, strict=False)]
