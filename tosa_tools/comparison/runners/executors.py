"""Chooses the executor of a TOSA file, and implements `run`."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from numpy.typing import ArrayLike

from tosa_tools.errors import UsageError, check_choice, wrong_option
from tosa_tools.files import PathLike
from tosa_tools.messages import Message, Option
from tosa_tools.model import Model, as_model
from tosa_tools.spec.types import Array

if TYPE_CHECKING:
    from tosa_tools.comparison.runners.base import Executor

EXECUTORS = ("builtin", "reference", "vulkan")
_LONGEST_WAIT = 86_400


def executor_for(model: Model, name: str, time_limit: float | None = None) -> "Executor":
    """Return the executor of this name. Ours is the model itself."""
    check_choice("executor", name, EXECUTORS)
    if time_limit is not None and name != "vulkan":
        raise UsageError(Message(Option("time_limit"), " needs ", Option("executor", "vulkan")))
    if time_limit is not None and not 0 < time_limit <= _LONGEST_WAIT:
        raise wrong_option("time_limit", f"it must be above 0 and at most {_LONGEST_WAIT} seconds")
    # These are imported late, so that a plain run starts quickly.
    if name == "reference":
        from tosa_tools.comparison.runners.arm import ArmExecutor

        return ArmExecutor(model)
    if name == "vulkan":
        from tosa_tools.comparison.runners.vulkan.executor import VulkanExecutor

        return VulkanExecutor(model, time_limit)
    return model


def device_of(executor: object) -> str | None:
    """Return the name of the Vulkan device that an executor has run on, if any."""
    return getattr(executor, "device", None)


def check_limits(executor: str, limits: Mapping[str, Any]) -> None:
    if limits and executor != "builtin":
        raise UsageError(
            Message(Option(next(iter(limits))), " needs ", Option("executor", "builtin"))
        )


def run(
    model: Model | PathLike,
    inputs: Mapping[str, ArrayLike],
    *,
    executor: str = "builtin",
    real: bool = False,
    time_limit: float | None = None,
    **limits: Any,
) -> dict[str, Array]:
    """Run a model and return its outputs by name. A Model keeps its variables between calls.

    With `real`, inputs and outputs are real values in ONNX's types and layout, not stored ones.
    """
    loaded = as_model(model)
    chosen = executor_for(loaded, executor, time_limit)
    check_limits(executor, limits)
    if not real:
        return chosen.run(inputs, **limits)
    from tosa_tools.comparison.runners.real_values import RealValues

    values = RealValues(loaded)
    return values.from_stored(chosen.run(values.to_stored(values.read_one(inputs)), **limits))
