"""Writes the steps that put a tensor into memory, and runs large layers row by row."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import partial
from math import prod

from tosa_tools.devices.cpu import windows
from tosa_tools.devices.cpu.expressions import Expression, Tensor, load
from tosa_tools.devices.cpu.formulas import reduction_of
from tosa_tools.devices.cpu.memory import Buffer, View, dense_strides
from tosa_tools.devices.cpu.program import Program
from tosa_tools.devices.cpu.steps import Call, Step
from tosa_tools.devices.cpu.syntax import c_type
from tosa_tools.ir.graph import Operator
from tosa_tools.ir.provenance import Origin
from tosa_tools.spec.types import DType

_MOST_LANES = 16  # Their totals stay in registers.


@dataclass(eq=False)
class Pixel(Buffer):
    """Holds the channels of one pixel. A kernel fills it, just before they are read."""

    operator: Operator = field(kw_only=True)
    operands: Sequence[View] = field(kw_only=True)


@dataclass(eq=False)
class Rows(Buffer):
    """Holds the latest rows of a picture. Its one reader has them computed as it goes."""

    tensor: Tensor = field(kw_only=True)
    origins: Sequence[Origin] = field(kw_only=True)

    @property
    def count(self) -> int:
        return self.size // prod(self.tensor.shape[2:])


def pixels_in(tensor: Tensor) -> list[Pixel]:
    return [view.buffer for view in tensor.views() if isinstance(view.buffer, Pixel)]


def rows_read_by(tensor: Tensor) -> list[tuple[Rows, windows.Axis]]:
    read = ((x.operands[0].buffer, windows.sliding_rows(x.operator)) for x in pixels_in(tensor))
    return [(rows, axis) for rows, axis in read if isinstance(rows, Rows) and axis]


def store(program: Program, tensor: Tensor, to: View) -> None:
    if rows_read_by(tensor):
        counters = dict[Rows, str]()
        _name_counters(tensor, counters)
        starts = ", ".join(f"{name} = 0" for name in ("row", *counters.values()))
        with program.loop(
            f"for (int32_t {starts}; row < {tensor.shape[1]}; ++row)", keeps_all=True
        ):
            _store_row(program, tensor, to, "row", counters)
    elif (view := tensor.view) and view.is_dense and to.is_dense and _is_plain_copy(view):
        step, size = Step(), prod(to.shape) * tensor.dtype.numpy.itemsize
        step.line(f"memcpy({step.start_of(to, True)}, {step.start_of(view)}, {size});")
        program.call(step.finished())
    else:
        program.call(_storing(tensor, to, is_one_row=False))


def _is_plain_copy(view: View) -> bool:
    return view.buffer.dtype is not DType.BOOL and not isinstance(view.buffer, Pixel)


def _name_counters(tensor: Tensor, counters: dict[Rows, str]) -> None:
    for rows, _ in rows_read_by(tensor):
        counters[rows] = f"row{len(counters)}"
        _name_counters(rows.tensor, counters)


def _store_row(
    program: Program, tensor: Tensor, to: View, row: str, counters: dict[Rows, str]
) -> None:
    own = program.origins
    for rows, axis in rows_read_by(tensor):
        counter, needed = counters[rows], f"{row} * {axis.stride} + {axis.span - axis.pad}"
        with program.block(
            f"for (; {counter} < {axis.input} && {counter} < {needed}; ++{counter})"
        ):
            program.origins = rows.origins
            _store_row(program, rows.tensor, View.of(rows, rows.tensor.shape), counter, counters)
    program.origins = own
    program.call(_storing(tensor, to, is_one_row=True), row)


def _storing(tensor: Tensor, to: View, is_one_row: bool) -> Call:
    step, shape, pixels = Step(), tensor.shape, pixels_in(tensor)
    strides, axes, offset = [x.strides for x in (to, *tensor.views())], range(len(shape)), ""
    counting = (*dense_strides(shape[:-1]), 0)  # These strides number the pixels.
    strides += [counting] * bool(pixels)
    if is_one_row:
        axes = axes[2:]
        for each in dict.fromkeys(strides):
            step.advance(each, "row", each[1])
        if isinstance(to.buffer, Rows):
            offset = f"(row % {to.buffer.count} - row) * {to.strides[1]}"
    tables = [_declare_table(step, pixel) for pixel in pixels]
    with step.loops(shape, strides, axes[:-1] if pixels else ()):
        for pixel, table in zip(pixels, tables, strict=True):
            given = f"&{table}", *map(step.start_of, pixel.operands), step.position(counting)
            kernel = windows.kernel_name(pixel.operator)
            step.line(f"{kernel}({', '.join(given)}, {step.pointer(pixel, True)});")
        with step.loops(shape, strides, axes[-1:] if pixels else axes):
            value = step.compute(tensor.element)
            step.line(f"{step.element(to, offset, is_written=True)} = {value};")
    if is_one_row and shape[1] == 1:
        step.line("(void)row;")
    return step.finished(*["int32_t row"] * is_one_row)


def _declare_table(step: Step, pixel: Pixel) -> str:
    source, name = pixel.operands[0].buffer, step.fresh("shape")
    kind, fields = windows.table_of(
        pixel.operator, source.count if isinstance(source, Rows) else None
    )
    step.line(f"static const {kind} {name} = {fields};")
    return name


def reduce(program: Program, operator: Operator, tensor: Tensor, to: View) -> None:
    """Write a reduction or an ARGMAX. The result's view has the tensor's rank."""
    step, axis, kind = Step(), operator.attributes["axis"], c_type(tensor.dtype)
    (start, formula), is_search = reduction_of(operator), operator.kind == "ARGMAX"
    lanes = [(tensor, to)] if is_search else _lanes(tensor, to)
    shape, totals = lanes[0][0].shape, [step.fresh("total") for _ in lanes]
    strides = [x.strides for lane, result in lanes for x in (result, *lane.views())]
    with step.loops(shape, strides, [a for a in range(len(shape)) if a != axis]):
        step.line(f"{kind} {', '.join(f'{total} = {start}' for total in totals)};")
        if is_search:
            step.line("int32_t found = 0;")
        with step.loops(shape, strides, [axis]) as index:
            for total, (lane, _) in zip(totals, lanes, strict=True):
                value = step.compute(lane.element)
                if is_search:
                    _note_maximum(step, operator, total, value, index)
                else:
                    step.line(f"{total} = ({kind})({formula.format(total, value)});")
        for total, (_, result) in zip(totals, lanes, strict=True):
            step.line(
                f"{step.element(result, is_written=True)} = {'found' if is_search else total};"
            )
    program.call(step.finished())


def _lanes(tensor: Tensor, to: View) -> list[tuple[Tensor, View]]:
    """Split a short last axis whose elements share work, as the classes of a forest's leaf do."""
    shape, shares = (*tensor.shape[:-1], 1), any(not x.strides[-1] for x in tensor.views())
    if not (shares and 1 < to.shape[-1] <= _MOST_LANES):
        return [(tensor, to)]
    found = []
    for lane in range(to.shape[-1]):
        starts = (*(0 for _ in shape[1:]), lane)
        moved = tensor.moved(partial(View.sliced, starts=starts, shape=shape), shape)
        assert moved
        found.append((moved, to.sliced(starts, (*to.shape[:-1], 1))))
    return found


def _note_maximum(step: Step, operator: Operator, total: str, value: str, index: str) -> None:
    beats = f"{value} > {total}"
    if operator.inputs[0].dtype.is_float:
        loser = value if operator.attributes["nan_mode"] == "IGNORE" else total
        beats = f"!({value} <= {total}) && !isnan({loser})"
    with step.block(f"if ({beats})"):
        step.line(f"{total} = {value};")
        step.line(f"found = {index};")


def iterate(
    program: Program, start: Tensor, state: View, goes_on: Expression, next_one: Expression
) -> None:
    """Advance each element of a state by itself, for as long as it goes on."""
    step, shape = Step(), state.shape
    views = state, *start.views(), *goes_on.views, *next_one.views
    with step.loops(shape, (x.strides for x in views), range(len(shape))):
        step.line(f"{c_type(state.buffer.dtype)} state = {step.compute(start.element)};")
        step.locals[load(state)] = "state"
        with step.block("for (;;)"):
            step.line(f"if (!{step.compute(goes_on)}) break;")
            step.line(f"state = {step.compute(next_one)};")
        step.line(f"{step.element(state, is_written=True)} = state;")
    program.call(step.finished())
