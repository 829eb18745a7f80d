"""Checks a file's layers against the fake-quant graph of its plan.

The float graph and the fake-quant graph both start each layer from the file's own tensors. So a
layer's error is its own, and tells a poor lowering from a plan with too few bits.
"""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace

import numpy as np

from tosa_tools.data.samples import Samples
from tosa_tools.ir.graph import Graph
from tosa_tools.ir.provenance import Origin
from tosa_tools.metrics.errors import TensorError
from tosa_tools.pipeline.fit import Fit
from tosa_tools.pipeline.tracing import Tracer
from tosa_tools.quantizer.calibration.running import run_samples
from tosa_tools.quantizer.fake_quant import fake_quantized
from tosa_tools.quantizer.planning.precision import Precisions
from tosa_tools.spec.types import Array
from tosa_tools.support.errors import ExecutionError

_ALLOWED_DB = 6.0  # One bit.


@dataclass
class LayerLoss:
    origin: Origin
    planned: TensorError = field(default_factory=TensorError)
    lowered: TensorError = field(default_factory=TensorError)

    @property
    def is_excessive(self) -> bool:
        return self.lowered.snr_db < self.planned.snr_db - _ALLOWED_DB


def excessive_losses(
    fit: Fit, precisions: Precisions, file: Graph, samples: Samples
) -> list[LayerLoss]:
    """List the layers that lose more in the file than planned, the least accurate first."""
    floats = Tracer(fit.graph)
    planned = Tracer(fake_quantized(fit.graph, replace(fit.config, precisions=precisions)))
    lowered, losses = Tracer(file), dict[str, LayerLoss]()

    def run(inputs: Mapping[str, Array]) -> dict[str, Array]:
        outputs, got = lowered.run(inputs, {})
        wanted, promised = floats.run(inputs, got)[1], planned.run(inputs, got)[1]
        for name in got.keys() & wanted.keys():
            holder, producer = lowered.finest[name], floats.finest[name].value.producer
            if holder.step and producer and producer.origin:
                loss = losses.setdefault(name, LayerLoss(producer.origin))
                exact = holder.saturated(
                    np.where(np.isfinite(wanted[name]), wanted[name], got[name])
                )
                # The plan does not say which type an output is stored in.
                least = holder.step / 2 if name in outputs else 0
                error = np.maximum(np.abs(holder.saturated(promised[name]) - exact), least)
                loss.planned.add(TensorError.of(exact, exact + error))
                loss.lowered.add(TensorError.of(exact, got[name]))
        return outputs

    # Rounding can put a value outside a function's domain, where the plan promises nothing.
    with np.errstate(all="ignore"), suppress(ExecutionError):
        for _ in run_samples(run, fit.graph, samples):
            pass
    excessive = (loss for loss in losses.values() if loss.is_excessive)
    return sorted(excessive, key=lambda loss: loss.lowered.snr_db)
