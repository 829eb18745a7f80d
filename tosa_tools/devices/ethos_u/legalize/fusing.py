"""Keeps each RESCALE where Vela fuses it into a sum or a table."""

from tosa_tools.devices.ethos_u.cheap_forms import ADD_INPUT_FACTORS
from tosa_tools.devices.ethos_u.npus import Npu
from tosa_tools.devices.ethos_u.scaling import UNIT, reduced
from tosa_tools.ir.bounds import scale_factors, zero_points
from tosa_tools.ir.editing import Editor
from tosa_tools.ir.graph import Operator, Value
from tosa_tools.spec.types import DType


def repeat_input_rescales(_: Npu, editor: Editor, operator: Operator) -> Value | None:
    """Give a sum input RESCALEs of its own. Vela fuses none that has a second reader."""
    total = (
        editor.sole_use(operator.inputs[0], "ADD", "SUB") if operator.kind == "RESCALE" else None
    )
    if total is None or all(editor.use_count(value) == 1 for value in total.inputs):
        return None
    rescales = [rescale for value in total.inputs if (rescale := value.made_by("RESCALE"))]
    types = {rescale.inputs[0].dtype for rescale in rescales}
    if len(rescales) < 2 or len(types) > 1 or types.isdisjoint(ADD_INPUT_FACTORS):
        return None
    return editor.copy(operator, editor.copy(total, *map(editor.copy, rescales)))


def widen_table_by_cast(_: Npu, editor: Editor, operator: Operator) -> Value | None:
    """Keep a widening RESCALE from taking in a TABLE's own. That then needs six operations."""
    rounding = (
        editor.sole_use(operator.inputs[0], "RESCALE") if operator.kind == "RESCALE" else None
    )
    if (
        not (rounding and rounding.inputs[0].made_by("TABLE"))
        or operator.output.dtype is not DType.INT32
    ):
        return None
    reader = editor.sole_reader(operator.output)
    is_plain = {reduced(*pair) for pair in scale_factors(operator)} == {UNIT} and not any(
        zero_points(operator)
    )
    if (
        not is_plain
        or operator.attributes["input_unsigned"]
        or (reader and reader.kind in ("ADD", "SUB"))
    ):
        return None
    return editor.cast(operator.inputs[0], DType.INT32)
