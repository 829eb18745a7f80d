"""Gathers what is known of a whole float block before any of it is lowered."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass

from tosa_tools.ir.graph import Block, Operator, Value
from tosa_tools.ir.quant_params import QuantParams, Range
from tosa_tools.quantizer.analysis.consumers import find_consumer_params
from tosa_tools.quantizer.analysis.functions import ElementwiseFunction, find_functions
from tosa_tools.quantizer.analysis.ranges import Ranges


@dataclass(frozen=True)
class Analysis:
    """Describes a block as it was when `analyze` saw it. An edit calls for a new analysis."""

    users: Mapping[Value, Sequence[Operator]]
    functions: Mapping[Value, ElementwiseFunction]
    ranges: Ranges
    consumer_params: Mapping[Value, QuantParams]


def analyze(
    block: Block,
    seen: Mapping[Value, Range],
    expected: Mapping[Value, Range],
    fixed: Collection[Value],
) -> Analysis:
    """Analyse a block. The other arguments are as for `Ranges`."""
    functions = find_functions(block.operators)
    ranges = Ranges(block.operators, functions, seen, expected, fixed)
    return Analysis(block.users(), functions, ranges, find_consumer_params(block))
