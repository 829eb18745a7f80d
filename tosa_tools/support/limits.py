"""States how much one run may do, whichever executor runs it."""

LOOP_LIMIT = 200_000  # Calls of regions in one run. A loop iteration makes two.
MEMORY_LIMIT = 2 << 30  # Bytes, not counting constants and inputs.
