"""Flags, keywords and the reference page all come from one declaration."""

import inspect
import runpy
from importlib import import_module
from pathlib import Path

import pytest

import tosa_tools
from tosa_tools.support.declaring import declarations

SCRIPT = runpy.run_path(str(Path(__file__).parents[1] / "scripts" / "list_options.py"))


def test_the_page_is_up_to_date():
    page = SCRIPT["PAGE"].read_text(encoding="utf-8")
    assert page == SCRIPT["render"](), "run `python scripts/list_options.py`"


@pytest.mark.parametrize(("name", "options"), SCRIPT["COMMANDS"].items())
def test_each_option_is_a_keyword_and_a_flag(name, options):
    keywords = inspect.signature(getattr(tosa_tools, name)).parameters
    flags = {flag for x in import_module(f"tosa_tools.cli.{name}").app.params for flag in x.opts}
    for each in declarations(options):
        assert each.keyword in keywords
        assert not each.name or f"--{each.name}" in flags
