"""The rewrites for an NPU, in the order that they run."""

from functools import partial

from tosa_tools.ir.graph import Graph
from tosa_tools.passes.legalize.choices import argmax_by_arithmetic, select_by_arithmetic
from tosa_tools.passes.legalize.convolutions import (
    flatten_conv3d,
    repeat_wide_sums,
    untranspose_convolution,
)
from tosa_tools.passes.legalize.lookups import move_axis_into_reach, slice_lookup, split_transpose
from tosa_tools.passes.legalize.pools import average_by_convolution, pool_patches
from tosa_tools.passes.legalize.remainders import cover_remainder
from tosa_tools.passes.legalize.resizes import simplify_resize
from tosa_tools.passes.legalize.strides import (
    densify_depthwise,
    drop_idle_strides,
    fold_strides,
    thin_out_afterwards,
)
from tosa_tools.passes.rewriting import rewrite
from tosa_tools.targets.registry import Target

# Each may emit what a later one rewrites.
_RULES = (
    select_by_arithmetic,
    argmax_by_arithmetic,
    slice_lookup,
    move_axis_into_reach,
    simplify_resize,
    flatten_conv3d,
    untranspose_convolution,
    average_by_convolution,
    drop_idle_strides,
    pool_patches,
    densify_depthwise,
    fold_strides,
    thin_out_afterwards,
    cover_remainder,
    split_transpose,
    repeat_wide_sums,
)


def adapt_to_target(graph: Graph, target: Target) -> None:
    """Runs on a draft, whose float tensors may yet become any integer type, and on its result."""
    if target.npu is None:
        return
    for block in graph.blocks:
        for rule in _RULES:
            rewrite(block, partial(rule, target.npu))
