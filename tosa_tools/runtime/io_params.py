"""Finds the quantisation parameters of a TOSA file's inputs and outputs, even of float ones."""

from tosa_tools.ir.graph import Graph, Operator, Value
from tosa_tools.ir.quant_params import INT32_STEPS, QuantParams, Range
from tosa_tools.runtime.ports import Port

_DATA_MOVEMENT = ("RESHAPE", "TRANSPOSE", "IDENTITY")


def intended_range(params: QuantParams) -> Range:
    """Return the real range that the parameters were chosen for.

    Most of int32's range is unused.
    """
    return params.range.within(Range.symmetric(INT32_STEPS * params.scale))


def input_params(port: Port, graph: Graph) -> QuantParams | None:
    """Return the quantisation parameters of an input, or None if it has none.

    For a float input they are read from the graph: a MUL, a CAST, and perhaps a RESCALE that adds
    the zero point.
    """
    if port.params:
        return port.params
    users = graph.main.users()

    def only(value: Value, *kinds: str) -> Operator | None:
        readers = users.get(value, [])
        return readers[0] if len(readers) == 1 and readers[0].kind in kinds else None

    value = port.value
    while move := only(value, *_DATA_MOVEMENT):
        value = move.output
    scaling = only(value, "MUL")
    cast = scaling and only(scaling.output, "CAST")
    if not (scaling and cast and cast.output.dtype.numpy.kind == "i" and value.dtype.is_float):
        return None
    factor, shift = _number(scaling.inputs[1]), only(cast.output, "RESCALE")
    if factor <= 0:
        return None
    if shift and shift.output.dtype.bits < cast.output.dtype.bits:
        return QuantParams(shift.output.dtype, 1 / factor, int(_number(shift.inputs[4])))
    return QuantParams(cast.output.dtype, 1 / factor)


def output_params(port: Port) -> QuantParams | None:
    """Return the quantisation parameters of an output, or None if it has none.

    For a float output they are read from the graph: a CAST, perhaps a SUB of the zero point, and a
    MUL.
    """
    if port.params:
        return port.params
    value = port.value
    while move := value.made_by(*_DATA_MOVEMENT):
        value = move.inputs[0]
    if not (scaling := value.made_by("MUL")) or (scale := _number(scaling.inputs[1])) <= 0:
        return None
    shift = scaling.inputs[0].made_by("SUB")
    cast = (shift or scaling).inputs[0].made_by("CAST")
    if not (cast and cast.inputs[0].dtype.numpy.kind == "i" and value.dtype.is_float):
        return None
    return QuantParams(cast.inputs[0].dtype, scale, int(_number(shift.inputs[1])) if shift else 0)


def _number(value: Value) -> float:
    """Return the value of a finite one-element constant, or 0 for anything else."""
    number = float(value.data.item()) if value.data is not None and value.size == 1 else 0.0
    return number if abs(number) < float("inf") else 0.0
