"""Runs a model's C on this computer, and demands our executor's results."""

from collections.abc import Mapping, Sequence
from contextlib import suppress

import numpy as np

from tosa_tools.devices.ethos_u.simulator.container import Firmware
from tosa_tools.devices.ethos_u.verification.probes import draw_probes
from tosa_tools.firmware.host import CExecutor
from tosa_tools.firmware.self_test import Vector, make_test_vector, tolerance_of
from tosa_tools.firmware.source import Sources
from tosa_tools.runtime.ports import Signature
from tosa_tools.spec.types import Array
from tosa_tools.support.errors import OUR_BUG, CompilationError

NO_COMPILER = "the C was not executed, since there is no C compiler on PATH"
_SEEDS = 1, 2


def check_c(sources: Sources, vector: Vector, parts: Sequence[Firmware] = ()) -> int:
    """Return the number of runs. With floats, a near tie may go the other way in one of three."""
    interface, executor = sources.interface, CExecutor(sources, parts)
    if has_floats := any(operator.touches_floats for operator in interface.graph.operators()):
        vectors = [vector]
        with suppress(CompilationError):
            vectors += (make_test_vector(interface, None, seed) for seed in _SEEDS)
        runs = [(each.inputs, each.outputs) for each in vectors]
    else:
        runs = [
            (dict(x.inputs), dict(x.outputs))
            for x in draw_probes(interface.graph, vector.inputs)[0]
        ]
    wrong = [
        x for given, wanted in runs if (x := _differing(interface, wanted, executor.run(given)))
    ]
    if len(wrong) > has_floats * (len(runs) // 3):
        raise CompilationError(f"the model's C gets output '{wrong[0]}' wrong. {OUR_BUG}")
    return len(runs)


def _differing(
    interface: Signature, wanted: Mapping[str, Array], got: Mapping[str, Array]
) -> str | None:
    for port in interface.outputs:
        a, b = (x[port.name].view(port.stored_dtype) for x in (wanted, got))
        if not np.allclose(
            b.astype(float), a.astype(float), 0, tolerance_of(interface, port, a), True
        ):
            return port.name
    return None
