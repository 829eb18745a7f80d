"""Compiles a block to a list of instructions over numbered slots, and runs it."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from tosa_tools.executor.binding import bind
from tosa_tools.executor.kernels.registry import KERNELS, Kernel, KernelError, unpredictable
from tosa_tools.ir.graph import Block, Operator, Value
from tosa_tools.spec.types import Array
from tosa_tools.support.errors import ExecutionError, printable

Watch = Callable[[Value, Array], Array | None]

_RUN_SLOT = 0  # Holds the `Run`, for the instructions that need it.


@dataclass(slots=True)
class Run:
    """Holds the state of one run: the variables, and the count of region calls."""

    variables: dict[str, Array]
    loop_limit: int
    region_calls: int = 0

    def count_region_call(self) -> None:
        self.region_calls += 1
        if self.region_calls > self.loop_limit:
            raise KernelError(
                f"the run needs more than {self.loop_limit} calls of regions; "
                "if its loops do end, raise the loop limit"
            )


class Instruction(NamedTuple):
    kernel: Kernel
    sources: list[int]
    target: int | list[int]  # A list takes a sequence of results.
    freed: list[int]
    position: int  # The operator's index in its block, or -1 for the block's inputs and outputs.
    results: Sequence[Value]  # The values that the `watch` callback sees.


class Peak(NamedTuple):
    """Records the most bytes that a block holds at once, and the operator at which it does."""

    size: int
    position: int


def describe(operator: Operator) -> str:
    source = operator.origin or operator.location
    return operator.kind + (f" (from {printable(str(source)[:200])})" if source else "")


def place(block: Block, position: int) -> str:
    if position < 0:
        return f"block {block.name!r}"
    return f"block {block.name!r}, operator {position}, {describe(block.operators[position])}"


def byte_size(value: Value) -> int:
    return value.size * value.dtype.numpy.itemsize


class Plan:
    def __init__(self, block: Block, regions: Mapping[str, "Plan"]) -> None:
        """Compile `block`. `regions` holds the plan of each region that it calls."""
        self.block = block
        self._regions = regions
        self._instructions: list[Instruction] = []
        self._scratch: list[int] = []
        self._slots: dict[Value, int] = {}
        self._template: list[Any] = [None]
        self._sizes = [0]
        self._inputs = [self._define(value, 0) for value in block.inputs]
        self._store_variables(block.inputs, -1)
        for position, operator in enumerate(block.operators):
            self._add(operator, position)
        self._outputs = [self._read(value, -1) for value in block.outputs]
        self._free_after_last_use()
        self.peak = self._find_peak()

    def run(self, arrays: Sequence[Array], run: Run, watch: Watch | None = None) -> list[Array]:
        slots = self._template.copy()
        slots[_RUN_SLOT] = run
        for slot, array in zip(self._inputs, arrays, strict=True):
            slots[slot] = array
        fetch = slots.__getitem__
        for kernel, sources, target, freed, position, results in self._instructions:
            try:
                if isinstance(target, int):
                    slots[target] = kernel(*map(fetch, sources))
                else:
                    _scatter(slots, target, kernel(*map(fetch, sources)))
            except KernelError as error:
                raise error.public(f"{place(self.block, position)}: {error}") from None
            except MemoryError:
                raise ExecutionError(f"{place(self.block, position)}: out of memory") from None
            if watch and results:
                _show(watch, slots, [target] if isinstance(target, int) else target, results)
            for slot in freed:
                slots[slot] = None
        return [slots[slot] for slot in self._outputs]

    def _define(self, value: Value, size: int, data: Array | None = None) -> int:
        slot = self._slots[value] = len(self._template)
        self._template.append(data)
        self._sizes.append(size)
        return slot

    def _append(self, instruction: Instruction, scratch: int = 0) -> None:
        self._instructions.append(instruction)
        self._scratch.append(scratch)

    def _read(self, value: Value, position: int) -> int:
        """Return the slot that holds a value now. A variable is fetched anew for each reader."""
        if value.variable:
            slot = self._define(value, 0)
            self._append(
                Instruction(_loader(value.variable.name), [_RUN_SLOT], slot, [], position, ())
            )
            return slot
        if value.data is not None and value not in self._slots:
            return self._define(value, 0, value.data)
        return self._slots[value]

    def _store_variables(self, values: Sequence[Value], position: int) -> None:
        for value in values:
            if value.variable:
                sources = [_RUN_SLOT, self._slots[value]]
                self._append(
                    Instruction(_storer(value.variable.name), sources, [], [], position, ())
                )

    def _add(self, operator: Operator, position: int) -> None:
        kind, outputs = operator.kind, operator.outputs
        if kind == "VARIABLE":
            return
        if kind in ("CONST", "CONST_SHAPE"):
            if operator.output.variable:
                self._define(operator.output, 0, operator.output.data)
        elif kind in KERNELS:
            kernel, operands = bind(operator)
            sources = [self._read(value, position) for value in operands]
            targets = [self._define(value, byte_size(value)) for value in outputs]
            target = targets[0] if len(targets) == 1 else targets
            instruction = Instruction(kernel, sources, target, [], position, outputs)
            self._append(instruction, KERNELS[kind].scratch(operator))
        else:
            sources = [_RUN_SLOT, *(self._read(value, position) for value in operator.inputs)]
            targets = [self._define(value, byte_size(value)) for value in outputs]
            regions = [self._regions[name] for name in operator.regions]
            instruction = Instruction(
                _free_form(operator, regions), sources, targets, [], position, outputs
            )
            # A loop also holds the results of its previous iteration.
            carried = sum(map(byte_size, outputs)) if kind == "WHILE_LOOP" else 0
            self._append(
                instruction, carried + max((region.peak.size for region in regions), default=0)
            )
        self._store_variables(outputs, position)

    def _free_after_last_use(self) -> None:
        needed = {_RUN_SLOT, *self._outputs}
        for instruction in reversed(self._instructions):
            for slot in (*instruction.sources, *_targets(instruction)):
                if slot not in needed:
                    needed.add(slot)
                    instruction.freed.append(slot)

    def _find_peak(self) -> Peak:
        live, most, position = 0, 0, -1
        for instruction, scratch in zip(self._instructions, self._scratch, strict=True):
            for slot in _targets(instruction):
                live += self._sizes[slot]
            if live + scratch > most:
                most, position = live + scratch, instruction.position
            for slot in instruction.freed:
                live -= self._sizes[slot]
        return Peak(most, position)


def _targets(instruction: Instruction) -> list[int]:
    return [instruction.target] if isinstance(instruction.target, int) else instruction.target


def _scatter(slots: list[Any], targets: list[int], arrays: Sequence[Array]) -> None:
    for slot, array in zip(targets, arrays, strict=True):
        slots[slot] = array


def _show(watch: Watch, slots: list[Any], targets: list[int], results: Sequence[Value]) -> None:
    for slot, value in zip(targets, results, strict=True):
        if (replacement := watch(value, slots[slot])) is not None:
            slots[slot] = np.asarray(replacement, value.dtype.numpy).reshape(value.shape)


def _loader(name: str) -> Kernel:
    def load(run: Run) -> Array:
        if name not in run.variables:
            raise unpredictable(f"variable {name!r} is read before it is written")
        return run.variables[name]

    return load


def _storer(name: str) -> Kernel:
    def store(run: Run, array: Array) -> tuple[()]:
        run.variables[name] = array.copy()  # It may be the caller's input.
        return ()

    return store


def _free_form(operator: Operator, regions: list[Plan]) -> Kernel:
    """Return the kernel of a control-flow, variable or CUSTOM operator.

    The kernel takes the `Run` and any number of operands, and returns a sequence.
    """

    def branch(run: Run, condition: Array, *arrays: Array) -> Sequence[Array]:
        run.count_region_call()
        return regions[0 if condition.item() else 1].run(arrays, run)

    def loop(run: Run, *initial: Array) -> Sequence[Array]:
        (condition, body), arrays = regions, list(initial)
        while True:
            run.count_region_call()
            if not condition.run(arrays, run)[0].item():
                return arrays
            run.count_region_call()
            arrays = body.run(arrays, run)

    def custom(run: Run, *arrays: Array) -> Sequence[Array]:
        name, domain = (operator.attributes.get(key) for key in ("operator_name", "domain_name"))
        raise KernelError(f"{name!r} of domain {domain!r} cannot be run: TOSA does not define it")

    def copy(run: Run, *arrays: Array) -> Sequence[Array]:
        return arrays

    kernels: dict[str, Kernel] = {
        "COND_IF": branch,
        "WHILE_LOOP": loop,
        "CUSTOM": custom,
        "VARIABLE_READ": copy,
        "VARIABLE_WRITE": copy,
    }
    return kernels[operator.kind]
