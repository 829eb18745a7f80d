"""Computes the logarithm of a softmax from its scores. No integer holds a probability of 1e-20.

    log(softmax(x)) = x - max(x) - log(sum(exp(x - max(x))))

Any other function with a logarithm, such as log(p + 1e-7), becomes a table over that.
"""

from tosa_tools.ir.editing import Editor
from tosa_tools.ir.graph import Block, Operator, Value
from tosa_tools.passes.layout.shuffles import before_reshapes
from tosa_tools.passes.rewriting import rewrite
from tosa_tools.quantizer.analysis.functions import find_functions
from tosa_tools.quantizer.analysis.softmax import divides_by_own_sum, subtracted_maximum
from tosa_tools.rewrites.logarithms import applied

_MOVES = "RESHAPE", "TRANSPOSE", "SLICE"
_LEAST_LOGARITHM = -80.0  # Its exponential is still a normal FP32 number.


def _sum_of(softmax: Operator) -> Operator | None:
    """Return the REDUCE_SUM, if the operator is `exp(x) / sum(exp(x))`."""
    if not (divides_by_own_sum(softmax) and before_reshapes(softmax.inputs[0]).made_by("EXP")):
        return None
    inverse = softmax.inputs[1].producer
    return inverse.inputs[0].producer if inverse else None


def _subtract_maximum(editor: Editor, operator: Operator) -> Value | None:
    """Do so in a softmax that is written out, whose powers would span too many octaves."""
    if (total := _sum_of(operator)) is None:
        return None
    power = before_reshapes(operator.inputs[0]).producer
    if power is None or (power.output is total.inputs[0] and subtracted_maximum(power.inputs[0])):
        return None
    scores = editor.reshape(power.inputs[0], operator.output.shape)
    peak = editor.emit("REDUCE_MAX", scores, axis=total.attributes["axis"])
    powers = editor.emit("EXP", editor.emit("SUB", scores, peak))
    return editor.multiply(powers, editor.emit("RECIPROCAL", editor.copy(total, powers)))


def _logarithm(editor: Editor, probabilities: Value) -> Value | None:
    if (operator := probabilities.producer) is None:
        return None
    if operator.kind in _MOVES:
        before = _logarithm(editor, operator.inputs[0])
        return before and editor.copy(operator, before)
    if (total := _sum_of(operator)) is None or (power := total.inputs[0].producer) is None:
        return None
    return editor.emit("SUB", power.inputs[0], editor.emit("LOG", total.output))


def take_logarithms_of_scores(block: Block) -> None:
    if not any(map(_sum_of, block.operators)):
        return
    rewrite(block, _subtract_maximum)
    functions = find_functions(block.operators)

    def rule(editor: Editor, operator: Operator) -> Value | None:
        function = functions.get(operator.output) if operator.kind == "LOG" else None
        if function is None or (logarithm := _logarithm(editor, function.argument)) is None:
            return None
        if len(function.operators) == 1:
            return logarithm
        powers = editor.emit("EXP", editor.clamp(logarithm, _LEAST_LOGARITHM, 0))
        return applied(editor, function, powers)

    rewrite(block, rule)
