"""Spells the options in a message as the commands' flags."""

import shlex
from collections.abc import Mapping

from tosa_tools.messages import Message, Option

# Any other flag is its keyword, with hyphens.
_FLAGS = {
    "shapes": "--shape",
    "dims": "--dim",
    "constants": "--const",
    "outputs": "--output",
    "from_tensors": "--from",
    "states": "--state",
    "ranges": "--range",
    "io_types": "--io-type",
    "vela_flags": "Vela's flags",
}


def with_flags(text: object) -> str:
    return text.spelled(_spell) if isinstance(text, Message) else str(text)


def _spell(option: Option) -> str:
    flag, value = _FLAGS.get(option.keyword, f"--{option.keyword.replace('_', '-')}"), option.value
    if value is None and not option.function:
        return flag
    if value is None or value is True:
        words = [flag]
    elif value is False:
        words = [f"--no-{flag.removeprefix('--')}"]
    elif isinstance(value, Mapping):
        words = [word for name in value for word in (flag, f"{name}={_joined(value[name])}")]
    else:
        items = value if isinstance(value, list) else [value]
        words = [word for item in items for word in (flag, str(item))]
    return shlex.join([f"tosa-{option.function}", *words] if option.function else words)


def _joined(value: object) -> str:
    return ",".join(map(str, value)) if isinstance(value, list) else str(value)
