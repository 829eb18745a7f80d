"""Decides by rule how many bits each float value of a calibrated model gets.

Convolutions and tables read at most 16 bits. Between them, three kinds of value stay in INT32:
large ones that a recurrence accumulates; those on their way into a steep function,
such as a sum of squares before its root; and those that the very next sum or product consumes.
"""

from collections.abc import Iterable, Mapping, Sequence

import numpy as np

from tosa_tools.devices.ethos_u.cheap_forms import SMALL_TENSOR
from tosa_tools.ir.annotations import Annotation
from tosa_tools.ir.graph import Block, Graph, Operator, Value
from tosa_tools.ir.quant_params import Range
from tosa_tools.quantizer.analysis.functions import ElementwiseFunction, find_functions
from tosa_tools.quantizer.analysis.powers import find_powers
from tosa_tools.quantizer.analysis.softmax import MASKED_SCORE, subtracted_maximum
from tosa_tools.quantizer.calibration.statistics import Statistics
from tosa_tools.quantizer.errors import NoIntegerForm
from tosa_tools.quantizer.planning.precision import Precision, Precisions
from tosa_tools.spec.declaration import Trait
from tosa_tools.spec.types import DType

_STEEP = ("RSQRT", "RECIPROCAL", "LOG", "POW", "EXP")
_SUMS_AND_PRODUCTS = ("ADD", "SUB", "MUL", "REDUCE_SUM")
_GENTLE_STEPS = 6
_SMALL_AVERAGE = 1 / 4
_LARGE_SUM = 32.0  # Up to here, 16 bits resolve a tanh's argument well.
_LARGE_STATE = 2.0  # A stream has no end, so a state that has grown this far may grow much further.


def is_recurrent(operator: Operator) -> bool:
    return Annotation.RECURRENT in operator.annotations


def downstream(operators: Sequence[Operator], starts: Iterable[Value]) -> set[Value]:
    reached = set(starts)
    for operator in operators:
        if not reached.isdisjoint(operator.inputs):
            reached.update(operator.outputs)
    return reached


def _upstream(operators: Sequence[Operator], ends: Iterable[Value]) -> set[Value]:
    reached = set(ends)
    for operator in reversed(operators):
        if not reached.isdisjoint(operator.outputs):
            reached.update(operator.inputs)
    return reached


def _passes_width_on(operator: Operator) -> bool:
    return operator.has(Trait.MOVEMENT) or operator.kind in _SUMS_AND_PRODUCTS


def recurrent_values(operators: Sequence[Operator], fed_back: set[Value]) -> set[Value]:
    found = set(fed_back)
    for operator in filter(is_recurrent, operators):
        found.update(operator.outputs)
    # What is added to a recurrence, such as the projected input, is as sensitive as it is.
    for operator in reversed(operators):
        if _passes_width_on(operator) and operator.output in found:
            found.update(value for value in operator.inputs if value.data is None)
    return found


def _shifts_masked_scores(operator: Operator) -> bool:
    """Return whether this is `x - max(x)`, where a mask may have made some of `x` very low."""
    if operator.kind != "SUB":
        return False
    scores, peak = operator.inputs
    while shuffle := scores.made_by("RESHAPE", "TRANSPOSE"):
        scores = shuffle.inputs[0]
    return bool(scores.made_by("ADD", "SELECT") and peak.made_by("REDUCE_MAX"))


def _is_gentle(function: ElementwiseFunction, seen: Range) -> bool:
    """Return whether one 8-bit step of its argument moves its result by only a few."""
    if function.argument.size <= SMALL_TENSOR or function.operators[-1].kind == "EXP":
        return False  # More bits cost little here, or a sum needs the small results too.
    try:
        with np.errstate(all="ignore"):
            results = function(np.linspace(*seen.joined(Range(0, 0)), 256))
            return bool(
                np.abs(np.diff(results)).max() * 255 <= _GENTLE_STEPS * np.ptp(results) < np.inf
            )
    except NoIntegerForm:
        return False


def before_steep_functions(
    operators: Sequence[Operator], seen: Mapping[Value, Range] | None = None
) -> set[Value]:
    functions = find_functions(operators)
    found = {
        function.argument
        for function in functions.values()
        if function.operators[-1].kind in _STEEP
    }
    # An Elu or a Softplus holds an EXP, but is gentle as a whole.
    inner = {x for function in functions.values() for op in function.operators for x in op.inputs}
    wholes = [x for result, x in functions.items() if result not in inner and x.argument in found]
    gentle = [x for x in wholes if seen and x.argument in seen and _is_gentle(x, seen[x.argument])]
    found -= {x.argument for x in gentle} - {x.argument for x in wholes if x not in gentle}
    for operator in reversed(operators):
        if operator.output not in found:
            continue
        if operator.kind in ("ADD", "REDUCE_SUM", "RESHAPE", "TRANSPOSE"):
            found.update(operator.inputs)
        elif operator.output in functions:
            found.update(each.output for each in functions[operator.output].operators)
        elif _shifts_masked_scores(operator):
            found.update(operator.inputs)
    return found


def _is_residual(operator: Operator) -> bool:
    """Return whether it adds two whole tensors, which an NPU does in one operation if narrow."""
    is_whole = (v.data is None and v.shape == operator.output.shape for v in operator.inputs)
    return operator.kind in ("ADD", "SUB") and all(is_whole)


def _is_gating(value: Value, reader: Operator) -> bool:
    """Return whether it is a sigmoid that scales a feature map. An NPU does that in 8 bits."""
    is_large = reader.output.size > SMALL_TENSOR and all(x.data is None for x in reader.inputs[:2])
    return bool(value.made_by("SIGMOID")) and reader.kind == "MUL" and is_large


