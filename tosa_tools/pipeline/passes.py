"""Lists the passes over a graph, in the order that they run."""

from collections.abc import Callable
from functools import partial

from tosa_tools.ir.bounds import Bounds
from tosa_tools.ir.dead_code import mark_stateful_calls, remove_dead_code
from tosa_tools.ir.graph import Block, Graph
from tosa_tools.passes.cleanup.borders import merge_borders
from tosa_tools.passes.cleanup.broadcasts import sink_broadcasts
from tosa_tools.passes.cleanup.casts import skip_lossless_casts
from tosa_tools.passes.cleanup.duplicates import merge_duplicates
from tosa_tools.passes.cleanup.scales import fold_scales
from tosa_tools.passes.layout.axis_order import choose_layouts
from tosa_tools.passes.layout.reshapes import sink_reshapes
from tosa_tools.passes.layout.shuffles import absorb_shuffles_into_weights, collapse_shuffles
from tosa_tools.passes.legalize import (
    choices,
    convolutions,
    joins,
    lookups,
    masks,
    pools,
    reductions,
    remainders,
    resizes,
    strides,
    sums,
    vulkan,
    wrapping,
)
from tosa_tools.passes.legalize.workarounds import remedies
from tosa_tools.passes.rewriting import rewrite
from tosa_tools.targets.registry import Target

_TIDY = (collapse_shuffles, merge_duplicates)
_ARRANGE = (choose_layouts, *_TIDY, sink_reshapes, collapse_shuffles)
FLOAT_PASSES = (
    remove_dead_code,
    skip_lossless_casts,
    sink_broadcasts,
    *_TIDY,
    absorb_shuffles_into_weights,
    *_ARRANGE,
    absorb_shuffles_into_weights,
    *_ARRANGE,  # Sinking reshapes joins groups that a second choice of layouts can see whole.
    merge_borders,
    fold_scales,
)
# Layouts are settled by then, and an INT48 must stay beside its RESCALE.
INTEGER_PASSES = (*_TIDY, merge_borders)
# Each may emit what a later one rewrites.
NPU_RULES = (
    choices.select_by_arithmetic,
    choices.argmax_by_arithmetic,
    lookups.slice_lookup,
    lookups.split_lookup,
    lookups.reverse_by_slices,
    lookups.move_axis_to_supported_place,
    reductions.split_argmax,
    reductions.split_long_sum,
    resizes.simplify_resize,
    convolutions.flatten_conv3d,
    convolutions.untranspose_convolution,
    pools.average_by_convolution,
    strides.drop_idle_strides,
    pools.pool_patches,
    strides.densify_depthwise,
    strides.fold_strides,
    strides.thin_out_afterwards,
    remainders.cover_remainder,
    lookups.split_transpose,
    joins.flatten_concat,
    convolutions.repeat_wide_sums,
    sums.repeat_input_rescales,
)
# These need the bounds of a graph that is all integer.
BIT_RULES = (
    wrapping.flip_top_bit,
    wrapping.wrap_by_arithmetic,
    wrapping.floor_by_rounding,
    wrapping.split_long_shift,
)


def run_passes(graph: Graph, *passes: Callable[[Block], None]) -> None:
    mark_stateful_calls(graph)
    for block in graph.blocks:
        for run_pass in passes:
            run_pass(block)


def legalize(graph: Graph, target: Target) -> None:
    """Rewrite what the target's device lacks. A float tensor may yet become any integer type."""
    if npu := target.npu:
        run_passes(graph, *(partial(rewrite, rule=partial(rule, npu)) for rule in NPU_RULES))
    if target.is_vulkan:
        run_passes(graph, partial(rewrite, rule=vulkan.avoid_faulty_strides))


def avoid_hazards(graph: Graph, target: Target) -> None:
    """Rewrite what Arm's tools would get wrong. No pass may follow, since any could undo this."""
    if target.is_vulkan:
        vulkan.copy_repeated_outputs(graph)
    if npu := target.npu:
        run_passes(
            graph,
            *(partial(rewrite, rule=partial(rule, npu, Bounds())) for rule in BIT_RULES),
            partial(masks.masks_by_arithmetic, npu),
            partial(remedies.avoid_hazards, npu),
        )
