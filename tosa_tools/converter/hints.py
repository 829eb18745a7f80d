"""The flag that would get a user past a refusal."""

from collections.abc import Mapping

from tosa_tools.converter.refusal import Malformed, NotConstant, Unsupported
from tosa_tools.converter.tensors import Tensor
from tosa_tools.ir.graph import Value

# A larger input is data, not a setting that anyone would fix.
_LARGEST_SETTING = 64


def hint_for(error: Unsupported, inputs: Mapping[str, Tensor]) -> str | None:
    """`inputs` are the node's, if the model can be cut before it."""
    if error.hint or isinstance(error, Malformed):
        return error.hint
    if isinstance(error, NotConstant):
        roots = _roots(error.value)
        if all(root.name and root.size <= _LARGEST_SETTING for root in roots):
            return "fix it with " + " ".join(f"--const {root.name}=VALUE" for root in roots)
    cuts = [
        f"--output {name}"
        for name, x in inputs.items()
        if x.source is not None and x.source.producer and x.source.producer.origin
    ]
    return f"to cut the model before it, use {' '.join(cuts)}" if cuts else None


def _roots(value: Value) -> list[Value]:
    """The graph inputs that a value is computed from."""
    found, seen = [value], {value}
    for item in found:
        for source in item.producer.inputs if item.producer else ():
            if source.data is None and source not in seen:
                seen.add(source)
                found.append(source)
    return [item for item in found if item.producer is None]
