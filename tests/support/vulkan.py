"""Chooses the Vulkan driver for the tests: Mesa's for the CPU, unless the environment names one."""

import os
from pathlib import Path

import pytest


def use_a_driver(monkeypatch):
    if "VK_DRIVER_FILES" in os.environ:
        return
    lavapipe = sorted(Path("/usr/share/vulkan/icd.d").glob("lvp_icd*.json"))
    if not lavapipe:
        (pytest.fail if os.environ.get("CI") else pytest.skip)("Mesa's Vulkan driver is missing")
    monkeypatch.setenv("VK_DRIVER_FILES", os.pathsep.join(map(str, lavapipe)))
