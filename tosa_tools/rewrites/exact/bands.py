"""Runs a region once for each band of columns, so that less of it is in SRAM at a time.

Vela cuts layers into rows by itself, but a row keeps its whole width.
"""

from collections.abc import Collection, Iterator, Sequence
from functools import partial
from itertools import pairwise

import numpy as np

from tosa_tools.devices.ethos_u.legalize.movement import cut, join
from tosa_tools.ir.builder import shape_constant
from tosa_tools.ir.editing import Editor
from tosa_tools.ir.graph import Operator, Value
from tosa_tools.ir.provenance import Origin
from tosa_tools.rewrites.exact.form import Form
from tosa_tools.rewrites.exact.regions import largest_regions, maps_of
from tosa_tools.rewrites.exact.windows import WINDOWED, Window, windows_of, with_windows
from tosa_tools.spec.shapes import with_size
from tosa_tools.spec.types import DType

_COUNTS = 2, 3, 4, 5, 6, 8, 12, 16
_MOST_ENTRIES, _MOST_EXITS = 2, 3
_WIDTH = 2


def band_forms(editor: Editor, peak: Collection[Origin], budget: int) -> Iterator[list[Form]]:
    """Yield the forms of each stretch around the nodes at the peak, from few bands to many."""
    for region in largest_regions(editor, _keeps_columns):
        inside = [at for at, op in enumerate(region) if any(x in peak for x in op.origins)]
        if not inside:
            continue
        sizes = _bytes_between(region)
        entries = _ever_smaller(range(inside[0], -1, -1), sizes, budget)[:_MOST_ENTRIES]
        for start in entries:
            later = range(inside[0] + 1, len(region) + 1)
            for stop in _ever_smaller(later, sizes, budget - sizes[start])[:_MOST_EXITS]:
                stretch = tuple(region[start:stop])
                counts = (n for n in _COUNTS if n <= stretch[-1].output.shape[_WIDTH])
                emit = partial(_banded, editor, stretch)
                if forms := [
                    Form("bands of columns", f"{n}", stretch, partial(emit, n)) for n in counts
                ]:
                    yield forms


def _keeps_columns(operator: Operator) -> bool:
    if operator.kind in WINDOWED:  # A band must not lie wholly in the padding.
        return bool(max(operator.attributes["pad"][2:]) < windows_of(operator)[1].span)
    widths = {x.shape[_WIDTH] for x in (operator.inputs[0], operator.output)}
    return operator.kind not in ("PAD", "CONCAT") or len(widths) == 1


def _bytes_between(region: Sequence[Operator]) -> dict[int, int]:
    """Map each place where the region can be cut in two to the bytes that cross it."""
    alive, found = {region[-1].output}, {}
    for at in range(len(region), -1, -1):
        made = [x for x in alive if x.producer in region[:at]]
        is_whole = at in (0, len(region)) or _starts_an_operation(region[at], made)
        if len(made) <= 1 and is_whole and all(x.dtype is not DType.INT48 for x in alive):
            found[at] = sum(x.dtype.byte_size(x.size) for x in alive)
        if at:
            alive.remove(region[at - 1].output)
            alive.update(x for x in maps_of(region[at - 1]) if x.data is None)
    return found


def _starts_an_operation(operator: Operator, made: Sequence[Value]) -> bool:
    return operator.kind not in ("CLAMP", "TABLE") and all(x.dtype.bits <= 16 for x in made)


def _ever_smaller(places: range, sizes: dict[int, int], limit: int) -> list[int]:
    """List the places whose size is below the limit, and below that of all before them."""
    found = []
    for at in places:
        if sizes.get(at, limit) < limit:
            found.append(at)
            limit = sizes[at]
    return found


def _banded(editor: Editor, stretch: Sequence[Operator], count: int) -> Value:
    ends = np.linspace(0, stretch[-1].output.shape[_WIDTH], count + 1).round().astype(int).tolist()
    return join(editor, [_band(editor, stretch, range(*pair)) for pair in pairwise(ends)], _WIDTH)


def _columns(operator: Operator, results: range) -> Window:
    if operator.kind in WINDOWED:
        return windows_of(operator)[1].for_results(results)
    start = int(operator.setting(1)[_WIDTH]) if operator.kind == "SLICE" else 0
    return Window(0, start=start).for_results(results)


def _read(operator: Operator, x: Value, results: range) -> range:
    """Return the columns of an operand that these results need. One column may be broadcast."""
    reads, width = _columns(operator, results).reads, x.shape[_WIDTH]
    return range(min(max(reads.start, 0), width - 1), min(max(reads.stop, 1), width))


def _band(editor: Editor, stretch: Sequence[Operator], columns: range) -> Value:
    needed = {stretch[-1].output: columns}
    for operator in reversed(stretch):
        for x in maps_of(operator):
            both = (own := _read(operator, x, needed[operator.output])), needed.get(x, own)
            needed[x] = range(min(each.start for each in both), max(each.stop for each in both))
    made: dict[Value, Value] = {}
    for operator in stretch:
        editor.inherit(operator)
        results, operands = needed[operator.output], dict[Value, Value]()
        for x in maps_of(operator):
            read, first = _read(operator, x, results), needed[x].start if x in made else 0
            operands[x] = cut(editor, made.get(x, x), _WIDTH, read.start - first, len(read))
        y = made[operator.output] = _on_band(editor, operator, operands, results)
        if operator is not stretch[-1]:
            y.labels += operator.output.labels_of_part(_WIDTH, results)
    return made[stretch[-1].output]


def _on_band(
    editor: Editor, operator: Operator, operands: dict[Value, Value], results: range
) -> Value:
    x = operands[operator.inputs[0]]
    if operator.kind in WINDOWED:
        first = _read(operator, operator.inputs[0], results).start
        windows = windows_of(operator)[0], _columns(operator, results).shifted(-first)
        return with_windows(editor, operator, x, windows)
    if operator.kind == "SLICE":
        start = with_size(tuple(operator.setting(1).tolist()), _WIDTH, 0)
        sizes = with_size(operator.output.shape, _WIDTH, len(results))
        return editor.copy(operator, x, shape_constant(start), shape_constant(sizes))
    return editor.copy(operator, *(operands.get(value, value) for value in operator.inputs))
