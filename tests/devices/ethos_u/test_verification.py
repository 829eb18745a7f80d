"""`compile` executes its firmware, repairs what is wrong, and otherwise writes nothing."""

from dataclasses import replace

import numpy as np
import pytest

import tosa_tools
from tests.support.hazards import CASES
from tests.support.hunting import FINDINGS, KINDS, hunt
from tests.support.integer_graphs import I8, I16, I32, built
from tosa_tools import CompilationError
from tosa_tools.api.model import Model
from tosa_tools.devices.ethos_u.target import EthosU
from tosa_tools.devices.ethos_u.verification import trials
from tosa_tools.ir.builder import constant
from tosa_tools.ir.finalize import finalize
from tosa_tools.ir.provenance import Origin

U55, U85 = "ethos-u55-128", "ethos-u85-256"


def compiled(make, accelerator=U55, **options):
    return tosa_tools.compile(Model(finalize(built(make)[0])), accelerator=accelerator, **options)


@pytest.fixture
def _unlisted(monkeypatch):
    """Let Vela's faults through, as if they were new."""
    monkeypatch.setattr(EthosU, "hazards", lambda self, graph: iter(()))


def with_a_fault_in_the_middle(g):
    x = g.looked_up(g.input(I16, 4, 8))
    g.origins = (Origin("culprit", "Mul"),)
    x = g.scaled(g.scaled(x, I8, 0.02), I8, 1, (0, 50))
    g.origins = (Origin("innocent", "Tanh"),)
    return g.product(g.looked_up(x), x)


@pytest.mark.usefixtures("_unlisted")
@pytest.mark.parametrize("accelerator", [U55, U85])
def test_an_unknown_fault_is_traced_to_its_node_and_repaired(accelerator):
    (repair,) = compiled(with_a_fault_in_the_middle, accelerator).verified.repairs
    assert (repair.node, repair.op_type) == ("culprit", "Mul")
    assert "values wrong" in repair.fault and "copy" in repair.remedy


@pytest.mark.usefixtures("_unlisted")
def test_a_fault_without_a_remedy_is_refused_and_names_its_node():
    with pytest.raises(CompilationError, match="no remedy helps") as caught:
        compiled(CASES["causal_convolution"].make)
    assert [error.node for error in caught.value.errors] == ["tested"]


@pytest.mark.usefixtures("_unlisted")
def test_without_verifying_the_fault_stays():
    assert compiled(with_a_fault_in_the_middle, verify=False).verified is None


def test_a_fault_that_the_test_vector_misses_is_found(monkeypatch):
    """The firmware is that of a graph which clamps what only loud inputs reach."""
    other = trials.VelaInput(finalize(built(lambda g: g.clamp(g.input(I8, 64), -100, 120))[0]))
    run = trials.schedule(other, [f"--accelerator-config={U55}"], None)
    monkeypatch.setattr(trials, "schedule", lambda *_: replace(run))
    with pytest.raises(CompilationError, match="values wrong"):
        compiled(lambda g: g.clamp(g.input(I8, 64), -100, 127), inputs={"x0": np.zeros(64, "i1")})


def test_an_input_of_32_bits_is_narrowed_until_nothing_wraps():
    found = compiled(lambda g: g.multiply(g.input(I32, 64), constant([200], I32))).verified
    assert found.narrowed == {"x0": (-(1 << 23), (1 << 23) - 1)}
    assert found.runs > 3


def test_a_product_that_wraps_on_ordinary_inputs_is_refused():
    with pytest.raises(CompilationError, match="overflows 32 bits"):
        compiled(lambda g: g.multiply(g.cast(g.input(I16, 64), I32), constant([1 << 20], I32)))


@pytest.mark.parametrize(
    ("kind", "seed"),
    [(kind, seed) for kind in KINDS for seed in range(3 if kind == "edge" else 15)],
)
def test_random_graphs_need_no_repair(kind, seed):
    outcome, details = hunt(kind, seed)
    assert outcome not in FINDINGS, details


def test_sums_that_a_schedule_loses_are_repaired():
    def make(g):
        x = g.input(I16, 1, 13, 13, 40)
        return g.scaled(g.convolved(x, 3, 0, "DEPTHWISE_CONV2D", 1, stride=(5, 5)), I16, 0.01)

    (repair,) = compiled(make, U85).verified.repairs
    assert "goes on from sums" in repair.fault and repair.remedy.startswith("Vela's --disable-")


def test_a_dilation_that_divides_the_stride_is_taken_out_of_its_cascade():
    def make(g):
        x = g.filtered(g.input(I8, 1, 10, 9, 1), g.data(I8, (130, 1, 3, 1)))
        window = {"stride": (3, 1), "pad": (3, 6, 0, 0), "dilation": (3, 1)}
        return g.filtered(x, g.data(I8, (16, 3, 3, 130)), **window)

    (repair,) = compiled(make, vela_flags=["--optimise=Size"]).verified.repairs
    assert "values wrong" in repair.fault
