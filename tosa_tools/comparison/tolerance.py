"""Decides how much difference counts as rounding. Defaults follow the data's type and scale."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import onnx

from tosa_tools.ir.graph import Graph, Operator
from tosa_tools.ir.provenance import Record
from tosa_tools.metrics.goal import Goal
from tosa_tools.reference.onnx_graphs import is_rounding
from tosa_tools.runtime.io_params import intended_range, output_params
from tosa_tools.runtime.ports import Port
from tosa_tools.spec.types import Array, DType, is_float

# rtol, and atol as a share of the reference's peak. From the finest type to the coarsest.
_FLOAT_TOLERANCES = {
    DType.FP32: (1e-3, 1e-4),
    DType.FP16: (1e-2, 5e-3),
    DType.BF16: (4e-2, 2e-2),
    DType.FP8E4M3: (0.125, 2e-2),
    DType.FP8E5M2: (0.25, 2e-2),
}
# onnxruntime's sigmoid is off by about this much, however small its result is.
_SIGMOID_ERROR = 3e-7
_SIGMOID_USERS = frozenset({"Sigmoid", "LSTM", "GRU"})
FLOOR_DB = 10.0  # A quantised output below this is of no use, however right its layers are.
# What outputs must reach where no layers vouch for them. For scale, a 20% error is 14 dB.
_QUANTIZED_SNR_DB = 18.0
# FP16's rtol, for the whole tensor: a steep function can magnify the rounding of single elements.
_NARROWED_SNR_DB = 40.0
_USELESS_SNR_DB, _BURST_DB = 3.0, 12.0
# The share of its range that a quantised tensor typically uses: up to 16 bits, and at 32 bits.
_USUAL_SHARES = (0.25, 0.02)
_FLIPPED_SHARE = 0.1  # Noise flips an index or a comparison at a near tie, by any distance.
_STEP = 1.001  # One quantisation step, plus the rounding error of its float value.
_MASK_VALUE_FROM, _MASK_VALUE_GAP = 1e4, 1e3
_REPEATED_VALUE_GAP = 4.0
_ROUNDING_SHARE = 1e-5  # What lies this far below a peak may be only its rounding.


@dataclass(frozen=True)
class Tolerance:
    """Lets an element pass if |candidate - reference| <= atol + rtol * |reference|."""

    rtol: float = 0.0
    atol: float = 0.0
    min_snr_db: float | None = None  # Where set, a tensor this close passes as a whole.
    max_outside_share: float = 0.0  # Of the elements of all samples.

    def for_one_of_many(self) -> "Tolerance":
        """Return the looser tolerance for a single sample of a series.

        Rounding noise comes in bursts, so one sample may be well below the SNR of the whole series.
        """
        if self.min_snr_db is None:
            return self
        lowest = min(self.min_snr_db - _BURST_DB, _USELESS_SNR_DB)
        return Tolerance(self.rtol, self.atol * 10 ** (_BURST_DB / 20), lowest)


@dataclass(frozen=True)
class Policy:
    """Gives the tolerance of one output for each sample."""

    precision: DType = DType.FP32  # The coarsest float type that the graph computes in.
    floor: float = 0.0
    is_quantized: bool = False
    step: float = 0.0  # The quantisation step of a dequantised output, where it is known.
    min_snr_db: float | None = None
    rtol: float | None = None  # The user's rtol and atol, which override the defaults.
    atol: float | None = None
    usual: float = 0.0  # A quantised output's typical magnitude, estimated from its range.
    is_exact: bool = False
    min_snr: float | None = None  # The user's, which overrides the default goal.

    @property
    def goal(self) -> Goal:
        """Return the accuracy that the output must reach, whatever its tolerance says."""
        if self.min_snr is not None:
            return Goal(self.min_snr)
        is_noisy = self.is_quantized or self.min_snr_db is not None
        return Goal(FLOOR_DB if is_noisy and self.rtol is None and self.atol is None else 0)

    def tolerance_for(self, reference: Array) -> Tolerance:
        default = self._default(reference)
        if self.rtol is None and self.atol is None:
            return default
        return Tolerance(
            default.rtol if self.rtol is None else self.rtol,
            default.atol if self.atol is None else self.atol,
        )

    def _default(self, reference: Array) -> Tolerance:
        if self.is_exact:
            return Tolerance()
        if is_float(reference.dtype):
            rtol, share = _FLOAT_TOLERANCES[self.precision]
            # Rounding noise does not shrink with the signal, so a quiet sample needs this.
            noise = 0.0 if self.min_snr_db is None else self.usual * 10 ** (-self.min_snr_db / 20)
            atol = max(share * _peak(reference), self.floor, self.step, noise)
            return Tolerance(rtol, atol, self.min_snr_db)
        if self.is_quantized and reference.dtype.kind in "iu" and reference.itemsize <= 2:
            return Tolerance(0.0, 1.0, self.min_snr_db)
        return Tolerance(max_outside_share=0.0 if self.min_snr_db is None else _FLIPPED_SHARE)


def _peak(reference: Array) -> float:
    """Return the largest finite magnitude, ignoring fill values such as a mask's -1e9.

    A tolerance that was scaled by such a value would let any error pass.
    """
    sizes = np.abs(reference.astype(np.float64)).ravel()
    sizes = sizes[np.isfinite(sizes)]
    peak = float(sizes.max(initial=0))
    while True:
        below = float(sizes[sizes < peak].max(initial=0))
        if not _is_mask_value(peak, int(np.count_nonzero(sizes == peak)), below):
            return peak
        peak = below


def _is_mask_value(peak: float, count: int, below: float) -> bool:
    if peak >= _MASK_VALUE_FROM and below * _MASK_VALUE_GAP <= peak:
        return True
    is_repeated = count > 1 and peak != 1  # Probabilities saturate at 1.
    return is_repeated and peak * _ROUNDING_SHARE < below <= peak / _REPEATED_VALUE_GAP


def default_policy(
    output: Port, graph: Graph, nodes: Sequence[onnx.NodeProto], step: float | None
) -> Policy:
    """Return the policy for comparing an output with that of an ONNX model.

    `step` is the scale of a float output that the ONNX model itself dequantises.
    """
    roundings = sum(is_rounding(node.op_type) for node in nodes)
    policy = _policy(output, graph, roundings)
    return replace(
        policy,
        floor=_SIGMOID_ERROR if any(node.op_type in _SIGMOID_USERS for node in nodes) else 0.0,
        step=policy.step or _STEP * (step or 0.0) * bool(roundings),
    )


def policy_between(first: Port, first_graph: Graph, second: Port, second_graph: Graph) -> Policy:
    """Return the policy for comparing two TOSA files, taking the looser value of each field."""
    both = [
        _policy(port, graph, sum(map(_is_rounding, graph.operators())))
        for port, graph in ((first, first_graph), (second, second_graph))
    ]
    kinds = {op.kind for graph in (first_graph, second_graph) for op in graph.operators()}
    return Policy(
        precision=max((policy.precision for policy in both), key=list(_FLOAT_TOLERANCES).index),
        floor=_SIGMOID_ERROR if "SIGMOID" in kinds else 0.0,
        is_quantized=any(policy.is_quantized for policy in both),
        step=max(policy.step for policy in both),
        min_snr_db=min((p.min_snr_db for p in both if p.min_snr_db is not None), default=None),
        usual=max(policy.usual for policy in both),
    )


def is_quantized(graph: Graph) -> bool:
    return bool(graph.record and graph.record.quantize) or any(map(_is_rounding, graph.operators()))


def _is_rounding(operator: Operator) -> bool:
    """Return whether an operator requantises an accumulator or quantises a float.

    A RESCALE that only moves a zero point or widens does not count: no product comes before it.
    """
    if operator.kind == "RESCALE":
        return operator.inputs[0].dtype.bits > 16 >= operator.output.dtype.bits
    return (
        operator.origin is not None
        and operator.kind == "CAST"
        and ("Quantize" in operator.origin.op_type and operator.inputs[0].dtype.is_float)
    )


def _policy(output: Port, graph: Graph, roundings: int) -> Policy:
    record = graph.record or Record()
    computed = {v.dtype for op in graph.operators() if op.kind != "CONST" for v in op.outputs}
    on_the_way = computed & {DType.FP16, DType.BF16} | {DType.FP32, output.value.dtype}
    rounds = bool(roundings or record.quantize)
    params = output_params(output) if rounds or output.params else None
    min_snr_db = _QUANTIZED_SNR_DB if roundings > 2 or record.quantize else None
    if record.float16:
        min_snr_db = min_snr_db or _NARROWED_SNR_DB
    return Policy(
        precision=[dtype for dtype in _FLOAT_TOLERANCES if dtype in on_the_way][-1],
        is_quantized=rounds,
        step=_STEP * params.scale if params else 0.0,
        min_snr_db=min_snr_db,
        usual=intended_range(params).peak * _USUAL_SHARES[params.dtype.bits > 16]
        if params
        else 0.0,
    )


def saved_policy(port: Port, graph: Graph, example: Array) -> Policy:
    """Return the tolerance policy for a saved output.

    TOSA defines integer arithmetic to the bit, so an integer graph's stored values must be equal.
    """
    has_floats = any(value.dtype.is_float for block in graph.blocks for value in block.values)
    if not has_floats and not is_float(example.dtype):
        return Policy(is_exact=True)
    return policy_between(port, graph, port, graph)
