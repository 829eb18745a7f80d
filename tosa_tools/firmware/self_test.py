"""Makes the inputs and the expected outputs with which firmware can test its NPU."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass

import numpy as np

from tosa_tools.data.reader import Sources
from tosa_tools.ir.graph import Graph, Value
from tosa_tools.ir.quant_params import INFINITE
from tosa_tools.reference.inputs.drawing import Drawing
from tosa_tools.runtime.executors import BuiltinExecutor
from tosa_tools.runtime.ports import Port, Signature
from tosa_tools.runtime.reading import read_in_any_form
from tosa_tools.runtime.runners import TosaRunner
from tosa_tools.runtime.states import with_states
from tosa_tools.runtime.stored import with_signedness
from tosa_tools.spec.types import Array
from tosa_tools.support.errors import CompilationError, ExecutionError
from tosa_tools.support.messages import Message, Option

_SHARES, _SMALLEST = (1e-3, 2e-2), 1e-6  # Of an output's peak: without integers, and with them.


@dataclass(frozen=True)
class Vector:
    """Holds the stored values of one run, by name."""

    inputs: dict[str, Array]
    outputs: dict[str, Array]
    warnings: tuple[str, ...] = ()  # About the data, as is `preprocessing`.
    preprocessing: tuple[str, ...] = ()

    @property
    def size(self) -> int:
        """Return the bytes that it takes in firmware."""
        return sum(array.nbytes for array in (*self.inputs.values(), *self.outputs.values()))


def make_test_vector(signature: Signature, inputs: Sources | None, seed: int = 0) -> Vector:
    """Run the model on the first sample of `inputs`, or on a seeded one.

    A seeded model with states takes its second step, because zeros would not test the states.
    """
    runner = TosaRunner(BuiltinExecutor(signature.graph), signature)
    states, expected = signature.states, signature.expected
    try:
        if inputs is None:
            samples, _ = Drawing(runner, expected, [signature]).samples(
                seed, 2 if states else 1, states
            )
            *_, sample = with_states(samples, runner.run, states, expected)
        else:
            recorded = signature.record.preprocessing
            samples = read_in_any_form(signature, expected, inputs, states, recorded)
            sample = next(iter(with_states(samples, runner.run, states, expected)))
        runner.executor.reset()
        stored = signature.encode(sample.arrays)
        outputs = with_signedness(signature.graph, runner.executor.run(stored))
        return Vector(stored, outputs, samples.warnings, samples.preprocessing)
    except ExecutionError as error:
        if inputs is not None:
            raise
        reason = f"the test vector cannot be seeded, because {error.headline}; give one with "
        raise CompilationError(Message(reason, Option("inputs")), error.errors) from None


def tolerance_of(interface: Signature, port: Port, wanted: Array) -> float:
    """Return how far an output's stored values may be off. Only floats leave any freedom."""
    if not (port.params or port.value.dtype.is_float):
        return 0.0
    if not any(operator.touches_floats for operator in interface.graph.operators()):
        return 0.0
    sizes = np.abs(wanted.astype(float) - (port.zero_point or 0))
    peak = float(sizes.max(initial=0, where=sizes < INFINITE))
    # A last bit can move a value that is quantised afterwards by a whole step.
    is_quantized = any(operator.kind == "RESCALE" for operator in interface.graph.operators())
    return max(peak * _SHARES[is_quantized], _SMALLEST if port.params is None else 1)


def traced_values(
    graph: Graph, inputs: Mapping[str, Array], names: Collection[str]
) -> dict[str, Array]:
    """Run the graph, and return its inputs and these values of its main block."""
    found = dict(inputs)

    def watch(value: Value, array: Array) -> None:
        if value.name in names:
            found[value.name] = np.array(array, order="C")

    BuiltinExecutor(graph).run(inputs, watch=watch)
    return found
