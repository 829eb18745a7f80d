"""Branches and variables, whose effects outlast one command."""

from dataclasses import replace

import numpy as np

import tosa_tools
from tests.executor.graphs import block
from tests.support.integer_graphs import I32
from tosa_tools.api.model import Model
from tosa_tools.devices.ethos_u.simulator.container import read_firmware
from tosa_tools.devices.ethos_u.simulator.machine import Simulator
from tosa_tools.ir.builder import constant
from tosa_tools.ir.finalize import finalize
from tosa_tools.ir.graph import MAIN, Graph, Operator, Value
from tosa_tools.spec.types import DType


def number(name="x"):
    return Value(I32, (1,), name)


def simulator_of(main, *regions):
    model = Model(finalize(Graph([main, *regions], output_names=["y"])))
    tflite = tosa_tools.compile(model, accelerator="ethos-u85-256").files["model.tflite"]
    return Simulator(read_firmware(tflite, "the file"))


def calling(kind, **regions):
    return lambda b, *inputs: b.append(Operator(kind, list(inputs), [number("")], regions)).outputs


def adding(name, amount):
    return block(name, lambda b, x: b.emit("ADD", x, constant([amount], I32)), number())


def test_a_condition_chooses_the_branch():
    choose = calling("COND_IF", then_graph="up", else_graph="down")
    main = block(MAIN, choose, Value(DType.BOOL, (1,), "c"), number())
    simulator = simulator_of(main, adding("up", 5), adding("down", -7))
    results = [simulator.run([np.array([c]), np.int32([100])])[0].item() for c in (True, False)]
    assert results == [105, 93]


def test_a_loop_runs_until_its_condition_fails():
    main = block(MAIN, calling("WHILE_LOOP", cond_graph="below", body_graph="step"), number())
    below = block("below", lambda b, x: b.emit("GREATER", constant([10], I32), x), number())
    simulator = simulator_of(main, below, adding("step", 3))
    assert [simulator.run([np.int32([x])])[0].item() for x in (0, 9, 11)] == [12, 12, 11]


def test_a_variable_starts_at_zero_and_lasts_until_a_reset():
    firmware = simulator_of(adding(MAIN, 4)).firmware
    assert firmware.inputs[0].address == firmware.outputs[0].address  # It adds in place.
    simulator = Simulator(replace(firmware, inputs=[], variables=firmware.inputs))
    assert [simulator.run([])[0].item() for _ in range(3)] == [4, 8, 12]
    simulator.reset()
    assert simulator.run([])[0].item() == 4
