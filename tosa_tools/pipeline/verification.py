"""Compares a conversion's result with its ONNX model, as `tosa-diff` would."""

from tosa_tools.comparison.result import Result
from tosa_tools.comparison.tolerance import FLOOR_DB
from tosa_tools.diagnostics import Diagnostic
from tosa_tools.errors import VerificationError
from tosa_tools.messages import Message, Option
from tosa_tools.model import Model
from tosa_tools.serial.reader import read_graph


def as_written(model: Model) -> Model:
    """Read a model back from its serialised form, since that is what must be verified."""
    written = Model(read_graph(model.to_bytes(), "the result"))
    written.warnings, written.float_nodes = model.warnings, model.float_nodes
    written.precision, written.widened = model.precision, model.widened
    written.fp32_nodes, written.preprocessing = model.fp32_nodes, model.preprocessing
    return written


def verified_snr(min_snr: float | None) -> float | None:
    """Return the comparison's `min_snr`. It asks for no more than the conversion did."""
    return min_snr if min_snr is not None and min_snr < FLOOR_DB else None


def failures(comparison: Result) -> list[Diagnostic]:
    found = []
    if first := comparison.first_divergence:
        message = f"{first.group.lead} differs from ONNX's by more than its rounding explains"
        found.append(Diagnostic("mismatch", message, tensor=first.tensor))
    for output in comparison.outputs:
        if not output.ok:
            noisy = f"reaches only {output.figure}, and must reach {output.floor}"
            fault = noisy if output.is_inaccurate else "differs from ONNX's"
            fault += ", because inputs are clipped" if output.is_clipped else ""
            found.append(
                Diagnostic("mismatch", f"output '{output.name}' {fault}", tensor=output.name)
            )
    if comparison.is_unverified:
        message = Message("nothing was verified; give data with ", Option("inputs"))
        found.append(Diagnostic("unverified", message))
    return found


def refusal(comparison: Result) -> str:
    """Say why a model that failed its verification is withheld."""
    if not comparison.first_divergence:
        if comparison.is_only_clipped:
            return "the inputs go beyond its range"
        if comparison.is_only_inaccurate:
            return "it is too inaccurate"
        if all(output.ok or output.reference_move is not None for output in comparison.outputs):
            return "it could not be verified"
    return "it differs from the ONNX model"


def require_match(comparison: Result) -> None:
    if not comparison.ok:
        error = VerificationError(
            f"the result is refused: {refusal(comparison)}", failures(comparison)
        )
        error.verification = comparison
        raise error
