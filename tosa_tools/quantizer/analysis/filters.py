"""Views the weights of every kind of convolution as one matrix."""

from tosa_tools.ir.graph import Operator
from tosa_tools.spec.declaration import Trait
from tosa_tools.spec.types import Array


def as_rows(operator: Operator, weights: Array) -> Array:
    """Return the weights with one row for each output channel."""
    if operator.kind == "DEPTHWISE_CONV2D":
        return weights.reshape(weights.shape[0] * weights.shape[1], -1).T
    return weights.reshape(weights.shape[0], -1)


def from_rows(operator: Operator, rows: Array) -> Array:
    """Undo `as_rows`."""
    rows = rows.T if operator.kind == "DEPTHWISE_CONV2D" else rows
    return rows.reshape(operator.inputs[1].shape)


def terms_of(operator: Operator) -> int:
    """Count the products that one result of a convolution or a MATMUL adds up."""
    if operator.kind == "MATMUL":
        return operator.inputs[0].shape[2]
    return operator.inputs[1].size // operator.output.shape[-1]


def is_dense(operator: Operator) -> bool:
    """Return whether this is a convolution that multiplies each pixel by one matrix."""
    about = operator.attributes
    return (
        operator.kind == "CONV2D"
        and operator.inputs[1].shape[1:3] == (1, 1)
        and tuple(about["stride"]) == (1, 1)
        and not any(about["pad"])
    )


def has_constant_weights(operator: Operator) -> bool:
    is_filter = operator.has(Trait.CONVOLUTION) and operator.output.dtype.is_float
    return is_filter and operator.inputs[1].data is not None
