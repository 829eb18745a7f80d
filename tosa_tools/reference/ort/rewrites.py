"""Rewrites the operators that onnxruntime refuses or gets wrong as calls that it gets right.

numpy only moves data here. The arithmetic stays with onnxruntime.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from tosa_tools.reference.ort import windows
from tosa_tools.reference.ort.runtime import NodeCall
from tosa_tools.reference.ort.windows import Run
from tosa_tools.support.errors import NoReferenceError

# The activations that take an alpha or a beta, with the default of the operator of that name.
_ALPHAS = {
    "affine": 1.0,
    "elu": 1.0,
    "hardsigmoid": 0.2,
    "leakyrelu": 0.01,
    "scaledtanh": None,
    "thresholdedrelu": 1.0,
}
_BETAS = {"affine": 0.0, "hardsigmoid": 0.5, "scaledtanh": None}
_BATCHED_INPUTS = (0, 5, 6)  # X, initial_h and initial_c.


@dataclass(frozen=True)
class Rewrite:
    # Decided from attributes alone. If no node needs a rewrite, the model is first tried whole.
    is_needed: Callable[[NodeCall], bool]
    apply: Callable[[NodeCall, Run], list[Any]]


def _recurrent_needs_rewrite(call: NodeCall) -> bool:
    has_parameters = any(name.lower() in _ALPHAS for name in call.get("activations", []))
    is_sized = "hidden_size" in call.attributes
    return has_parameters or _has_softplus(call) or bool(call.get("layout")) or not is_sized


def _has_softplus(call: NodeCall) -> bool:
    return any(name.lower() == "softplus" for name in call.get("activations", []))


def _without_overflow(call: NodeCall, run: Run) -> list[Any]:
    """Run a recurrent operator, and raise if its Softplus activation overflows.

    onnxruntime's Softplus overflows from about 88. That shows in the states even if not in Y.
    """
    if not _has_softplus(call):
        return run(call)
    results = run(replace(call, outputs=[True] * (3 if call.op_type == "LSTM" else 2)))
    if not all(np.isfinite(x).all() for x in results):
        raise NoReferenceError("onnxruntime's Softplus overflows on inputs this large")
    return [x if wanted else None for x, wanted in zip(results, call.outputs, strict=False)]


def _recurrent(call: NodeCall, run: Run) -> list[Any]:
    call = call.with_attributes(
        activation_alpha=_parameters(call, "activation_alpha", _ALPHAS),
        activation_beta=_parameters(call, "activation_beta", _BETAS),
    )
    if "hidden_size" not in call.attributes and np.ndim(call.input(2)):
        call = call.with_attributes(hidden_size=call.inputs[2].shape[-1])
    if not call.get("layout"):
        return _without_overflow(call, run)
    inputs = [
        x.swapaxes(0, 1) if index in _BATCHED_INPUTS and x is not None else x
        for index, x in enumerate(call.inputs)
    ]
    steps, *states = _without_overflow(
        replace(call, inputs=inputs).with_attributes(layout=None), run
    )
    return [
        None if steps is None else steps.transpose(2, 0, 1, 3),
        *(None if state is None else state.swapaxes(0, 1) for state in states),
    ]


def _parameters(call: NodeCall, attribute: str, defaults: dict[str, float | None]) -> list[float]:
    """List every activation's alpha or beta, since onnxruntime's defaults are not those of ONNX."""
    given, values = iter(call.get(attribute, [])), []
    for name in call.get("activations", []):
        if name.lower() in defaults:
            if (value := next(given, defaults[name.lower()])) is None:
                raise NoReferenceError(f"ONNX gives {name} no default for {attribute}")
            values.append(value)
    if call.op_type == "RNN" and len(values) == 1:
        return values * len(call.get("activations"))  # Also correct if it is read by direction.
    return values


def _pad_needs_rewrite(call: NodeCall) -> bool:
    return call.get("mode", "constant") in ("reflect", "wrap")


def _pad(call: NodeCall, run: Run) -> list[Any]:
    """Run a Pad, cropping first. A pad that is longer than its dimension repeats, as in numpy."""
    x, mode = call.inputs[0], call.get("mode", "constant")
    pads = call.get("pads", []) if call.opset < 11 else call.inputs[1]
    if not x.ndim and not np.size(pads):
        return [x]
    if mode not in ("edge", "reflect", "wrap"):
        return run(call)
    axes = range(x.ndim) if call.input(3) is None else call.inputs[3].tolist()
    if len(pads) != 2 * len(axes) or not all(-x.ndim <= axis < x.ndim for axis in axes):
        return run(call)
    triples = list(zip(axes, pads[: len(axes)], pads[len(axes) :], strict=True))
    if all(0 <= pad < x.shape[axis] for axis, *ends in triples for pad in ends):
        return run(call)
    for axis, before, after in triples:
        kept = np.arange(max(0, -before), x.shape[axis] + min(0, after))
        if not kept.size and max(before, after) > 0:
            raise NoReferenceError(f"no element is left on axis {axis} to pad with")
        x = x.take(np.pad(kept, (max(0, before), max(0, after)), mode), axis)
    return [x]


def _log_sum_exp(call: NodeCall, run: Run) -> list[Any]:
    """Run it on integers in float64, as ONNX defines it. onnxruntime truncates each term."""
    x, *axes = call.inputs
    if x.dtype.kind not in "iu":
        return run(call)
    return [y.astype(x.dtype) for y in run(replace(call, inputs=[x.astype(np.float64), *axes]))]


REWRITES = {
    op_type: rewrite
    for op_types, rewrite in (
        (("AveragePool", "LpPool", "MaxPool"), Rewrite(windows.pool_needs_rewrite, windows.pool)),
        (
            ("Conv", "ConvInteger", "QLinearConv"),
            Rewrite(windows.convolution_needs_rewrite, windows.convolution),
        ),
        (("GRU", "LSTM", "RNN"), Rewrite(_recurrent_needs_rewrite, _recurrent)),
        (("GlobalLpPool",), Rewrite(lambda _: False, windows.global_lp_pool)),
        (("GlobalMaxPool",), Rewrite(lambda _: False, windows.global_max_pool)),
        (("ReduceLogSumExp",), Rewrite(lambda _: True, _log_sum_exp)),
        (("Pad",), Rewrite(_pad_needs_rewrite, _pad)),
    )
    for op_type in op_types
}
