"""Rounds weights so that their errors cancel on inputs like those of the calibration."""

from dataclasses import dataclass

import numpy as np

from tosa_tools.spec.types import Array

# A corrected bias cancels the error along the mean input. Unseen data has another mean, so this
# share of it still counts.
_MEAN_SHARE = 0.1
_DAMPED_MEAN_SHARE = 0.001  # More would drown what varies, where the mean is large.


@dataclass(frozen=True)
class Feedback:
    """Says in which order a filter's columns are rounded, and how each makes up for the others.

    Inputs are correlated, so much of one weight's error can be cancelled through its neighbours.
    This is the method of GPTQ (Frantar et al., 2022).
    """

    order: Array
    matrix: Array

    @staticmethod
    def of(mean: Array, second: Array, corrects_bias: bool = True) -> "Feedback":
        outer = corrects_bias * mean[:, :, None] * mean[:, None, :]
        moments = second - (1 - _MEAN_SHARE) * outer
        energy = np.diagonal(second - (1 - _DAMPED_MEAN_SHARE) * outer, axis1=1, axis2=2)
        # The damping keeps it from trusting directions that the calibration data hardly visited.
        damping = 0.02 * energy + 0.005 * energy.mean(1, keepdims=True) + 1e-30
        order = np.argsort(-energy.mean(0), kind="stable")
        damped = (moments + damping[:, None] * np.eye(len(order)))[:, order][:, :, order]
        factor = np.linalg.cholesky(np.linalg.inv(damped / damping.mean(1)[:, None, None]))
        return Feedback(order, factor / np.diagonal(factor, axis1=1, axis2=2)[:, None])


def round_with_feedback(steps: Array, plan: Feedback, block: int = 64) -> Array:
    """Round one column at a time, and let later columns make up for each error."""
    order, feedback = plan.order, plan.matrix
    groups, length, _ = feedback.shape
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
