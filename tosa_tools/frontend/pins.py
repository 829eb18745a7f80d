"""Determines the type and static shape of each input, from the model and the user's flags."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from operator import index
from typing import Any

import numpy as np
import onnx
from numpy.typing import ArrayLike

from tosa_tools.frontend.reading.loading import numpy_dtype
from tosa_tools.spec.types import Array, Shape, lost_by_cast
from tosa_tools.support.diagnostics import Diagnostic
from tosa_tools.support.errors import UnreadableFileError, UsageError, nearest_hint, wrong_option
from tosa_tools.support.messages import Message, Option, Placeholder

# A declared dimension: its size, its name, or None if it has neither.
Declared = Sequence[int | str | None]
_SIZE = Placeholder("SIZE")


@dataclass
class Pins:
    """Sorts the graph inputs into run-time inputs, constants, and those with a diagnostic."""

    inputs: dict[str, tuple[np.dtype[Any], Shape]] = field(default_factory=dict)
    constants: dict[str, Array] = field(default_factory=dict)
    refused: dict[str, Diagnostic] = field(default_factory=dict)
    warnings: list[str] = field(default_factory=list)


def pin_inputs(
    graph: onnx.GraphProto,
    shapes: Mapping[str, Sequence[int]],
    dims: Mapping[str, int],
    constants: Mapping[str, ArrayLike],
) -> Pins:
    declared = {about.name: about.type for about in graph.input}
    if len(declared) < len(graph.input) or "" in declared:
        raise UnreadableFileError("the model is damaged: its inputs need distinct names")
    for keyword, names in (("shapes", shapes), ("constants", constants)):
        for name in names:
            if name not in declared:
                raise wrong_option(
                    keyword, f"no input is named '{name}'; {nearest_hint(name, declared)}"
                )
    pinned = {name: _checked_shape(name, shapes[name], declared[name]) for name in shapes}
    sizes = _named_sizes(declared, pinned, dims)
    defaulted = {tensor.name for tensor in graph.initializer}
    defaulted |= {sparse.values.name for sparse in graph.sparse_initializer}
    defaulted -= constants.keys()
    pins = Pins()
    for name, about in declared.items():
        if name in defaulted:
            if name in pinned:
                pins.warnings.append(_has_initializer(graph, name, pinned[name]))
            continue
        if not about.HasField("tensor_type"):
            pins.refused[name] = Diagnostic("unsupported", f"input '{name}' is not a tensor")
            continue
        dtype, known = numpy_dtype(about.tensor_type.elem_type), _declared_shape(about)
        shape = pinned.get(name, known and [sizes.get(dim, dim) for dim in known])
        if name in constants:
            pins.constants[name] = _checked_constant(name, constants[name], dtype, shape)
        elif shape is not None and all(isinstance(dim, int) for dim in shape):
            pins.inputs[name] = dtype, tuple(dim for dim in shape if isinstance(dim, int))
        else:
            pins.refused[name] = _unpinned(name, shape)
    return pins


def _has_initializer(graph: onnx.GraphProto, name: str, given: Shape) -> str:
    """Return the warning for a shape that is given for a constant. Another shape is an error."""
    shapes = {tensor.name: tensor.dims for tensor in graph.initializer}
    shapes |= {sparse.values.name: sparse.dims for sparse in graph.sparse_initializer}
    about = f"'{name}' has an initializer of shape {list(shapes[name])}, so it is a constant"
    if tuple(shapes[name]) != given:
        raise wrong_option(
            "shapes", Message(about, "; replace its value with ", Option("constants"))
        )
    return f"{about} and no input of the file"


def _declared_shape(about: onnx.TypeProto) -> Declared | None:
    if not about.tensor_type.HasField("shape"):
        return None
    # Exporters also write an unknown size as 0, -1 or '?'.
    return [
        dim.dim_value if dim.dim_value > 0 else str(dim.dim_param).strip("?") or None
        for dim in about.tensor_type.shape.dim
    ]


def _show(shape: Declared) -> str:
    return f"[{', '.join('?' if dim is None else str(dim) for dim in shape)}]"


def _fits(shape: Sequence[int], declared: Declared | None) -> bool:
    if declared is None:
        return True
    pairs = zip(shape, declared, strict=False)
    return len(shape) == len(declared) and all(a == b for a, b in pairs if isinstance(b, int))


def _positive(keyword: str, name: str, size: Any) -> int:
    if not isinstance(size, int | np.integer) or size < 1:
        raise wrong_option(
            keyword, f"for '{name}', a size must be a whole number of at least 1, not {size!r}"
        )
    return index(size)


def _checked_shape(name: str, given: Sequence[int], about: onnx.TypeProto) -> Shape:
    shape = tuple(_positive("shapes", name, size) for size in given)
    if not _fits(shape, declared := _declared_shape(about)):
        raise wrong_option(
            "shapes", f"for '{name}', the model wants {_show(declared or ())}, not {list(shape)}"
        )
    return shape


def _named_sizes(
    declared: Mapping[str, onnx.TypeProto], pinned: Mapping[str, Shape], dims: Mapping[str, int]
) -> dict[int | str | None, int]:
    """Return the size of each symbolic dimension, from `dims` or from shapes that agree on it."""
    seen: dict[str, set[int]] = {}
    for name, about in declared.items():
        for axis, dim in enumerate(_declared_shape(about) or ()):
            if isinstance(dim, str):
                seen.setdefault(dim, set()).update(pinned.get(name, ())[axis : axis + 1])
    for dim, size in dims.items():
        if dim not in seen:
            raise wrong_option("dims", f"no dimension is named '{dim}'; {nearest_hint(dim, seen)}")
        if seen[dim] - {_positive("dims", dim, size)}:
            raise UsageError(
                Message(Option("dims", {dim: size}), " contradicts ", Option("shapes"))
            )
        seen[dim] = {index(size)}
    return {dim: min(sizes) for dim, sizes in seen.items() if len(sizes) == 1}


def _checked_constant(
    name: str, given: ArrayLike, dtype: np.dtype[Any], shape: Declared | None
) -> Array:
    try:
        raw = np.asarray(given)
        with np.errstate(all="ignore"):
            data = raw.astype(dtype)
        fits = not lost_by_cast(raw, data).any()
    except (ValueError, TypeError, OverflowError):
        fits = False
    if not fits:
        raise wrong_option(
            "constants", f"for '{name}', {given!r} is not a value of its type, {dtype}"
        )
    if shape is not None and data.size == 1 and not _fits(data.shape, shape):
        return np.full([dim if isinstance(dim, int) else 1 for dim in shape], data.reshape(()))
    if not _fits(data.shape, shape):
        wanted = _show(shape or ())
        raise wrong_option(
            "constants", f"for '{name}', the model wants {wanted}, not {list(data.shape)}"
        )
    return data


def _unpinned(name: str, shape: Declared | None) -> Diagnostic:
    """Return the diagnostic for an input whose shape is not static, with the flag that fixes it."""
    if shape is None:
        message = f"input '{name}' has no declared shape"
        return Diagnostic(
            "unpinned",
            message,
            hint=Message(
                "give it with ", Option("shapes", {name: [_SIZE, _SIZE, Placeholder("...")]})
            ),
        )
    open_dims = {axis: dim for axis, dim in enumerate(shape) if not isinstance(dim, int)}
    listed = ", ".join(f"'{dim}'" if dim else f"axis {axis}" for axis, dim in open_dims.items())
    sizes = [dim if isinstance(dim, int) else _SIZE for dim in shape]
    hint = Message("pin it with ", Option("shapes", {name: sizes}))
    if all(open_dims.values()):
        hint = Message(hint, " or ", Option("dims", dict.fromkeys(open_dims.values(), _SIZE)))
    message = f"input '{name}' has shape {_show(shape)}, with no size for {listed}"
    return Diagnostic("unpinned", message, hint=hint)
