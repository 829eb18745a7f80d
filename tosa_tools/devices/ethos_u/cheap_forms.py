"""States the forms that an NPU runs fastest. They cost other devices little or nothing."""

from tosa_tools.spec.types import DType

# An ADD or SUB takes in the RESCALE of each input if both have this type, and either both factors
# are 1 or the larger is exactly this.
ADD_INPUT_FACTORS = {DType.INT8: 1 << 19, DType.INT16: 1 << 14}

# An NPU takes about 2,000 cycles to load an INT16 table. Up to this many elements, a dozen
# operations without that table are faster.
SMALL_TENSOR = 256

# Vela transposes a tensor to sum any axis but the last, which is up to 25 times slower than a
# depthwise convolution with weights of 1. One such convolution takes this many of them.
MAX_WINDOW = 4096

# Vela's time grows faster than the graph. Beyond this many operators, it can take minutes.
LARGE_GRAPH = 5000
