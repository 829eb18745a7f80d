"""The passes, in the order that they run."""

from collections.abc import Callable, Sequence

from tosa_tools.ir.graph import Block, Graph
from tosa_tools.passes.cleanup.borders import merge_borders
from tosa_tools.passes.cleanup.casts import skip_lossless_casts
from tosa_tools.passes.cleanup.dead_code import remove_dead_code
from tosa_tools.passes.cleanup.duplicates import merge_duplicates
from tosa_tools.passes.cleanup.scales import fold_scales
from tosa_tools.passes.layout.axis_order import choose_layouts
from tosa_tools.passes.layout.reshapes import sink_reshapes
from tosa_tools.passes.layout.shuffles import absorb_shuffles_into_weights, collapse_shuffles

_TIDY = (collapse_shuffles, merge_duplicates)
# Sinking reshapes joins groups that a second choice of layouts can then see whole.
_ARRANGE = (choose_layouts, *_TIDY, sink_reshapes, collapse_shuffles)

PASSES = (
    remove_dead_code,
    skip_lossless_casts,
    *_TIDY,
    absorb_shuffles_into_weights,
    *_ARRANGE,
    *_ARRANGE,
    merge_borders,
    fold_scales,
)


def optimise(graph: Graph) -> None:
    _run(graph, PASSES)


def tidy_integers(graph: Graph) -> None:
    """After quantisation. Layouts are settled, and an INT48 must stay beside its RESCALE."""
    _run(graph, (*_TIDY, merge_borders))


def _run(graph: Graph, passes: Sequence[Callable[[Block], None]]) -> None:
    for block in graph.blocks:
        for run_pass in passes:
            run_pass(block)
