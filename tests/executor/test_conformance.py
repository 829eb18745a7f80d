"""A sample from Arm's generator, through the validator and the executor.

GENERATOR_SEED=5 GENERATOR_CASES=30 takes another and a larger sample.
"""

import os

import numpy as np
import pytest

import tosa_tools
from tests.support.generator import KINDS, Generator

CASES = int(os.environ.get("GENERATOR_CASES", "3"))


@pytest.fixture(scope="module")
def generator(tmp_path_factory):
    return Generator(tmp_path_factory.mktemp("arm"), int(os.environ.get("GENERATOR_SEED", "1")))


@pytest.mark.parametrize("kind", KINDS)
def test_good_cases_are_accepted_and_computed(generator, kind):
    cases = generator.sample(kind, CASES)
    assert cases
    for case in cases:
        model = tosa_tools.load(case.path)
        assert tosa_tools.validate(model).errors == []
        outputs = tosa_tools.run(model, case.inputs(model.graph.main))
        for value in model.graph.main.outputs:
            case.assert_right(value, outputs[value.name])


@pytest.mark.parametrize(
    "kind", [k for k in KINDS if k not in ("CONST", "CONST_SHAPE", "IDENTITY")]
)
def test_faulty_cases_are_rejected(generator, kind):
    cases = generator.sample(kind, CASES, faulty=True)
    assert cases
    assert [case.folder.name for case in cases if tosa_tools.validate(case.path).ok] == []


@pytest.mark.parametrize("kind", ["BITWISE_NOT", "EXP", "MATMUL"])
def test_a_wrong_result_would_be_noticed(generator, kind):
    for case in generator.sample(kind, 1):
        model = tosa_tools.load(case.path)
        (value,) = model.graph.main.outputs
        result = model.run(case.inputs(model.graph.main))[value.name]
        with pytest.raises(AssertionError):
            case.assert_right(value, np.full_like(result, 77))
