"""Lists the rewrites for an Ethos-U, in the order that they run."""

from collections.abc import Callable
from functools import partial
from itertools import product

from tosa_tools.devices.ethos_u.legalize import (
    casts,
    concat,
    convolutions,
    fusing,
    gather,
    masks,
    pools,
    reductions,
    resizes,
    select,
    strided_1x1,
    strides,
)
from tosa_tools.devices.ethos_u.npus import Npu
from tosa_tools.devices.ethos_u.remedies import remedies
from tosa_tools.ir.bounds import Bounds
from tosa_tools.ir.calls import is_cpu_call
from tosa_tools.ir.dead_code import mark_stateful_calls
from tosa_tools.ir.editing import Editor
from tosa_tools.ir.graph import Graph, Operator, Value
from tosa_tools.passes.rewriting import rewrite, run_passes

Rule = Callable[[Npu, Editor, Operator], Value | None]

STRIDE_RULES: tuple[Rule, ...] = (
    pools.pool_patches,
    strides.densify_depthwise,
    strides.fold_strides,
    strides.thin_out_afterwards,
)
# Each may emit what a later one rewrites.
NPU_RULES: tuple[Rule, ...] = (
    select.select_by_arithmetic,
    select.argmax_by_arithmetic,
    gather.slice_lookup,
    gather.split_lookup,
    gather.reverse_by_slices,
    gather.move_axis_to_supported_place,
    reductions.split_argmax,
    reductions.split_long_sum,
    resizes.simplify_resize,
    convolutions.flatten_conv3d,
    convolutions.untranspose_convolution,
    pools.average_by_convolution,
    strides.drop_idle_strides,
    *STRIDE_RULES,
    strided_1x1.cover_remainder,
    gather.split_transpose,
    concat.flatten_concat,
    convolutions.repeat_wide_sums,
    fusing.repeat_input_rescales,
    fusing.widen_table_by_cast,
)
# These need the bounds of a graph that is all integer.
BIT_RULES = (
    casts.flip_top_bit,
    casts.wrap_by_arithmetic,
    casts.floor_by_rounding,
    casts.split_long_shift,
)


def legalize(graph: Graph, npu: Npu) -> None:
    rules = NPU_RULES
    if graph.record and graph.record.streams and any(op.touches_floats for op in graph.operators()):
        # These pad and reshape along time, which would hide the windows from streaming.
        rules = tuple(rule for rule in rules if rule not in STRIDE_RULES)
    mark_stateful_calls(graph)
    has_cpu = any(map(is_cpu_call, graph.main.operators))  # All regions are then the CPU's.
    for block, rule in product(graph.blocks[:1] if has_cpu else graph.blocks, rules):
        rewrite(block, partial(rule, npu))


def avoid_hazards(graph: Graph, npu: Npu) -> None:
    run_passes(
        graph,
        *(partial(rewrite, rule=partial(rule, npu, Bounds())) for rule in BIT_RULES),
        partial(masks.masks_by_arithmetic, npu),
        partial(remedies.avoid_hazards, npu),
    )
