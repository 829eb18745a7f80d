"""Rounds weights so that their errors cancel on inputs like those of the calibration."""

import numpy as np

from tosa_tools.spec.types import Array


def round_with_feedback(steps: Array, moments: Array, block: int = 64) -> Array:
    """Round one column at a time, and let later columns make up for each error.

    Inputs are correlated, so much of one weight's error can be cancelled through its neighbours.
    This is the method of GPTQ (Frantar et al., 2022). The damping keeps it from trusting
    directions that the calibration data hardly visited.
    """
    groups, length, _ = moments.shape
    energy = np.diagonal(moments, axis1=1, axis2=2)
    damping = 0.02 * energy + 0.005 * energy.mean(1, keepdims=True) + 1e-30
    order = np.argsort(-energy.mean(0), kind="stable")
    damped = (moments + damping[:, None] * np.eye(length))[:, order][:, :, order]
    factor = np.linalg.cholesky(np.linalg.inv(damped / damping.mean(1)[:, None, None]))
    feedback = factor / np.diagonal(factor, axis1=1, axis2=2)[:, None]
    columns = np.ascontiguousarray(steps.reshape(groups, -1, length).mT[:, order])
    for start in range(0, length, block):
        stop = min(start + block, length)
        errors = np.empty_like(columns[:, start:stop])
        for at in range(start, stop):
            wanted = (
                columns[:, at] - (feedback[:, at, None, start:at] @ errors[:, : at - start])[:, 0]
            )
            columns[:, at] = np.rint(wanted).clip(-127, 127)
            errors[:, at - start] = wanted - columns[:, at]
        columns[:, stop:] -= feedback[:, stop:, start:stop] @ errors
    return np.asarray(columns[:, np.argsort(order)].mT.reshape(steps.shape))
