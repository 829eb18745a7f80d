import gc
import os

from hypothesis import HealthCheck, settings
from hypothesis.internal.conjecture import providers

# Some tests import onnxruntime before tosa_tools has turned its telemetry off.
os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
# The tests run in parallel, so BLAS gains nothing from threads of its own.
os.environ.setdefault("OMP_NUM_THREADS", "1")

# Seeded, so that a failure repeats. EXAMPLES=2000 searches harder.
settings.register_profile(
    "seeded",
    derandomize=True,
    database=None,
    deadline=None,
    max_examples=int(os.environ.get("EXAMPLES", "25")),
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")
# Hypothesis also draws the literals of whichever of our modules are imported by then, so the
# examples would depend on which tests a worker happened to run before.
providers._get_local_constants = lambda: providers._local_constants


def pytest_collection_finish():
    # Else each garbage collection scans every test and its data.
    gc.freeze()
