"""The rules that keep the package's folders apart, and its import name shared with Arm."""

import ast
import re
import subprocess
import sys
from collections import Counter
from importlib import import_module
from pathlib import Path

import tosa_tools

PACKAGE = Path(tosa_tools.__file__).parent
COMMANDS = "convert", "validate", "run", "diff", "compile"


def modules():
    for path in PACKAGE.rglob("*.py"):
        if (layer := path.relative_to(PACKAGE).parts[0].removesuffix(".py")) != "__init__":
            yield path, layer, list(ast.walk(ast.parse(path.read_text())))


def test_the_import_contracts_hold():
    words = [Path(sys.executable).with_name("lint-imports"), "--no-cache"]
    done = subprocess.run(words, cwd=PACKAGE.parent, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr


def test_only_the_commands_print_or_exit():
    for path, layer, nodes in modules():
        called = {ast.unparse(node.func) for node in nodes if isinstance(node, ast.Call)}
        assert layer == "cli" or not called & {"print", "exit", "sys.exit"}, path


def test_importing_the_package_is_light_and_finds_arms_modules():
    script = (
        "import sys, tosa_tools; assert not {'numpy', 'onnx'} & set(sys.modules); "
        "import tosa_tools.tosa_serializer"
    )
    assert subprocess.run([sys.executable, "-c", script]).returncode == 0


def test_only_the_commands_spell_a_flag():
    commands = (import_module(f"tosa_tools.cli.{name}").app for name in COMMANDS)
    flags = {flag for app in commands for each in app.params for flag in each.opts}
    assert "--quantize" in flags
    for path, layer, nodes in modules():
        texts = [node.value for node in nodes if isinstance(node, ast.Constant)]
        words = {word for text in texts for word in re.findall(r"--[a-z-]+", str(text))}
        assert layer == "cli" or words.isdisjoint(flags - {"--help", "--version"}), path


def test_no_folder_holds_more_than_18_source_files():
    assert max(Counter(path.parent for path in PACKAGE.rglob("*.py")).values()) <= 18
