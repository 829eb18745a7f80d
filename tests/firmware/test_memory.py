"""The firmware gets the memory that it needs, and makes use of what it may have."""

import pytest

import tosa_tools
from tests.support.firmware import small_cnn
from tests.support.onnx_text import parse

U55 = "ethos-u55-128"


@pytest.mark.parametrize("pairs", [1, 12])
def test_the_arena_has_room_for_the_tables_of_tflite_micro(pairs):
    """A 64-bit build needs up to 1,120 bytes for two ports, and 110 for each further one."""
    inputs, outputs = (", ".join(f"int8[1, 64] {x}{n}" for n in range(pairs)) for x in "xy")
    body = " ".join(f"y{n} = Relu (x{n})" for n in range(pairs))
    model = tosa_tools.convert(
        parse(f"g ({inputs}) => ({outputs}) {{ {body} }}"), target="ethos-u55"
    )
    compiled = tosa_tools.compile(model, accelerator=U55)
    assert compiled.arena_bytes - compiled.sram_bytes >= 1120 + 110 * (2 * pairs - 2)


def test_a_limit_that_the_fastest_schedule_meets_costs_no_cycles():
    """The smallest schedule of this model takes half as many cycles again."""
    fastest = tosa_tools.compile(small_cnn(), accelerator=U55)
    limited = tosa_tools.compile(small_cnn(), accelerator=U55, sram=fastest.sram_bytes)
    assert limited.cycles == fastest.cycles
