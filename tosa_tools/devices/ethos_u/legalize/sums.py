"""Prepares an ADD or SUB for being fused with the RESCALEs around it."""

from tosa_tools.devices.ethos_u.cheap_forms import ADD_INPUT_FACTORS
from tosa_tools.devices.ethos_u.npus import Npu
from tosa_tools.ir.editing import Editor
from tosa_tools.ir.graph import Operator, Value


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
