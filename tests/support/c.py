"""Builds a graph's C under the sanitisers."""

import os
import resource
import shutil

import pytest

from tosa_tools.devices.cpu.translation import translate
from tosa_tools.firmware.host import CExecutor, find_compiler
from tosa_tools.firmware.self_test import Vector
from tosa_tools.firmware.source import Sources
from tosa_tools.runtime.ports import Signature

# The address sanitiser reserves terabytes, which `ulimit -v` forbids.
HAS_ADDRESS_SPACE = resource.getrlimit(resource.RLIMIT_AS)[0] == resource.RLIM_INFINITY
STRICT = ("-pedantic", "-Wall", "-Wextra", "-Werror")
SANITIZED = (
    *STRICT,
    "-fsanitize=undefined,float-cast-overflow" + ",address" * HAS_ADDRESS_SPACE,
    "-fno-sanitize-recover=all",
)


def require_programs(*names):
    if missing := [name for name in names if shutil.which(name) is None]:
        (pytest.fail if os.environ.get("CI") else pytest.skip)(f"{missing[0]} is not on PATH")


def sanitized(graph, flags=SANITIZED):
    if find_compiler() is None:
        pytest.skip("there is no C compiler on PATH")
    program, arena = translate(graph)
    sources = Sources("net", Signature.of(graph), Vector({}, {}), arena, program.code())
    return CExecutor(sources, flags=flags)
