"""Lists the passes that always run, in their order."""

from tosa_tools.ir.dead_code import remove_dead_code
from tosa_tools.passes.cleanup.borders import merge_borders
from tosa_tools.passes.cleanup.broadcasts import sink_broadcasts
from tosa_tools.passes.cleanup.casts import skip_lossless_casts
from tosa_tools.passes.cleanup.duplicates import merge_duplicates
from tosa_tools.passes.cleanup.scales import fold_scales
from tosa_tools.passes.cleanup.whole_numbers import skip_needless_stairs
from tosa_tools.passes.layout.axis_order import choose_layouts
from tosa_tools.passes.layout.reshapes import sink_reshapes
from tosa_tools.passes.layout.shuffles import absorb_shuffles_into_weights, collapse_shuffles

_TIDY = (collapse_shuffles, merge_duplicates)
_ARRANGE = (choose_layouts, *_TIDY, sink_reshapes, collapse_shuffles)
FLOAT_PASSES = (
    remove_dead_code,
    skip_lossless_casts,
    skip_needless_stairs,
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
