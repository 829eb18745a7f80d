"""The integer grid at a quantised file's edge, also where the edge itself is float."""

from tosa_tools.comparison.bindings import Binding
from tosa_tools.ir.graph import Graph, Operator, Value
from tosa_tools.ir.quant_params import INT32_STEPS, QuantParams, Range

_MOVES = ("RESHAPE", "TRANSPOSE", "IDENTITY")


def intended_range(params: QuantParams) -> Range:
    """What the grid was made for. A 32-bit one leaves most of its values free."""
    return params.range.within(Range.symmetric(INT32_STEPS * params.scale))


def input_params(binding: Binding, graph: Graph) -> QuantParams | None:
    """A float input is multiplied and cast, and then perhaps moved to a zero point."""
    if binding.port.params:
        return binding.port.params
    users = graph.main.users()

    def only(value: Value, *kinds: str) -> Operator | None:
        readers = users.get(value, [])
        return readers[0] if len(readers) == 1 and readers[0].kind in kinds else None

    value = binding.value
    while move := only(value, *_MOVES):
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


def output_params(binding: Binding) -> QuantParams | None:
    """A float output is cast, perhaps moved from a zero point, and multiplied."""
    if binding.port.params:
        return binding.port.params
    value = binding.value
    while move := value.made_by(*_MOVES):
        value = move.inputs[0]
    if not (scaling := value.made_by("MUL")) or (scale := _number(scaling.inputs[1])) <= 0:
        return None
    shift = scaling.inputs[0].made_by("SUB")
    cast = (shift or scaling).inputs[0].made_by("CAST")
    if not (cast and cast.inputs[0].dtype.numpy.kind == "i" and value.dtype.is_float):
        return None
    return QuantParams(cast.inputs[0].dtype, scale, int(_number(shift.inputs[1])) if shift else 0)


def _number(value: Value) -> float:
    """0 unless it is one finite constant."""
    number = float(value.data.item()) if value.data is not None and value.size == 1 else 0.0
    return number if abs(number) < float("inf") else 0.0
