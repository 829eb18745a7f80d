"""Makes a command's flags from the declaration of its options, and reads their values."""

from collections.abc import Mapping, Sequence
from dataclasses import MISSING
from typing import Any, get_args, get_origin

import click

from tosa_tools.cli.command import Flag
from tosa_tools.cli.parsing import FORMS, parse_assignments, parse_value
from tosa_tools.options import Preprocessing
from tosa_tools.support.declaring import Declaration, declarations
from tosa_tools.support.errors import wrong_option


def _with_flags(options: type) -> list[Declaration]:
    return [each for each in declarations(options) if each.name]


def _kinds(declared: Declaration) -> set[Any]:
    """Return the plain types that an option can have, such as `int` and `list`."""
    kinds = {get_origin(declared.type) or declared.type}
    for each in get_args(declared.type) if dict not in kinds and list not in kinds else ():
        kinds |= {get_origin(each) or each, getattr(each, "__origin__", None)}
    return {dict} if declared.default == {} else kinds


def is_repeated(declared: Declaration) -> bool:
    is_list = list in _kinds(declared) and declared.form is None
    return is_list or declared.form == "data" or dict in _kinds(declared)


def flags_of(*options: type) -> list[click.Option]:
    flags: list[click.Option] = []
    for each in (each for kind in options for each in _with_flags(kind)):
        kinds, name = _kinds(each), f"--{each.name}"
        settings: dict[str, Any] = {"metavar": each.metavar or "|".join(each.choices)}
        if bool in kinds:
            name += "" if each.default is False else f"/--no-{each.name}"
            settings = {"is_flag": True}
        elif each.form is None and not is_repeated(each):
            settings["type"] = int if int in kinds else float if float in kinds else str
        if is_repeated(each):
            settings["multiple"] = True
        settings |= {"required": True} if each.default is MISSING else {"default": None}
        more = " Can be repeated." if is_repeated(each) else ""
        flags.append(Flag([name, each.keyword], each.group, help=each.help + more, **settings))
    return flags


def keywords_from(options: type, flags: Mapping[str, Any]) -> dict[str, Any]:
    """Parse the given flags into keywords. Data gets the flags that say how to read it."""
    keywords = _parsed(options, flags)
    data = {x.keyword: keywords[x.keyword] for x in declarations(options) if _is_data(x, keywords)}
    if {"uint8", "int16"} & {*keywords.get("io_types", {}).values()}:
        keywords["scaling"], flags = _for_raw_inputs(data, flags)
    if any(each.form == "data" for each in declarations(options)):
        keywords |= datasets(data, flags)
    return keywords


def _for_raw_inputs(
    data: Mapping[str, Sequence[str]], flags: Mapping[str, Any]
) -> tuple[Preprocessing, Mapping[str, Any]]:
    """Take out the flags for a scale, unless the data has pictures or recordings to use them on."""
    from tosa_tools.data.dataset import KEYWORDS
    from tosa_tools.data.folders import kinds_in

    kinds, given = kinds_in(data.values()), _parsed(Preprocessing, flags)
    scales = given.keys() & {"mean", "std", "pixel_max", "audio_max"}
    unused = {name: given[name] for name in scales if kinds.isdisjoint((None, *KEYWORDS[name]))}
    return Preprocessing(**unused), {**flags, **dict.fromkeys(unused)}


def _is_data(declared: Declaration, keywords: Mapping[str, Any]) -> bool:
    return declared.form == "data" and declared.keyword in keywords


def _parsed(options: type, flags: Mapping[str, Any]) -> dict[str, Any]:
    found: dict[str, Any] = {}
    for each in _with_flags(options):
        value, flag = flags[each.keyword], f"--{each.name}"
        if value is None or value == () or (value is False and each.default is False):
            continue
        if dict in _kinds(each):
            form = each.form or ("word" if each.choices else "name")
            value = parse_assignments(flag, value, FORMS[form], each.metavar or "")
        elif is_repeated(each):
            value = list(value)
        elif each.form or each.choices:
            value = parse_value(flag, value, FORMS[each.form or "word"], each.metavar or "")
        found[each.keyword] = value
    return found


def datasets(data: Mapping[str, Sequence[str]], flags: Mapping[str, Any]) -> dict[str, Any]:
    """Pair each keyword's sources with the flags, except those that only other data can use."""
    given = _parsed(Preprocessing, flags)
    if not data:
        if given:
            raise wrong_option(next(iter(given)), "it says how to read data, and none was given")
        return {}
    from tosa_tools.data.dataset import KEYWORDS, Dataset
    from tosa_tools.data.folders import kinds_in

    def dataset(sources: Sequence[str]) -> Dataset:
        others = [x for each in data.values() for x in each if x not in sources]
        own, theirs = (kinds_in(sources), kinds_in(others)) if given and others else (set(), set())
        usable = {keyword: {None, *KEYWORDS[keyword]} for keyword in given}
        kept = {k: x for k, x in given.items() if own & usable[k] or not theirs & usable[k]}
        return Dataset(sources, **kept)

    return {keyword: dataset(sources) for keyword, sources in data.items()}
