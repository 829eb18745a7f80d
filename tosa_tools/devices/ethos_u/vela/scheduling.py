"""Has Vela compile a graph, within a budget of SRAM if there is one."""

from collections.abc import Sequence

from tosa_tools.devices.ethos_u.vela.checking import run_checked
from tosa_tools.devices.ethos_u.vela.failures import explain, failed_allocation, over_budget
from tosa_tools.devices.ethos_u.vela.running import VelaInput, VelaRun

_TRIES_FOR_SPEED = 3
_LARGEST_TARGET = 2**31 - 1  # Vela counts memory in an int.


def schedule(source: VelaInput, options: Sequence[str], budget: int | None) -> VelaRun:
    """Return a run of Vela that wrote a model, or raise the error that says why there is none."""
    if budget is not None:
        return _within(budget, source, options)
    run = run_checked(source, options)
    if not run.tflite:
        raise explain(run, source, options)
    return run


def aiming_for(budget: int | None) -> list[str]:
    return [] if budget is None else [f"--arena-cache-size={min(budget, _LARGEST_TARGET)}"]


def _within(budget: int, source: VelaInput, options: Sequence[str]) -> VelaRun:
    """Find a schedule that fits.

    Vela's scheduler aims for a target, but its allocator may then need more. So aim lower by as
    much as it missed, and in the end ask for the smallest schedule.
    """
    runs: dict[int, VelaRun] = {}  # By the SRAM that each needs.
    target = budget
    for _ in range(_TRIES_FOR_SPEED):
        needed, run = _attempt(source, [*options, *aiming_for(target)])
        if run.tflite and needed <= budget:
            return run
        is_stuck, runs[needed] = needed in runs, run
        target -= needed - target
        if is_stuck or target <= 0:
            break
    needed, run = _attempt(source, [*options, *aiming_for(budget), "--optimise=Size"])
    if run.tflite and needed <= budget:
        return run
    runs[needed] = run
    least = min(needed for needed in runs if needed > budget)
    raise over_budget(least, budget, runs[least], source)


def _attempt(source: VelaInput, options: Sequence[str]) -> tuple[int, VelaRun]:
    """Run Vela, and return the bytes of SRAM that its schedule needs."""
    run = run_checked(source, options)
    if run.tflite:
        return run.sram_bytes, run
    if sizes := failed_allocation(run):
        return sizes[0], run
    raise explain(run, source, options)
