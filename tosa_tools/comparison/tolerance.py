"""How much difference is rounding. Defaults follow the type and the scale of the data."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import onnx

from tosa_tools.comparison.edge import Link
from tosa_tools.ir.graph import Graph
from tosa_tools.ir.provenance import Record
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
# Steps that round the other way add up through a quantised network. 20% off is 14 dB.
_QUANTISED_SNR_DB = 18.0
_CALIBRATION_MARGIN_DB = 6.0
_FILLER_FROM, _FILLER_GAP = 1e4, 1e3
_REPEATED_FILLER_GAP = 4.0
_ROUNDING_SHARE = 1e-5  # What lies this far below a peak may be only its rounding.


@dataclass(frozen=True)
class Tolerance:
    """An element passes if |candidate - reference| <= atol + rtol * |reference|."""

    rtol: float = 0.0
    atol: float = 0.0
    min_snr_db: float | None = None  # Where set, a tensor this close passes as a whole.


@dataclass(frozen=True)
class Policy:
    """Gives the tolerance of one output, for each sample."""

    precision: DType = DType.FP32  # The coarsest float type on the way.
    floor: float = 0.0
    is_quantised: bool = False
    step: float = 0.0  # Of a float output that is quantised, where it is known.
    min_snr_db: float | None = None
    rtol: float | None = None  # The user's, which replace ours.
    atol: float | None = None

    def tolerance_for(self, reference: Array) -> Tolerance:
        default = self._default(reference)
        if self.rtol is None and self.atol is None:
            return default
        return Tolerance(
            default.rtol if self.rtol is None else self.rtol,
            default.atol if self.atol is None else self.atol,
        )

    def _default(self, reference: Array) -> Tolerance:
        if is_float(reference.dtype):
            rtol, share = _FLOAT_TOLERANCES[self.precision]
            atol = max(share * _peak(reference), self.floor, self.step)
            return Tolerance(rtol, atol, self.min_snr_db)
        if self.is_quantised and reference.dtype.kind in "iu" and reference.itemsize <= 2:
            return Tolerance(0.0, 1.0, self.min_snr_db)
        return Tolerance()


def _peak(reference: Array) -> float:
    """The largest magnitude, without fillers such as a mask's -1e9, which would excuse anything."""
    sizes = np.abs(reference.astype(np.float64)).ravel()
    sizes = sizes[np.isfinite(sizes)]
    peak = float(sizes.max(initial=0))
    while True:
        below = float(sizes[sizes < peak].max(initial=0))
        if not _is_filler(peak, int(np.count_nonzero(sizes == peak)), below):
            return peak
        peak = below


def _is_filler(peak: float, count: int, below: float) -> bool:
    if peak >= _FILLER_FROM and below * _FILLER_GAP <= peak:
        return True
    is_repeated = count > 1 and peak != 1  # Probabilities saturate at 1.
    return is_repeated and peak * _ROUNDING_SHARE < below <= peak / _REPEATED_FILLER_GAP


def default_policy(
    output: Link, graph: Graph, nodes: Sequence[onnx.NodeProto], step: float | None
) -> Policy:
    """`step` is that of a float output which the ONNX model itself dequantises."""
    record = graph.record or Record()
    computed = {v.dtype for op in graph.operators() if op.kind != "CONST" for v in op.outputs}
    on_the_way = computed & {DType.FP16, DType.BF16} | {DType.FP32, output.value.dtype}
    roundings = sum("QuantizeLinear" in n.op_type or "QLinear" in n.op_type for n in nodes)
    min_snr_db = _QUANTISED_SNR_DB if roundings > 2 or record.quantize else None
    if output.name in record.snr_db:
        min_snr_db = record.snr_db[output.name] - _CALIBRATION_MARGIN_DB
    return Policy(
        precision=[dtype for dtype in _FLOAT_TOLERANCES if dtype in on_the_way][-1],
        floor=_SIGMOID_ERROR if any(node.op_type in _SIGMOID_USERS for node in nodes) else 0.0,
        is_quantised=bool(roundings or record.quantize),
        step=1.001 * (output.port.scale or (step if roundings else None) or 0.0),
        min_snr_db=min_snr_db,
    )
