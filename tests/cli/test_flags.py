"""A message names a keyword for Python callers, and a flag for users of the commands."""

import pickle

import pytest

from tosa_tools.options import with_flags
from tosa_tools.support.messages import Message, Option, Placeholder

SIZE = Placeholder("SIZE")


@pytest.mark.parametrize(
    ("option", "python", "shell"),
    [
        (Option("io_layout"), "`io_layout`", "--io-layout"),
        (Option("quantize", "int16"), "quantize='int16'", "--quantize int16"),
        (Option("shapes", {"x": [SIZE, 3]}), "shapes={'x': [SIZE, 3]}", "--shape x=SIZE,3"),
        (Option("outputs", ["a", "b c"]), "outputs=['a', 'b c']", "--output a --output 'b c'"),
        (Option("layers", True, "diff"), "diff(layers=True)", "tosa-diff --layers"),
    ],
)
def test_each_reader_gets_their_own_spelling(option, python, shell):
    message = pickle.loads(pickle.dumps(Message("so ", Message("use ", option))))
    assert (message, with_flags(message)) == (f"so use {python}", f"so use {shell}")


def test_a_name_that_looks_like_an_option_stays_as_it_is():
    assert with_flags(Message("no input is named '`shapes`'")) == "no input is named '`shapes`'"
