"""Marks what a lowering knows about an operator's role, for later stages to act on.

Numerics depend on these, and never on an operator's source nodes: those are only for reports,
and inside an ONNX function they name the caller.
"""

from enum import Flag, auto


class Annotation(Flag):
    NONE = 0
    RECURRENT = auto()  # It is part of a recurrent layer or a loop, where rounding errors pile up.
    QUANTIZES = auto()  # It is part of the model's own rounding to integers.
    DYNAMIC_SCALE = auto()  # It computes a quantisation scale from the data at run time.
    EQUALIZES = auto()  # It evens out channels of very different sizes, so it needs all their bits.
    WRITES_VARIABLES = auto()  # A region that it calls writes a variable.
