"""Estimates the size of a filter's weights, which Vela stores with an entropy code."""

import numpy as np

from tosa_tools.ir.graph import Operator
from tosa_tools.quantizer.analysis.filters import as_rows

_CODING_OVERHEAD = 0.3  # Bits for each weight, over their entropy.
_SAMPLED_WEIGHTS = 1 << 14


def stored_bytes(operator: Operator, bits: float) -> float:
    weights = operator.setting(1)
    rows = as_rows(operator, weights)[:: max(1, weights.size // _SAMPLED_WEIGHTS)]
    relative = rows / np.abs(rows).max(1, keepdims=True).clip(1e-30)
    codes = np.rint(relative * (2 ** (min(bits, 8) - 1) - 1))
    shares = np.unique(codes, return_counts=True)[1] / codes.size
    entropy = float(-(shares * np.log2(shares)).sum())
    return weights.size * (entropy + _CODING_OVERHEAD + max(bits - 8, 0)) / 8