def _consumed_at_once(block: Block) -> set[Value]:
    """Find the values that only one sum or product reads, apart from a convolution's."""
    return {
        value
        for value, readers in block.users().items()
        if not value.made_by("CONV2D", "DEPTHWISE_CONV2D", "CONV3D", "TRANSPOSE_CONV2D", "CLAMP")
        and len(readers) == 1
        and value not in block.outputs
        and readers[0].kind in _SUMS_AND_PRODUCTS
        and not _is_residual(readers[0])
        and not _is_gating(value, readers[0])
    }


def float_states(graph: Graph) -> dict[Value, Value]:
    """Map each float input that is a state to the output that feeds it."""
    states, outputs = graph.record.states if graph.record else {}, dict(graph.named_outputs())
    inputs = (value for value in graph.main.inputs if value.dtype.is_float)
    return {value: outputs[states[value.name]] for value in inputs if value.name in states}


def remembered_values(graph: Graph) -> set[Value]:
    """Find all that the states are computed from, weights included."""
    return _upstream(graph.main.operators, float_states(graph).values())


def fed_back_values(graph: Graph) -> set[Value]:
    return downstream(graph.main.operators, float_states(graph)) & remembered_values(graph)


def _needs_32_bits(
    operators: Sequence[Operator],
    recurrent: set[Value],
    fed_back: set[Value],
    seen: Mapping[Value, Range],
) -> set[Value]:
    """Find the recurrent values that accumulate, as an LSTM's cell does, and that grow large."""
    gate_inputs: set[Value] = set()
    for operator in operators:
        is_product = operator.has(Trait.CONVOLUTION) or operator.kind == "MATMUL"
        if is_product or (
            _passes_width_on(operator) and not gate_inputs.isdisjoint(operator.inputs)
        ):
            gate_inputs.update(operator.outputs)
    return {
        value
        for value in recurrent - gate_inputs
        if value in seen and seen[value].peak > (_LARGE_STATE if value in fed_back else _LARGE_SUM)
    }


def _small_averages(operators: Sequence[Operator], seen: Mapping[Value, Range]) -> set[Value]:
    """Find the averages that would keep few bits at their input's step, where a pool rounds."""
    return {
        op.output
        for op in operators
        if op.kind == "AVG_POOL2D"
        and op.output in seen
        and seen[op.output].peak < _SMALL_AVERAGE * seen[op.inputs[0]].peak
    }


def _compared(block: Block) -> set[Value]:
    """Find the operands of a comparison of two tensors, where a rounding can flip the decision."""
    found: set[Value] = set()
    for operator in reversed(block.operators):
        is_comparison = operator.kind in ("GREATER", "GREATER_EQUAL")
        if is_comparison or (operator.kind == "RESHAPE" and operator.output in found):
            sources = operator.data_inputs
            found.update(sources if all(value.data is None for value in sources) else ())
    return found


def _read_for(operators: Sequence[Operator], results: set[Value]) -> set[Value]:
    """Find the inputs of the convolutions that give these results."""
    found: set[Value] = set()
    for operator in reversed(operators):
        is_filter = operator.has(Trait.CONVOLUTION) and operator.output in results
        if is_filter or (operator.kind == "RESHAPE" and operator.output in found):
            found.add(operator.inputs[0])
    return found


def _masked_scores(operators: Sequence[Operator], seen: Mapping[Value, Range]) -> set[Value]:
    """Find the scores of a softmax that hold a mask, whose size would leave them few of 8 bits."""
    found = {op.inputs[0] for op in operators if subtracted_maximum(op.output)}
    for operator in reversed(operators):
        if operator.output in found and operator.kind in ("RESHAPE", "TRANSPOSE"):
            found.add(operator.inputs[0])
    return {value for value in found if value in seen and seen[value].low < MASKED_SCORE}


def plan_precisions(graph: Graph, statistics: Statistics, activations: DType) -> Precisions:
    block, operators = graph.main, graph.main.operators
    wide = before_steep_functions(
        operators, statistics.ranges if activations is DType.INT8 else None
    )
    wide |= _small_averages(operators, statistics.ranges)
    wide |= statistics.stretched
    wide |= (compared := _compared(block)) | {
        op.inputs[0]
        for op in operators
        if op.kind == "MUL" and Annotation.EQUALIZES in op.annotations
    }
    chosen = dict.fromkeys(wide | _consumed_at_once(block), Precision(activations, is_wide=True))
    chosen |= dict.fromkeys(_read_for(operators, compared), Precision(DType.INT16))
    if activations is DType.INT16:  # A square of 16 bits has 32, and a logarithm needs them all.
        chosen |= dict.fromkeys(find_powers(operators), Precision(DType.INT32, is_wide=True))
    masked = _masked_scores(operators, statistics.ranges)
    chosen |= dict.fromkeys(masked, Precision(DType.INT16, is_wide=True))
    fed_back = fed_back_values(graph)
    recurrent = recurrent_values(operators, fed_back)
    wide |= _needs_32_bits(operators, recurrent, fed_back, statistics.ranges)
    chosen |= {value: Precision(DType.INT16, is_wide=value in wide) for value in recurrent}
    for operator in operators:  # Moving 16 bits about is no reason to round them to 8.
        if operator.has(Trait.MOVEMENT) and recurrent.issuperset(operator.data_inputs):
            recurrent.add(operator.output)
            chosen.setdefault(operator.output, Precision(DType.INT16))
    return Precisions(Precision(activations), chosen)
