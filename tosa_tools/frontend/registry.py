"""Maps each ONNX operator to the function that lowers it, and calls that function.

A lowering takes the node's inputs by position (None for one left out) and its attributes as
keyword-only arguments with ONNX's defaults. An attribute that it does not name is refused. If its
first parameter is `node`, it also gets the node's context.
"""

import inspect
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from types import UnionType
from typing import Any, TypeVar, get_args, get_origin

import numpy as np

from tosa_tools.frontend import tensors as t
from tosa_tools.frontend.containers import Item, plain_inputs
from tosa_tools.frontend.errors import Malformed, NotConstant, require
from tosa_tools.frontend.node import Node
from tosa_tools.frontend.tensors import Tensor
from tosa_tools.frontend.tensors.weights import StoredWeights

Result = Item | Sequence[Item | None]
Function = TypeVar("Function", bound=Callable[..., Result])

# The newest opset whose changes the lowerings were checked against.
NEWEST_OPSET = 29
MICROSOFT = "com.microsoft"  # The domain of onnxruntime's own operators.
ML = "ai.onnx.ml"
QONNX = "qonnx.custom_op.general"


@dataclass(frozen=True)
class Lowering:
    function: Callable[..., Result]
    signature: inspect.Signature
    since: int
    precise: bool
    containers: bool
    takes_stored: bool
    note: str

    @property
    def takes_node(self) -> bool:
        return next(iter(self.signature.parameters), None) == "node"

    @property
    def attributes(self) -> list[str]:
        return [p.name for p in self.signature.parameters.values() if p.kind is p.KEYWORD_ONLY]

    def check_arguments(self, inputs: Sequence[str], attributes: Mapping[str, Any]) -> None:
        """Require what the function cannot do without. ONNX has no schema for some domains."""
        context = ["node"] if self.takes_node else []
        try:
            bound = self.signature.bind(*context, *inputs, **attributes)
        except TypeError as error:
            raise Malformed(
                f"its inputs and attributes do not fit its definition ({error})"
            ) from None
        for name, given in bound.arguments.items():
            annotation = self.signature.parameters[name].annotation
            if name in attributes:
                require(_has_type(given, annotation), f"attribute {name} has the wrong type")
            elif annotation is Tensor:
                require(given != "", f"its input {name} is missing")

    def apply(
        self, items: Sequence[Item | None], attributes: Mapping[str, Any], node: Callable[[], Node]
    ) -> list[Item | None]:
        """Call the lowering, and return its results as a list.

        `node` builds the context on demand, since few lowerings take it.
        """
        inputs = items if self.containers else plain_inputs(items)
        half = _half_type(inputs) if self.precise else None
        if half is not None:
            inputs = _recast(inputs, half, np.dtype(np.float32))
        context = [node()] if self.takes_node else []
        result = self._call(context, inputs, attributes)
        results: list[Item | None] = list(result) if isinstance(result, Sequence) else [result]
        return results if half is None else _recast(results, np.dtype(np.float32), half)

    def _call(
        self, context: list[Node], inputs: Sequence[Item | None], attributes: Mapping[str, Any]
    ) -> Result:
        """Call the function. Stored weights are widened at run time, unless it needs constants."""
        is_folded = all(x.source is None for x in inputs if isinstance(x, Tensor))
        if not (self.takes_stored or is_folded) and any(
            isinstance(x, StoredWeights) for x in inputs
        ):
            with suppress(NotConstant):
                wide = [t.widened(x) if isinstance(x, Tensor) else x for x in inputs]
                return self.function(*context, *wide, **attributes)
        return self.function(*context, *inputs, **attributes)


def _has_type(value: object, annotation: Any) -> bool:
    origin, arguments = get_origin(annotation), get_args(annotation)
    if origin is UnionType:
        return any(_has_type(value, each) for each in arguments)
    if origin is Sequence:
        return isinstance(value, list) and all(_has_type(x, arguments[0]) for x in value)
    return isinstance(value, (int | float) if annotation is float else origin or annotation)


def _half_type(inputs: Sequence[Item | None]) -> np.dtype[np.generic] | None:
    """Return the first input's type if it is a 16-bit float, or else None."""
    first = inputs[0] if inputs else None
    if isinstance(first, Tensor) and first.is_float and first.dtype.itemsize == 2:
        return first.dtype
    return None


def _recast(
    items: Sequence[Item | None], source: np.dtype[np.generic], target: np.dtype[np.generic]
) -> list[Item | None]:
    return [
        t.cast_weights(x, target) if isinstance(x, Tensor) and x.dtype == source else x
        for x in items
    ]


LOWERINGS: dict[tuple[str, str], list[Lowering]] = {}


def lowering(
    *op_types: str,
    since: int = 1,
    domain: str = "",
    precise: bool = False,
    containers: bool = False,
    takes_stored: bool = False,
    note: str = "",
) -> Callable[[Function], Function]:
    """Register a function for these operators, from opset `since` until a later one takes over.

    `precise` runs a formula of several steps in fp32 when its first input is a 16-bit float, and
    rounds only its results. `containers` lets its inputs be sequences and optionals too.
    `takes_stored` says that it widens `StoredWeights` itself.
    `note` states limits or an approximation's error, for the docs.
    """

    def register(function: Function) -> Function:
        entry = Lowering(
            function, inspect.signature(function), since, precise, containers, takes_stored, note
        )
        for op_type in op_types:
            variants = LOWERINGS.setdefault((domain, op_type), [])
            assert all(other.since != since for other in variants), f"{op_type} is lowered twice"
            variants.append(entry)
            variants.sort(key=lambda variant: -variant.since)
        return function

    return register


def find_lowering(domain: str, op_type: str, opset: int) -> Lowering | None:
    return next((v for v in LOWERINGS.get((domain, op_type), ()) if v.since <= opset), None)
