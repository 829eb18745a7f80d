"""Lowers Scan."""

from collections.abc import Sequence

from onnx import GraphProto

from tosa_tools.frontend import tensors as t
from tosa_tools.frontend.containers import Item, only_tensors
from tosa_tools.frontend.errors import require
from tosa_tools.frontend.lowerings.control.repetition import Repetition, passed_through
from tosa_tools.frontend.node import Node
from tosa_tools.frontend.registry import lowering
from tosa_tools.frontend.tensors import Tensor
from tosa_tools.ir.annotations import Annotation


def _each(name: str, given: Sequence[int], count: int) -> Sequence[int]:
    """Check that a list attribute has `count` entries, and return it. The default is all zeros."""
    require(len(given) in (0, count), f"{name} needs {count} entries")
    require("directions" not in name or set(given) <= {0, 1}, f"{name} can hold only 0 and 1")
    return given or [0] * count


@lowering("Scan", since=9, note="Unrolled or a WHILE_LOOP, as Loop is.")
@t.annotated(Annotation.RECURRENT)
def scan(
    node: Node,
    *operands: Tensor,
    body: GraphProto,
    num_scan_inputs: int,
    scan_input_axes: Sequence[int] = (),
    scan_input_directions: Sequence[int] = (),
    scan_output_axes: Sequence[int] = (),
    scan_output_directions: Sequence[int] = (),
) -> list[Tensor]:
    require(0 < num_scan_inputs <= len(operands), "num_scan_inputs does not fit the inputs")
    kept = len(operands) - num_scan_inputs
    require(len(body.output) >= kept, "its body gives too few outputs")
    axes = _each("scan_input_axes", scan_input_axes, num_scan_inputs)
    backwards = _each("scan_input_directions", scan_input_directions, num_scan_inputs)
    output_axes = _each("scan_output_axes", scan_output_axes, len(body.output) - kept)
    prepended = _each("scan_output_directions", scan_output_directions, len(output_axes))
    scanned = [t.move_axis(x, axis, 0) for x, axis in zip(operands[kept:], axes, strict=True)]
    count = scanned[0].shape[0]
    require(all(x.shape[0] == count for x in scanned), "the scan inputs differ in length")
    if not count:  # A dummy element is needed to work out the shapes of the outputs.
        scanned = [t.full((1, *x.shape[1:]), 1, x.dtype) for x in scanned]

    def iteration(number: Tensor, states: Sequence[Item]) -> list[Item]:
        elements = (
            t.take(x, x.shape[0] - 1 - number if back else number, 0)
            for x, back in zip(scanned, backwards, strict=True)
        )
        return node.lower_graph(body, [*states, *elements], None)

    unchanging = passed_through(body, slice(kept), slice(kept))
    repetition = Repetition(node, iteration, operands[:kept], unchanging)
    results = only_tensors(repetition.times(count), "a state")
    return results[:kept] + [
        t.move_axis(t.reverse(x, 0) if back else x, 0, axis)
        for x, axis, back in zip(results[kept:], output_axes, prepended, strict=True)
    ]


@lowering("Scan", since=8, note="In opset 8, `sequence_lens` must be a constant.")
@t.annotated(Annotation.RECURRENT)
def scan_batches(
    node: Node,
    lengths: Tensor | None,
    *operands: Tensor,
    body: GraphProto,
    num_scan_inputs: int,
    directions: Sequence[int] = (),
) -> list[Tensor]:
    """Lower the Scan of opset 8, in which axis 0 is the batch and axis 1 the sequence.

    Past a batch row's length, the outputs are zero.
    """
    require(operands[-1].rank >= 2, "a scan input needs a batch axis and a sequence axis")
    (batch, steps), kept = operands[-1].shape[:2], len(operands) - num_scan_inputs
    counts = [steps] * batch if lengths is None else lengths.integers("sequence_lens")
    fits = len(counts) == batch and all(0 <= count <= steps for count in counts)
    require(fits, f"sequence_lens needs {batch} entries from 0 to {steps}")
    fits = all(x.shape[0] == batch for x in operands)
    require(fits and all(x.shape[1] == steps for x in operands[kept:]), "the inputs differ in size")
    rows = []
    for index, count in enumerate(counts):
        row = [t.pick(x, 0, index) for x in operands]
        row[kept:] = [t.slice_axis(x, 0, 0, count) for x in row[kept:]]
        row = scan(
            node, *row, body=body, num_scan_inputs=num_scan_inputs, scan_input_directions=directions
        )
        rows.append(row[:kept] + [t.pad_axis(x, 0, 0, steps - count) for x in row[kept:]])
    return [t.stack(column, 0) for column in zip(*rows, strict=True)]
