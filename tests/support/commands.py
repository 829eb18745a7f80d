"""Calls the commands in this process."""

import json
from importlib import import_module

import pytest
from click.testing import CliRunner


def call(name, *words, status=0):
    app = import_module(f"tosa_tools.cli.{name}").app
    result = CliRunner().invoke(app, list(map(str, words)), catch_exceptions=False)
    assert result.exit_code == status, result.output
    return result


def call_json(name, *words, status=0):
    found = json.loads(
        call(name, *words, "--json", status=status).stdout, parse_constant=pytest.fail
    )
    assert found["ok"] is (status == 0)
    return found
