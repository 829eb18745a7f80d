"""Provides the numpy-like functions that lowerings are written in.

They import it as `t`.

Each function computes with numpy where its operands are constants, and emits TOSA otherwise. It
takes care of broadcasting, of types that TOSA lacks, of empty tensors and of high ranks.
"""

from tosa_tools.frontend.tensors.core import (
    MAX_RANK,
    Operand,
    Tensor,
    annotated,
    check_folded,
    check_size,
    constant,
    emit,
    facts,
    full,
    storage_offset,
    storage_type,
    wrap,
)

# isort: split
from tosa_tools.frontend.tensors.arithmetic import (
    absolute,
    add,
    apply,
    clamp,
    maximum,
    minimum,
    multiply,
    sqrt,
)
from tosa_tools.frontend.tensors.broadcasting import alike, broadcast_shape, elementwise
from tosa_tools.frontend.tensors.casts import cast, widen
from tosa_tools.frontend.tensors.logic import (
    equal,
    is_nan,
    where,
)
from tosa_tools.frontend.tensors.movement import (
    around,
    broadcast_to,
    concat,
    crop,
    gather_rows,
    move_axis,
    pad,
    pad_axis,
    pick,
    reverse,
    scatter_rows,
    slice_axis,
    split,
    squeeze,
    stack,
    take,
    tile,
    tile_at_run_time,
    transpose,
    unsqueeze,
)
from tosa_tools.frontend.tensors.ordering import argmax, largest_first, positions
from tosa_tools.frontend.tensors.products import integer_matmul, matmul
from tosa_tools.frontend.tensors.reductions import extreme, mean, reduce
from tosa_tools.frontend.tensors.regions import branch, while_loop
from tosa_tools.frontend.tensors.speculation import dry_run, speculate
from tosa_tools.frontend.tensors.updates import (
    COMBINE,
    as_block,
    read_block,
    shift,
    update_rows,
    write_block,
)
from tosa_tools.frontend.tensors.weights import (
    Storage,
    cast_weights,
    stays_float,
    stored,
    storing,
    take_weights,
    widened,
)
from tosa_tools.spec.shapes import with_size

__all__ = [
    "COMBINE",
    "MAX_RANK",
    "Operand",
    "Storage",
    "Tensor",
    "absolute",
    "add",
    "alike",
    "annotated",
    "apply",
    "argmax",
    "around",
    "as_block",
    "branch",
    "broadcast_shape",
    "broadcast_to",
    "cast",
    "cast_weights",
    "check_folded",
    "check_size",
    "clamp",
    "concat",
    "constant",
    "crop",
    "dry_run",
    "elementwise",
    "emit",
    "equal",
    "extreme",
    "facts",
    "full",
    "gather_rows",
    "integer_matmul",
    "is_nan",
    "largest_first",
    "matmul",
    "maximum",
    "mean",
    "minimum",
    "move_axis",
    "multiply",
    "pad",
    "pad_axis",
    "pick",
    "positions",
    "read_block",
    "reduce",
    "reverse",
    "scatter_rows",
    "shift",
    "slice_axis",
    "speculate",
    "split",
    "sqrt",
    "squeeze",
    "stack",
    "stays_float",
    "storage_offset",
    "storage_type",
    "stored",
    "storing",
    "take",
    "take_weights",
    "tile",
    "tile_at_run_time",
    "transpose",
    "unsqueeze",
    "update_rows",
    "where",
    "while_loop",
    "widen",
    "widened",
    "with_size",
    "wrap",
    "write_block",
]
