"""Prepares a graph once, so that it can be run many times."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from tosa_tools.executor.binding import bind
from tosa_tools.executor.kernels.registry import KERNELS, KernelError
from tosa_tools.executor.plan import Plan, Run, Watch, byte_size, describe, place
from tosa_tools.ir.graph import Block, Graph, Operator, Value
from tosa_tools.spec.declaration import Trait
from tosa_tools.spec.types import Array
from tosa_tools.support.errors import ExecutionError
from tosa_tools.support.garbage import rare_collections
from tosa_tools.support.limits import LOOP_LIMIT, MEMORY_LIMIT


class Program:
    """Runs a valid graph, either working or finalised. The graph must not change afterwards."""

    @rare_collections()
    def __init__(self, graph: Graph) -> None:
        self.graph = graph
        self._plan = _plan_blocks(graph)
        stateful = {v.variable.name: v for b in graph.blocks for v in _values(b) if v.variable}
        self._initial = {
            name: value.variable.initial.reshape(value.shape)
            for name, value in stateful.items()
            if value.variable and value.variable.initial is not None
        }
        self._variables = self._initial
        copied_out = sum(byte_size(v) for v in graph.main.outputs)
        computed = sum(byte_size(v) for v in set(graph.main.outputs) if v.data is None)
        self._at_end = computed + copied_out
        # A run keeps the old state until it has succeeded.
        self._state_size = 2 * sum(map(byte_size, stateful.values()))

    def reset(self) -> None:
        """Give each variable its initial value again."""
        self._variables = self._initial

    def run(
        self,
        inputs: Mapping[str, Array],
        *,
        loop_limit: int = LOOP_LIMIT,
        memory_limit: int = MEMORY_LIMIT,
        watch: Watch | None = None,
    ) -> dict[str, Array]:
        """Run the graph as `execute` does, with inputs and outputs by name."""
        arrays = [inputs[value.name] for value in self.graph.main.inputs]
        results = self.execute(
            arrays, loop_limit=loop_limit, memory_limit=memory_limit, watch=watch
        )
        return {v.name: x for v, x in zip(self.graph.main.outputs, results, strict=True)}

    def execute(
        self,
        arrays: Sequence[Array],
        *,
        loop_limit: int = LOOP_LIMIT,
        memory_limit: int = MEMORY_LIMIT,
        watch: Watch | None = None,
    ) -> list[Array]:
        """Run the graph on inputs of the right types and shapes, and return the outputs in order.

        `watch` sees each result that the main block computes, which leaves out constants. It must
        not write to the array, but may return one for later operators to use instead.
        """
        self._check_memory(memory_limit)
        run = Run(dict(self._variables), loop_limit)
        with np.errstate(all="ignore"):
            results = self._plan.run([np.asarray(x) for x in arrays], run, watch)
        self._variables = run.variables
        return [np.array(result, order="C") for result in results]

    def _check_memory(self, limit: int) -> None:
        peak = self._plan.peak
        if (needed := max(peak.size, self._at_end) + self._state_size) > limit:
            raise ExecutionError(
                f"{place(self.graph.main, peak.position)}: the run needs about {needed:,} bytes, "
                f"but the memory limit is {limit:,}; raise it if the machine has that much"
            )


def evaluate(operator: Operator, arrays: Sequence[Array]) -> list[Array]:
    """Run one operator that has no regions or state. The results may be views of `arrays`.

    The operands of an elementwise operator need not have their declared shapes.
    """
    if operator.kind in ("CONST", "CONST_SHAPE") and operator.output.data is not None:
        return [operator.output.data]
    if operator.kind not in KERNELS:
        raise ExecutionError(f"{describe(operator)} cannot be run outside its graph")
    given = {}
    for value, array in zip(operator.inputs, arrays, strict=True):
        data = array if array is value.data else None
        given[Value(value.dtype, np.shape(array), value.name, data)] = np.asarray(array)
    alone = replace(operator, inputs=list(given))
    if operator.has(Trait.ELEMENTWISE):
        shape = np.broadcast_shapes(*(value.shape for value in alone.data_inputs))
        alone.outputs = [Value(operator.output.dtype, shape)]
    try:
        with np.errstate(all="ignore"):
            kernel, operands = bind(alone)
            results = kernel(*(given[value] for value in operands))
    except KernelError as error:
        raise error.public(f"{describe(operator)}: {error}") from None
    return list(results) if len(operator.outputs) > 1 else [results]


def _values(block: Block) -> list[Value]:
    used = (value for op in block.operators for value in (*op.inputs, *op.outputs))
    return [*block.inputs, *block.outputs, *used]


def _plan_blocks(graph: Graph) -> Plan:
    """Plan each region before the blocks that call it, and return the main block's plan."""
    blocks, plans = graph.blocks_by_name(), dict[Block, Plan]()
    pending = [graph.main]
    while pending:
        block = pending[-1]
        called = {name: blocks[name] for op in block.operators for name in op.regions}
        if waiting := [region for region in called.values() if region not in plans]:
            pending.extend(waiting)
        elif pending.pop() not in plans:
            plans[block] = Plan(block, {name: plans[region] for name, region in called.items()})
    return plans[graph.main]
