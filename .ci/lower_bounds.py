"""Prints the project's dependencies, each pinned to its lower bound, as constraints for pip."""

import re
import tomllib
from pathlib import Path

project = tomllib.loads(Path(__file__).parents[1].joinpath("pyproject.toml").read_text("utf-8"))
for requirement in project["project"]["dependencies"]:
    if not re.fullmatch(r"[\w.-]+>=[\d.]+", requirement):
        raise SystemExit(f"{requirement} must have a lower bound, and nothing else")
    print(requirement.replace(">=", "=="))
