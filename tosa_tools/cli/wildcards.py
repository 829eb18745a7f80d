"""Expands wildcards in a command's arguments, which the shells of Windows leave to the program."""

import glob
from collections.abc import Collection, Iterator, Sequence


def expanded(words: Sequence[str], flags_with_values: Collection[str]) -> Iterator[str]:
    """Expand the positional arguments. A flag's value may be a pattern of another kind."""
    for index, word in enumerate(words):
        if word == "--":
            yield from words[index:]
            return
        is_value = index > 0 and words[index - 1] in flags_with_values
        is_pattern = not is_value and not word.startswith("-") and {"*", "?"} & set(word)
        # Brackets are plain characters on Windows.
        yield from (is_pattern and sorted(glob.glob(word.replace("[", "[[]")))) or [word]
