"""Lists the forms that each layer can take, and makes the rewrites that always pay."""

from collections.abc import Iterator

from tosa_tools.devices.ethos_u.npus import Npu
from tosa_tools.ir.editing import Editor
from tosa_tools.ir.graph import Block, Operator
from tosa_tools.ir.provenance import Rewrite
from tosa_tools.rewrites.exact import (
    activations,
    channels,
    copies,
    dilation,
    gathering,
    packing,
    recurrence,
    sums,
)
from tosa_tools.rewrites.exact.dead_channels import drop_dead_channels
from tosa_tools.rewrites.exact.form import Form, apply_forms
from tosa_tools.rewrites.exact.layers import Layer


def layer_forms(npu: Npu, editor: Editor) -> Iterator[list[Form]]:
    for operator in editor.block.operators:
        if forms := [*_forms_of(npu, editor, operator)]:
            yield forms


def _forms_of(npu: Npu, editor: Editor, operator: Operator) -> Iterator[Form]:
    yield from activations.fused_forms(editor, operator)
    yield from copies.copy_forms(editor, operator)
    yield from sums.mean_forms(editor, operator)
    if not npu.is_u85:  # That one adds for free, behind the operation before.
        yield from sums.add_forms(editor, operator)
    if layer := Layer.ending_at(editor, operator):
        yield from dilation.slice_forms(layer)
        yield from recurrence.resident_forms(layer, npu)
        yield from sums.column_forms(layer)
        yield from channels.dense_forms(layer)
        yield from packing.unfolded_forms(layer)
        yield from gathering.gathered_forms(layer)
        yield from packing.packed_forms(layer)
        yield from channels.split_forms(layer, npu)


def make_sure_rewrites(block: Block) -> list[Rewrite]:
    """Make the rewrites that pay on every NPU, so that Vela need not be asked."""

    def in_rows(editor: Editor) -> Iterator[Form]:
        for layer in filter(None, (Layer.ending_at(editor, op) for op in block.operators)):
            yield from dilation.row_forms(layer)

    return [*drop_dead_channels(block), *apply_forms(block, in_rows)]
