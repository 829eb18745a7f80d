"""Names the outcomes of a comparison, and puts each into words."""

from enum import Enum, auto
from typing import NamedTuple


class Verdict(Enum):
    MATCH = auto()
    UNVERIFIED = auto()  # No seeded input let a signal through.
    CLIPPED = auto()
    INACCURATE = auto()
    INACCURATE_ON_NOISE = auto()  # A calibrated file was run on seeded inputs.
    DROP = auto()  # More top-1 is lost than the user allows.
    DROP_UNVERIFIED = auto()  # The samples cannot vouch for what the user allows.
    ILL_CONDITIONED = auto()
    MISMATCH = auto()
    QUANTIZED_LAYER_DIVERGES = auto()
    LAYER_DIVERGES = auto()


class Sentences(NamedTuple):
    headline: str  # It may name the `outputs` that failed, their `floors`, and the `drop`.
    refusal: str  # Why a conversion with this verdict gives no file.


_DIFFERS, _TOO_INACCURATE = "it differs from the ONNX model", "it is too inaccurate"
SENTENCES = {
    Verdict.MATCH: Sentences("Outputs match", ""),
    Verdict.UNVERIFIED: Sentences("Nothing was verified", "it could not be verified"),
    Verdict.CLIPPED: Sentences(
        "Inputs are clipped: that spoils {outputs}", "the inputs go beyond its range"
    ),
    Verdict.INACCURATE: Sentences("Too inaccurate: {outputs} below {floors}", _TOO_INACCURATE),
    Verdict.INACCURATE_ON_NOISE: Sentences(
        "Accuracy not verified: {outputs} below {floors}", _TOO_INACCURATE
    ),
    Verdict.DROP: Sentences("Too inaccurate: {drop}", _TOO_INACCURATE),
    Verdict.DROP_UNVERIFIED: Sentences(
        "Top-1 not verified: these samples cannot vouch for it", "it could not be verified"
    ),
    Verdict.ILL_CONDITIONED: Sentences(
        "Mismatch in {outputs} of an ill-conditioned model", "it could not be verified"
    ),
    Verdict.MISMATCH: Sentences("Mismatch in {outputs}", _DIFFERS),
    Verdict.QUANTIZED_LAYER_DIVERGES: Sentences("Mismatch in a layer", _DIFFERS),
    Verdict.LAYER_DIVERGES: Sentences("Outputs match, but a layer diverges", _DIFFERS),
}
