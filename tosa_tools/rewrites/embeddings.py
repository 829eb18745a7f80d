"""Gives each row of an embedding table its own scale, as each channel of a filter has."""

import numpy as np

from tosa_tools.ir.builder import constant
from tosa_tools.ir.editing import Editor
from tosa_tools.ir.graph import Block, Operator, Value
from tosa_tools.ir.quant_params import INFINITE
from tosa_tools.passes.rewriting import rewrite

_SHORTEST_ROW = 16  # The scales then add an eighth to the table, at most.
_LEAST_GAIN = 1.5  # The largest peak over that of the usual row.


def _scale_rows(editor: Editor, operator: Operator) -> Value | None:
    if operator.kind != "GATHER" or not operator.output.dtype.is_float:
        return None
    table = operator.inputs[0]
    if table.data is None or table.shape[2] < _SHORTEST_ROW or editor.use_count(table) > 1:
        return None
    peaks = np.abs(table.data).max(2, keepdims=True)
    if not _LEAST_GAIN * np.median(peaks) < peaks.max() < INFINITE:
        return None
    peaks = np.maximum(peaks, peaks.max() / 256)  # The scales themselves get 16 bits.
    rows, scales = (
        editor.copy(operator, constant(data, table.dtype)) for data in (table.data / peaks, peaks)
    )
    return editor.multiply(rows, scales)


def scale_rows(block: Block) -> None:
    rewrite(block, _scale_rows)
