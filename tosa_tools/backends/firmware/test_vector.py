"""Makes the inputs and the expected outputs with which firmware can test its NPU."""

from dataclasses import dataclass

from tosa_tools.comparison.inputs.drawing import draw_samples
from tosa_tools.comparison.pairing import pair_up
from tosa_tools.comparison.states import with_states
from tosa_tools.data.reader import Sources
from tosa_tools.data.stored import with_signedness
from tosa_tools.errors import CompilationError, ExecutionError
from tosa_tools.messages import Message, Option
from tosa_tools.model import Model
from tosa_tools.spec.types import Array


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


def make_test_vector(model: Model, inputs: Sources | None) -> Vector:
    """Run the model on the first sample of `inputs`, or on a seeded one.

    A seeded model with states takes its second step, because zeros would not test the states.
    """
    pair = pair_up(model, model, "builtin")
    states = pair.recorded_states
    try:
        if inputs is None:
            samples, _ = draw_samples(pair, 0, 2 if states else 1, states)
            *_, sample = with_states(samples, pair.reference, states, pair.expected)
        else:
            samples = pair.read(inputs, states)
            sample = next(iter(with_states(samples, pair.reference, states, pair.expected)))
        stored = {b.value.name: b.to_tosa(sample.arrays[b.name]) for b in pair.bindings.inputs}
        outputs = with_signedness(model.graph, model.run(stored))
        return Vector(stored, outputs, samples.warnings, samples.preprocessing)
    except ExecutionError as error:
        if inputs is not None:
            raise
        reason = f"the test vector cannot be seeded, because {error.headline}; give one with "
        raise CompilationError(Message(reason, Option("inputs")), error.errors) from None
