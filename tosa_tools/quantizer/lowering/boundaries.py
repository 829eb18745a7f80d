"""Inserts Q/DQ pairs at the graph's inputs and outputs, and around operators that stay float."""

from collections.abc import Callable, Collection, Mapping
from dataclasses import replace

from tosa_tools.ir.editing import Editor
from tosa_tools.ir.graph import Block, Graph, Operator, Value
from tosa_tools.ir.provenance import Label, Record
from tosa_tools.ir.quant_params import QuantParams
from tosa_tools.ir.shuffle import Shuffle, invert
from tosa_tools.spec.types import DType


def _quantize(editor: Editor, x: Value, params: QuantParams) -> Value:
    return editor.emit("QUANTIZE", editor.cast(x, DType.FP32), dtype=params.dtype, params=params)


def _dequantize_into(editor: Editor, stored: Value, params: QuantParams, result: Value) -> Value:
    """Make an existing value come from `stored`, so that it keeps its statistics and precision."""
    editor.cast(editor.emit("DEQUANTIZE", stored, params=params), result.dtype)
    editor.set_result(editor.operators[-1], 0, result)
    return result


def quantize_inputs(
    graph: Graph,
    record: Record,
    chosen: Mapping[Value, QuantParams],
    is_integer: Callable[[str], bool],
) -> None:
    """Make inputs arrive as integers, or else as floats that are rounded at once."""
    block = graph.main
    with Editor(block) as editor:
        editor.insert_at_start()
        for index, value in enumerate(block.inputs):
            if params := chosen.get(value):
                as_integers = is_integer(value.name)
                dtype, port = (
                    params.dtype if as_integers else value.dtype,
                    record.inputs[value.name],
                )
                given = block.inputs[index] = Value(dtype, value.shape, value.name)
                # The label shows a comparison how the input is rounded.
                order = Shuffle.of(value.shape, invert(port.perm)) if port.perm else Shuffle()
                value.labels += (Label(value.name, order),)
                stored = given if as_integers else _quantize(editor, given, params)
                _dequantize_into(editor, stored, params, value)
                if as_integers:
                    record.inputs[value.name] = replace(port, params=params)


def quantize_outputs(
    graph: Graph,
    record: Record,
    chosen: Mapping[str, QuantParams],
    is_integer: Callable[[str], bool],
) -> None:
    """Round outputs, and make them leave as integers or else as floats again."""
    block = graph.main
    inputs = {value.name: value for value in block.inputs}
    with Editor(block) as editor:
        for index, (name, value) in enumerate(zip(graph.output_names, block.outputs, strict=True)):
            if params := chosen.get(name):
                editor.origins = value.producer.origins if value.producer else ()
                source = value.made_by("DEQUANTIZE")
                is_rounded = source and source.quant_params == params
                result = (
                    source.inputs[0] if source and is_rounded else _quantize(editor, value, params)
                )
                if is_integer(name):
                    record.outputs[name] = replace(record.outputs[name], params=params)
                else:
                    result = _dequantize_into(
                        editor, result, params, Value(value.dtype, value.shape)
                    )
                editor.set_output(index, inputs.get(name, result))


def isolate_floats(
    block: Block, floats: Collection[Operator], params_for: Callable[[Value], QuantParams]
) -> None:
    """Insert Q/DQ pairs around the operators that stay float."""
    inside, users = dict[Value, Value](), block.users()

    def round_into(source: Value, result: Value, params: QuantParams) -> Value:
        return _dequantize_into(editor, _quantize(editor, source, params), params, result)

    with Editor(block) as editor:
        for operator, following in zip(block.operators, [*block.operators[1:], None], strict=True):
            if operator not in floats:
                continue
            editor.insert_before(operator)
            editor.origins = operator.origins
            for value in operator.inputs:
                is_ready = value.producer is None or value.made_by("DEQUANTIZE")
                if value.dtype.is_float and not is_ready and value not in inside:
                    inside[value] = round_into(
                        value, Value(value.dtype, value.shape), params_for(value)
                    )
            editor.set_inputs(operator, [inside.get(value, value) for value in operator.inputs])
            editor.insert_before(following)
            for index, value in enumerate(operator.outputs):
                readers = (x for x in users.get(value, ()) if x.kind != "QUANTIZE")
                if value.dtype.is_float and any(user not in floats for user in readers):
                    inside[value] = Value(value.dtype, value.shape)
                    editor.set_result(operator, index, inside[value])
                    round_into(inside[value], value, params_for(value))
                else:
                    inside[value] = value
