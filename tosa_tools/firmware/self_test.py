"""Makes the inputs and the expected outputs with which firmware can test its NPU."""

from dataclasses import dataclass

from tosa_tools.data.reader import Sources
from tosa_tools.reference.inputs.drawing import Drawing
from tosa_tools.runtime.executors import BuiltinExecutor
from tosa_tools.runtime.ports import Signature
from tosa_tools.runtime.reading import read_in_any_form
from tosa_tools.runtime.runners import TosaRunner
from tosa_tools.runtime.states import with_states
from tosa_tools.runtime.stored import with_signedness
from tosa_tools.spec.types import Array
from tosa_tools.support.errors import CompilationError, ExecutionError
from tosa_tools.support.messages import Message, Option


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


def make_test_vector(signature: Signature, inputs: Sources | None) -> Vector:
    """Run the model on the first sample of `inputs`, or on a seeded one.

    A seeded model with states takes its second step, because zeros would not test the states.
    """
    runner = TosaRunner(BuiltinExecutor(signature.graph), signature)
    states, expected = signature.states, signature.expected
    try:
        if inputs is None:
            samples, _ = Drawing(runner, expected, [signature]).samples(
                0, 2 if states else 1, states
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
