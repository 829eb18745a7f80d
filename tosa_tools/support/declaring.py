"""Declares options as the fields of a dataclass, and checks their values by their types."""

import inspect
import math
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import MISSING, dataclass, field, fields
from functools import cache
from typing import Annotated, Any, Literal, NamedTuple, TypeVar, Union, cast, get_args, get_origin

from tosa_tools.support.errors import check_choice, wrong_option

Function = TypeVar("Function", bound=Callable[..., Any])
USUAL, OTHER = "Usual options", "Other options"


@dataclass(frozen=True)
class Declaration:
    """Says what an option is for, and how it is written on a command line."""

    help: str
    metavar: str | None = None  # By default its choices. An option of type bool has none.
    form: str | None = None  # Which parser reads its text, if its type does not say.
    flag: str | None = None  # Without its dashes. By default its keyword, and "" for no flag.
    group: str = USUAL  # Its heading in the help.
    keyword: str = ""
    type: Any = Any
    default: Any = None

    @property
    def name(self) -> str:
        return self.keyword.replace("_", "-") if self.flag is None else self.flag

    @property
    def choices(self) -> tuple[str, ...]:
        """Return the words that it takes, or that the values of its mapping take."""
        kinds = (self.type, *get_args(self.type))
        return next((get_args(x) for x in kinds if get_origin(x) is Literal), ())


class Within(NamedTuple):
    """Bounds a number as `msgspec.Meta` does, so that a command's help need not import msgspec."""

    gt: float | None = None
    ge: float | None = None
    le: float | None = None


def option(default: Any, help: str, metavar: str | None = None, **more: Any) -> Any:
    """Declare a field. A default of `dict` or `list` means an empty one."""
    metadata = {"declaration": Declaration(help, metavar, **more)}
    if default in (dict, list):
        return field(default_factory=default, metadata=metadata)
    return field(default=default, metadata=metadata)


@cache
def declarations(options: type) -> list[Declaration]:
    found = []
    for each in (x for x in fields(options) if "declaration" in x.metadata):
        default = each.default if each.default_factory is MISSING else each.default_factory()
        own = {"keyword": each.name, "type": each.type, "default": default}
        found.append(Declaration(**vars(each.metadata["declaration"]) | own))
    return found


class Checked:
    """Checks each option of a frozen dataclass, and brings it into its declared type."""

    def __post_init__(self) -> None:
        for each in declarations(cast(type, type(self))):
            if (value := getattr(self, each.keyword)) is None and each.default is not MISSING:
                value = type(each.default)() if each.default in ({}, []) else each.default
            elif each.type is not Any and value is not each.default:
                value = _checked(each, value)
            object.__setattr__(self, each.keyword, value)


def _checked(declared: Declaration, value: Any) -> Any:
    import msgspec

    if choices := declared.choices:
        for word in value.values() if isinstance(value, Mapping) else [value]:
            check_choice(declared.keyword, word, choices)
    try:
        plain = msgspec.to_builtins(value, enc_hook=_as_builtin)
        value = msgspec.convert(plain, _for_msgspec(declared.type))
    except (msgspec.ValidationError, TypeError) as error:
        reason = str(error).partition(" - at ")[0].replace("`", "").replace("array", "list")
        raise wrong_option(declared.keyword, f"{value!r} will not do. {reason}") from None
    if not all(map(math.isfinite, _floats_in(value))):
        raise wrong_option(declared.keyword, f"it must be a finite number, not {value!r}")
    return value


def _for_msgspec(kind: Any) -> Any:
    import msgspec

    origin, parts = get_origin(kind), get_args(kind)
    if origin is Annotated:
        return Annotated[parts[0], msgspec.Meta(**parts[1]._asdict())]
    return origin[tuple(map(_for_msgspec, parts))] if origin in (Union, list) else kind


def _as_builtin(value: Any) -> Any:
    if hasattr(value, "tolist"):
        return value.tolist()
    if isinstance(value, Mapping):
        return dict(value)
    if isinstance(value, str):
        return str(value)
    return list(value) if isinstance(value, Iterable) else float(value)


def _floats_in(value: Any) -> Iterator[float]:
    return (x for x in (value if isinstance(value, list) else [value]) if isinstance(x, float))


def with_keywords_of(options: type) -> Callable[[Function], Function]:
    """Show the options in the signature of a function that takes them as `**keywords`."""

    def decorate(function: Function) -> Function:
        *own, _ = inspect.signature(function).parameters.values()
        added = inspect.signature(options).parameters.values()
        function.__signature__ = inspect.Signature([*own, *added])  # type: ignore[attr-defined]
        return function

    return decorate
