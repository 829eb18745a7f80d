"""Packs constant weights on first use, once for all the operators that share them."""

from collections.abc import Callable, Hashable
from dataclasses import dataclass, field
from typing import Any, TypeVar
from weakref import WeakValueDictionary

from tosa_tools.ir.graph import Value
from tosa_tools.spec.types import Array

Packed = TypeVar("Packed")

# Further forms of one constant are packed anew for each use, so memory follows the file's size.
_MOST_FORMS = 4


@dataclass
class _Forms:
    data: Array  # Kept alive so that its id is not reused.
    by_recipe: dict[Hashable, Any] = field(default_factory=dict)


# Kernels keep the entries alive.
_FORMS = WeakValueDictionary[int, _Forms]()


def packer(
    value: Value, recipe: Hashable, pack: Callable[[Array], Packed]
) -> Callable[[Array], Packed]:
    """Return `pack`, with its result cached if `value` is a constant.

    `recipe` is the cache key, and must hold everything else that the result depends on.
    """
    if value.data is None:
        return pack
    forms = _FORMS.setdefault(id(value.data), _Forms(value.data))

    def once(data: Array) -> Packed:
        packed: Packed | None = forms.by_recipe.get(recipe)
        if packed is None:
            packed = pack(data)
            if len(forms.by_recipe) < _MOST_FORMS:
                forms.by_recipe[recipe] = packed
        return packed

    return once
