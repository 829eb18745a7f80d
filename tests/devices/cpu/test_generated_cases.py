"""Arm's generated cases run as C, under the address and undefined-behaviour sanitisers.

GENERATOR_SEED=5 GENERATOR_CASES=30 takes another and a larger sample.
"""

import os

import pytest

import tosa_tools
from tests.support.c import sanitized
from tests.support.generator import KINDS, Generator
from tosa_tools.support.errors import CompilationError

CASES = int(os.environ.get("GENERATOR_CASES", "1"))


@pytest.fixture(scope="module")
def generator(tmp_path_factory):
    return Generator(tmp_path_factory.mktemp("arm"), int(os.environ.get("GENERATOR_SEED", "2")))


@pytest.mark.parametrize("kind", [kind for kind in KINDS if kind != "CONST_SHAPE"])
def test_the_c_gives_the_reference_result(generator, kind):
    cases = generator.sample(kind, CASES, without=("FP16", "BF16", "FP8E4M3", "FP8E5M2"))
    assert cases
    for case in cases:
        graph = tosa_tools.load(case.path).graph
        try:
            executor = sanitized(graph)
        except CompilationError as error:
            assert "settings are not constant" in str(error)
            continue
        outputs = executor.run(case.inputs(graph.main))
        for value in graph.main.outputs:
            case.assert_right(value, outputs[value.name])
