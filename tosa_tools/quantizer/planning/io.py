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
        if statistics and value in states:
            return _state_params(ranges[value].joined(ranges[states[value]]))
        if value in analysis.consumer_params:
            return analysis.consumer_params[value]
        dtype = config.precisions[value].dtype
        if value not in analysis.users and value not in block.outputs:
            return params_covering(Range(0, 0), dtype)
        params = _covering_if_known(ranges[value], dtype)
        is_whole = statistics and value in statistics.whole_inputs
        return _exact_for_whole_numbers(params) if params and is_whole else params

    return {v: params for v in block.inputs if v.dtype.is_float and (params := choose(v))}


def _covering_if_known(wanted: Range, dtype: DType) -> QuantParams | None:
    return params_covering(wanted, dtype) if wanted.is_known else None


def _state_params(wanted: Range) -> QuantParams:
    if wanted.peak > _LARGEST_INT16_STATE:
        return QuantParams(DType.INT32, wanted.peak / _INT32_STATE_STEPS)
    return params_covering(wanted, DType.INT16)


def _exact_for_whole_numbers(params: QuantParams) -> QuantParams:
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


def output_params(value: Value, analysis: Analysis, config: QuantConfig) -> QuantParams | None:
    """Choose parameters for an output that the model leaves in float, if its range is known."""
    is_loose = not config.is_calibrated and _comes_from_a_sum(value, analysis)
    dtype = DType.INT32 if is_loose else config.precisions[value].dtype
    return _covering_if_known(analysis.ranges[value], dtype)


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
