"""The proven bounds hold for every tensor of a graph, at the extremes of its inputs too."""

from contextlib import suppress

import numpy as np
import pytest

from tests.support.integer_graphs import I8, I32, built
from tests.support.random_integer_graphs import random_integer_graph
from tosa_tools.executor.program import Program
from tosa_tools.ir.bounds import Bounds
from tosa_tools.ir.builder import filled
from tosa_tools.ir.finalize import finalize
from tosa_tools.support.errors import TosaToolsError


@pytest.mark.parametrize("seed", range(40))
def test_no_value_is_outside_its_bounds(seed):
    graph, sample = random_integer_graph(seed)
    graph.main.outputs = values = [operator.output for operator in graph.operators()]
    graph.output_names = [f"y{at}" for at in range(len(values))]
    program, bounds = Program(finalize(graph)), Bounds()
    runs = [program.run(sample)]
    ends = {
        n: np.where(x < 0, np.iinfo(x.dtype).min, np.iinfo(x.dtype).max) for n, x in sample.items()
    }
    with suppress(TosaToolsError):  # The graph may overflow there.
        runs.append(program.run({n: x.astype(sample[n].dtype) for n, x in ends.items()}))
    for results in runs:
        for value, result in zip(values, results.values(), strict=True):
            assert bounds[value].low <= int(result.min()) <= int(result.max()) <= bounds[value].high


def test_a_chain_may_be_deeper_than_pythons_stack():
    def make(g):
        x = g.cast(g.input(I8, 2), I32)
        for _ in range(1500):
            x = g.emit("ADD", x, filled(1, I32, 1))
        return x

    assert Bounds()[built(make)[0].main.outputs[0]] == (1372, 1627)
