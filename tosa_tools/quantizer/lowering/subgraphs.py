"""Replaces each float subgraph, from its DEQUANTIZE to its QUANTIZE, by integer operators."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass

from tosa_tools.ir.builder import Builder
from tosa_tools.ir.dead_code import remove_dead_code
from tosa_tools.ir.editing import Editor
from tosa_tools.ir.graph import Block, Operator, Value
from tosa_tools.ir.groups import connected_groups
from tosa_tools.ir.quant_params import QuantParams
from tosa_tools.quantizer.analysis.block import Analysis
from tosa_tools.quantizer.lowering.arithmetic import Arithmetic
from tosa_tools.quantizer.lowering.context import BlockContext, Context
from tosa_tools.quantizer.lowering.fixed_point import FixedPoint
from tosa_tools.quantizer.lowering.lookup import look_up, look_up_int8, needs_table
from tosa_tools.quantizer.lowering.operands import Operands
from tosa_tools.quantizer.lowering.rules import apply_rule
from tosa_tools.quantizer.lowering.tensors import Tensors

Subgraph = Sequence[Operator]


@dataclass(frozen=True)
class LoweredSubgraph:
    emitted: dict[Operator, list[Operator]]  # What takes the place of each float operator.
    replaced: dict[Value, Value]  # The subgraph's results, and their successors.
    is_approximate: bool  # Whether more was rounded than the model itself rounds.


def find_float_subgraphs(block: Block, analysis: Analysis) -> Sequence[Subgraph]:
    """Group the operators that are connected by float values, without any DEQUANTIZE."""

    def links(value: Value) -> bool:
        is_inside = value.dtype.is_float or value in analysis.functions
        return is_inside and not value.made_by("DEQUANTIZE")

    def belongs(operator: Operator) -> bool:
        is_inside = operator.touches_floats or operator.output in analysis.functions
        return is_inside and operator.kind != "DEQUANTIZE"

    return connected_groups(filter(belongs, block.operators), links)


def inputs_of(subgraph: Subgraph) -> list[Value]:
    """Return the run-time values that a subgraph reads from outside."""
    made = {value for operator in subgraph for value in operator.outputs}
    return list({v: None for op in subgraph for v in op.inputs if v.data is None and v not in made})


class _SubgraphLowering:
    def __init__(self, shared: BlockContext) -> None:
        builder, analysis = Builder(), shared.analysis
        arithmetic = Arithmetic(builder, is_exact=not shared.config.is_calibrated)
        tensors = Tensors(analysis, arithmetic, self)
        operands = Operands(tensors, arithmetic, analysis, shared.config.precisions)
        self.context = Context(
            **vars(shared),
            builder=builder,
            arithmetic=arithmetic,
            tensors=tensors,
            operands=operands,
        )

    def lower(self, operator: Operator) -> None:
        context, value = self.context, operator.output
        with context.tensors.on_behalf_of(value):
            function = context.analysis.functions.get(value)
            result: FixedPoint | Value
            if function and value.dtype.is_float and needs_table(context, value, function):
                result = look_up(context, value, function)
            else:
                result = apply_rule(context, operator)
            if isinstance(result, Value):
                context.tensors.replaced[value] = result
                return
            context.tensors.define(value, result)
            context.tensors.note_deferred(operator)
            is_unrounded = result.dtype.bits > 16 and not context.config.precisions[value].is_wide
            if (is_unrounded or not result.is_plain) and len(
                context.analysis.users.get(value, ())
            ) > 1:
                context.operands.plain(value)  # One RESCALE serves all readers, and can be fused.

    def lower_to(self, value: Value, params: QuantParams) -> FixedPoint | None:
        return look_up_int8(self.context, value, params)


def lower_subgraph(
    subgraph: Subgraph, shared: BlockContext, outputs: Collection[Value]
) -> LoweredSubgraph:
    """Emit the integer operators, but leave the block as it is. `outputs` are the block's."""
    lowering, emitted = _SubgraphLowering(shared), {}
    builder, tensors = lowering.context.builder, lowering.context.tensors
    functions = shared.analysis.functions
    for operator in subgraph:
        result, builder.origins, builder.operators = operator.output, operator.origins, []
        if result not in functions:
            lowering.lower(operator)
        elif not result.dtype.is_float:
            readers = shared.analysis.users.get(result, ())
            if result in outputs or any(reader.output not in functions for reader in readers):
                tensors.non_float(result)
        emitted[operator] = builder.operators
    return LoweredSubgraph(emitted, tensors.replaced, tensors.is_approximate)


def replace_subgraphs(block: Block, subgraphs: Sequence[LoweredSubgraph]) -> None:
    replaced = {old: new for subgraph in subgraphs for old, new in subgraph.replaced.items()}
    with Editor(block) as editor:
        for subgraph in subgraphs:
            for operator, successors in subgraph.emitted.items():
                editor.insert_before(operator)
                for successor in successors:
                    editor.append(successor)
                editor.remove(operator)
        for old, new in replaced.items():
            while new in replaced:  # One subgraph may hand on the result of another.
                new = replaced[new]
            new.labels += tuple(label for label in old.labels if label not in new.labels)
            editor.replace_all_uses(old, new)
    remove_dead_code(block)
