"""Describes the precisions that a calibrated model was given, in ONNX's names."""

from dataclasses import dataclass


@dataclass(frozen=True)
class NodePrecision:
    op_type: str
    activations: str  # The type of its result: 'int8', 'int16' or 'int32'.
    weight_bits: float | None = None  # Only for a node with constant weights.


@dataclass(frozen=True)
class Widening:
    """Says what the search gave more than 8 bits, and why."""

    what: str
    bits: int
    snr_db_at_8_bits: float  # What the outputs would reach at best, as predicted.


@dataclass(frozen=True)
class Fp32Node:
    """Names a node that stays FP32, wholly or in part, in a model that is narrowed to FP16."""

    node: str
    op_type: str
    reason: str  # 'operator', 'range' or 'accuracy'.
