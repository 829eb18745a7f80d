"""Chooses the quantisation parameters of the graph's float inputs and outputs."""

from collections.abc import Mapping
from dataclasses import replace

from tosa_tools.ir.graph import Block, Value
from tosa_tools.ir.quant_params import QuantParams, Range
from tosa_tools.quantizer.analysis.block import Analysis
from tosa_tools.quantizer.params import params_covering, power_of_two_above
from tosa_tools.quantizer.planning.config import QuantConfig
from tosa_tools.spec.declaration import Trait
from tosa_tools.spec.types import DType

# A state that stays below this fits 16 bits finely enough for gates. A larger one, such as an
# LSTM's cell, may also share its tensor with a small one.
_LARGEST_INT16_STATE = 4.0
_INT32_STATE_STEPS = 1 << 26  # Up to the peak that was seen, so it can grow 32 times.


def input_params(
    block: Block, analysis: Analysis, config: QuantConfig, states: Mapping[Value, Value]
) -> dict[Value, QuantParams]:
    """Choose parameters for each float input whose range is known."""
    ranges, statistics = analysis.ranges, config.statistics

    def choose(value: Value) -> QuantParams | None:
        fixed = config.io_types.get(value.name)
        if statistics and value in states:
            return _state_params(ranges[value].joined(ranges[states[value]]), fixed)
        if value in analysis.consumer_params:
            return with_type(analysis.consumer_params[value], fixed)
        dtype = fixed or config.precisions[value].dtype
        if value not in analysis.users and value not in block.outputs:
            return params_covering(Range(0, 0), dtype)
        params = _covering_if_known(ranges[value], dtype)
        is_whole = statistics and value in statistics.whole_inputs
        return exact_for_whole_numbers(params) if params and is_whole else params

    return {v: params for v in block.inputs if v.dtype.is_float and (params := choose(v))}


def _covering_if_known(wanted: Range, dtype: DType) -> QuantParams | None:
    return params_covering(wanted, dtype) if wanted.is_known else None


def _state_params(wanted: Range, fixed: DType | None) -> QuantParams:
    dtype = fixed or (DType.INT32 if wanted.peak > _LARGEST_INT16_STATE else DType.INT16)
    if dtype is DType.INT32:
        return QuantParams(dtype, (wanted.peak or 1) / _INT32_STATE_STEPS)
    return params_covering(wanted, dtype)


def with_type(params: QuantParams, dtype: DType | None) -> QuantParams:
    """Carry the same values in another type. A wider one holds each of them exactly."""
    if dtype is None or dtype is params.dtype:
        return params
    covering = params_covering(params.range, dtype)
    return QuantParams(dtype, params.scale) if dtype.bits > params.dtype.bits else covering


def exact_for_whole_numbers(params: QuantParams) -> QuantParams:
    """Make the scale a power of two, so that pixels, masks and indices lose nothing."""
    return params if params.scale > 1 else replace(params, scale=power_of_two_above(params.scale))


def given_output_params(value: Value) -> QuantParams | None:
    """Return the parameters that the model itself has rounded an output to, if it has."""
    while (producer := value.producer) and len(producer.data_inputs) == 1:
        if producer.kind == "DEQUANTIZE":
            return producer.quant_params
        only_picks = producer.has(Trait.MOVEMENT) or producer.kind in ("CAST", "MAX_POOL2D")
        if producer.kind == "PAD" or not only_picks:
            break
        value = producer.inputs[0]
    return None


def output_params(
    name: str, value: Value, analysis: Analysis, config: QuantConfig
) -> QuantParams | None:
    """Choose parameters for an output that the model leaves in float, if its range is known."""
    is_loose = not config.is_calibrated and _comes_from_a_sum(value, analysis)
    dtype = DType.INT32 if is_loose else config.precisions[value].dtype
    return _covering_if_known(analysis.ranges[value], config.io_types.get(name, dtype))


def _comes_from_a_sum(result: Value, analysis: Analysis) -> bool:
    """Look for a long sum, whose proven bound lies too far above real data for 16 bits."""
    waiting, visited = [result], set()
    while waiting:
        value = waiting.pop()
        function, producer = analysis.functions.get(value), value.producer
        if value in visited or producer is None or (function and not function.is_arithmetic):
            continue
        visited.add(value)
        if producer.has(Trait.CONVOLUTION) or producer.kind in ("MATMUL", "REDUCE_SUM"):
            return True
        if producer.kind in ("CAST", "DEQUANTIZE") and producer.inputs[0].dtype is DType.INT32:
            return True
        waiting += (source for source in producer.inputs if source.dtype.is_float)
    return False
