"""Builds the activation functions of recurrent layers, with their alpha, beta and clip."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial

from tosa_tools.frontend import tensors as t
from tosa_tools.frontend.errors import Unsupported, require
from tosa_tools.frontend.lowerings.nn import activation
from tosa_tools.frontend.tensors import Tensor

# Each function, and how many of alpha and beta it takes.
_FUNCTIONS: dict[str, tuple[Callable[..., Tensor], int]] = {
    "relu": (activation.relu, 0),
    "tanh": (partial(t.apply, "TANH"), 0),
    "sigmoid": (partial(t.apply, "SIGMOID"), 0),
    "affine": (activation.affine, 2),
    "leakyrelu": (activation.leaky_relu, 1),
    "thresholdedrelu": (activation.thresholded_relu, 1),
    "scaledtanh": (activation.scaled_tanh, 2),
    "hardsigmoid": (activation.hard_sigmoid, 2),
    "elu": (activation.elu, 1),
    "softsign": (activation.softsign, 0),
    "softplus": (activation.softplus, 0),
}


@dataclass(frozen=True)
class Gate:
    unclipped: Callable[[Tensor], Tensor]
    clip: float | None

    def __call__(self, x: Tensor) -> Tensor:
        return self.unclipped(x if self.clip is None else t.clamp(x, -self.clip, self.clip))


def gate_functions(
    names: Sequence[str],
    alphas: Sequence[float],
    betas: Sequence[float],
    clip: float | None,
    directions: int,
    each: int,
) -> list[list[Gate]]:
    """Return a list of `each` activation functions for every direction.

    Only a function that takes an alpha or a beta consumes an entry of that list.
    """
    require(len(names) == directions * each, f"activations needs {directions * each} entries")
    require(clip is None or clip > 0, "clip must be positive")
    supplies, gates = [("alpha", list(alphas)), ("beta", list(betas))], []
    for name in names:
        require(name.lower() in _FUNCTIONS, f"there is no activation '{name}'")
        function, takes = _FUNCTIONS[name.lower()]
        given = {key: supply.pop(0) for key, supply in supplies[:takes] if supply}
        if function is activation.scaled_tanh and len(given) < takes:
            raise Unsupported(
                "ScaledTanh needs activation_alpha and activation_beta: it has no defaults"
            )
        gates.append(Gate(partial(function, **given), clip))
    return [gates[direction * each : (direction + 1) * each] for direction in range(directions)]
