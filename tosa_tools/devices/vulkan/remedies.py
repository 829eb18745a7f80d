"""Rewrites what goes wrong under Vulkan."""

from tosa_tools.devices.ethos_u.legalize.convolutions import convolve_by_phase
from tosa_tools.devices.ethos_u.legalize.movement import cut, pad
from tosa_tools.devices.vulkan.faults import faulty_strides, repeated_outputs
from tosa_tools.ir.builder import shape_constant
from tosa_tools.ir.editing import Editor
from tosa_tools.ir.graph import Graph, Operator, Value
from tosa_tools.spec.shapes import sizes_around, with_size


def avoid_faulty_strides(editor: Editor, operator: Operator) -> Value | None:
    """Rewrite a TRANSPOSE_CONV2D with a stride that is no power of two.

    Constant weights are split by phase, which adds no work. Otherwise zeros go into the input.
    """
    if not (faulty := faulty_strides(operator)):
        return None
    if (result := convolve_by_phase(editor, operator)) is not None:
        return result
    x, strides = operator.inputs[0], operator.attributes["stride"]
    for axis, stride in enumerate(strides, 1):
        if stride in faulty:
            x = _spread(editor, x, axis, stride, operator.inputs[3])
    return editor.copy(operator, x, stride=tuple(1 if s in faulty else s for s in strides))


def _spread(editor: Editor, x: Value, axis: int, step: int, fill: Value) -> Value:
    """Put `step - 1` fill values between the neighbours along an axis."""
    outer, size, inner = sizes_around(x.shape, axis)
    rows = pad(editor, editor.reshape(x, (outer * size, 1, inner)), (0, 0, 0, step - 1), fill)
    spread = editor.reshape(rows, with_size(x.shape, axis, size * step))
    return cut(editor, spread, axis, 0, (size - 1) * step + 1)


def copy_repeated_outputs(graph: Graph) -> None:
    """Give each repeated output a RESHAPE to its own shape, which model-converter keeps."""
    outputs, copies = graph.named_outputs(), dict[str, Value]()
    with Editor(graph.main) as editor:
        for index in repeated_outputs(outputs):
            name, value = outputs[index]
            if name not in copies:
                editor.origins = value.producer.origins if value.producer else ()
                copies[name] = editor.emit("RESHAPE", value, shape_constant(value.shape))
            editor.set_output(index, copies[name])
