"""Starts the commands. Signals are caught before the slow imports, so that Ctrl-C is clean."""

import atexit
import gc
from importlib import import_module

from tosa_tools.cli import signals


def _launch(command: str) -> None:
    signals.postpone()
    # We own the process, and most objects live until exit, so collect rarely.
    gc.set_threshold(100_000)
    atexit.register(gc.freeze)
    import_module(f"tosa_tools.cli.{command}").app()


def convert() -> None:
    _launch("convert")


def validate() -> None:
    _launch("validate")


def diff() -> None:
    _launch("diff")


def compile() -> None:
    _launch("compile")


def run() -> None:
    _launch("run")
