"""Holds what a rule needs to lower one operator."""

from dataclasses import dataclass

from tosa_tools.ir.builder import Builder
from tosa_tools.quantizer.analysis.block import Analysis
from tosa_tools.quantizer.lowering.arithmetic import Arithmetic
from tosa_tools.quantizer.lowering.operands import Operands
from tosa_tools.quantizer.lowering.tables import TableFitter
from tosa_tools.quantizer.lowering.tensors import Tensors
from tosa_tools.quantizer.planning.config import QuantConfig
from tosa_tools.quantizer.weights.cache import WeightCache


@dataclass(frozen=True)
class BlockContext:
    """Holds what all subgraphs of a block share."""

    config: QuantConfig
    analysis: Analysis
    weights: WeightCache
    tables: TableFitter


@dataclass(frozen=True)
class Context(BlockContext):
    """Adds the state of the one subgraph that is being lowered."""

    builder: Builder
    arithmetic: Arithmetic
    tensors: Tensors
    operands: Operands
