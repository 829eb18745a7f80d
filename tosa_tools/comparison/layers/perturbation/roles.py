"""Finds the values of a block that a perturbed run leaves alone."""

from collections.abc import Collection

from tosa_tools.ir.graph import Block, Operator, Value
from tosa_tools.spec.declaration import Trait

_ORDER_KEEPING = ("CLAMP", "MAX_POOL2D", "REDUCE_MAX", "REDUCE_MIN")
_SHIFTS = ("ARITHMETIC_RIGHT_SHIFT", "LOGICAL_LEFT_SHIFT", "LOGICAL_RIGHT_SHIFT")
_SCALINGS = (*_SHIFTS, "CAST", "RESCALE")
_ARITHMETIC = ("ADD", "INTDIV", "MAXIMUM", "MINIMUM", "MUL", "SUB")


def _keeps_steps(operator: Operator) -> bool:
    """Return whether an operator only moves or picks elements, which commutes with rounding."""
    return operator.has(Trait.MOVEMENT) or operator.kind in _ORDER_KEEPING


def whole_numbers(block: Block) -> set[Value]:
    """Find the indices, exponents and counts of bits, which are exact and must stay so."""
    found: set[Value] = set()
    for operator in block.operators:
        computed = [value for value in operator.inputs if value.data is None]
        is_derived = (
            computed
            and found.issuperset(computed)
            and operator.kind in (*_ARITHMETIC, *_SHIFTS, "BITWISE_AND", "CAST", "RESHAPE")
        )
        if operator.kind in ("ARGMAX", "CLZ") or is_derived:
            found.update(operator.outputs)
    indices: set[Value] = set()
    for operator in reversed(block.operators):
        if operator.kind in ("GATHER", "SCATTER", *_SHIFTS):
            indices.add(operator.inputs[1])
        is_exact = operator.kind in _ARITHMETIC or operator.has(Trait.MOVEMENT)
        if is_exact and indices.intersection(operator.outputs):
            indices.update(operator.inputs)
    return found | indices


def last_roundings(block: Block, quantized: Collection[Value]) -> set[Value]:
    """Find the values whose steps are those of a labelled, `quantized` value that they become."""
    found, inner = set(quantized), set[Value]()
    for operator in reversed(block.operators):
        is_last = (
            _keeps_steps(operator) and operator.output in found and operator.output not in inner
        )
        (found if is_last else inner).update(x for x in operator.inputs if x not in quantized)
    return found - inner


def with_remainders(block: Block) -> set[Value]:
    """Find the roundings that lose nothing, since the block goes on with what they left out."""
    # A product of two tensors in parts may leave out the product of their remainders.
    found, factors = set[Value](), set[Value]()
    for operator in reversed(block.operators):
        if operator.kind == "MATMUL" or (_keeps_steps(operator) and operator.output in factors):
            factors.update(operator.inputs)
    for whole, part in (op.inputs for op in block.operators if op.kind == "SUB"):
        chain = []
        while part is not whole and part.producer and part.producer.kind in _SCALINGS:
            chain.append(part)
            part = part.producer.inputs[0]
        found.update(chain if part is whole and factors.isdisjoint(chain) else ())
    return found
