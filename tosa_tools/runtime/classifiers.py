"""Finds how a file's first output gives a class."""

from collections.abc import Mapping
from math import prod

from tosa_tools.metrics.classifier import Classifier
from tosa_tools.metrics.roles import OutputRoles
from tosa_tools.runtime.ports import Signature
from tosa_tools.spec.types import is_float


def classifier_of(signature: Signature, roles: Mapping[str, OutputRoles]) -> Classifier | None:
    """Look at the first of these outputs that is no state."""
    states, sizes = signature.states.values(), [prod(x.real_shape) for x in signature.inputs]
    for port in signature.outputs:
        if port.name in roles and port.name not in states:
            are_floats = is_float(port.real_dtype)
            return Classifier.of(port.name, port.real_shape, are_floats, roles[port.name], sizes)
    return None
