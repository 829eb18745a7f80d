"""Holds the options of a conversion, and checks them against each other."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

from numpy.typing import ArrayLike

from tosa_tools.data.reader import Sources
from tosa_tools.errors import UsageError, check_choice, wrong_option
from tosa_tools.frontend.node import LoweringOptions
from tosa_tools.messages import Message, Option
from tosa_tools.metrics.goal import Goal
from tosa_tools.targets.registry import Target

# A comparison asks 40 dB of a file that is narrowed to FP16, on any data.
_DEFAULT_MIN_SNR = {"auto": 25.0, "int8": 20.0, "int16": 20.0, None: 45.0}
_UNROLL, _FLOAT16 = Option("rnn", "unroll"), Option("float16", True)


@dataclass(frozen=True)
class Options:
    """Each field is the keyword of `convert` with that name."""

    shapes: Mapping[str, Sequence[int]]
    dims: Mapping[str, int]
    constants: Mapping[str, ArrayLike]
    outputs: Sequence[str] | None
    from_tensors: Sequence[str]
    target: Target
    rnn: str
    io_layout: str
    quantize: str | None
    calibration: Sources | None
    states: Mapping[str, str]
    min_snr: float | None
    precision: Mapping[str, str]
    io_types: Mapping[str, str]
    ranges: Mapping[str, Sequence[int]]
    float16: bool = False
    budget: float = 1.0

    def __post_init__(self) -> None:
        check_choice("rnn", self.rnn, ("auto", "unroll", "loop"))
        if self.quantize is not None:
            check_choice("quantize", self.quantize, ("int8", "int16", "auto"))
        if self.rnn == "loop" and not self.target.has_control_flow:
            raise UsageError(
                Message(f"target '{self.target.name}' has no WHILE_LOOP; use ", _UNROLL)
            )
        if self.rnn == "loop" and self.quantize:
            reason = " gives each step its own scales, so it needs "
            raise UsageError(Message(Option("quantize"), reason, _UNROLL))
        if not 0 < self.budget < math.inf:
            raise wrong_option("budget", f"it must be a number above 0, not {self.budget}")
        if self.float16:
            self._check_float16()
        elif (self.quantize is None) != (self.calibration is None):
            both = Option("quantize"), " and ", Option("calibration")
            raise UsageError(Message(*both, " need each other"))
        check_choice("io_layout", self.io_layout, ("onnx", "nhwc"))
        self._check_precisions()

    def _check_float16(self) -> None:
        if self.quantize:
            raise UsageError(Message("choose either ", _FLOAT16, " or ", Option("quantize")))
        if self.target.is_integer:
            raise UsageError(Message(f"target '{self.target.name}' has no floats for ", _FLOAT16))
        if self.calibration is None and self.min_snr != 0:
            reason = " can overflow or lose accuracy, so give one sample or more with "
            raise UsageError(Message(_FLOAT16, reason, Option("calibration")))

    def _check_precisions(self) -> None:
        if self.min_snr and not self.quantize and not self.float16:
            raise UsageError(Message(Option("min_snr"), " needs ", Option("quantize")))
        if self.min_snr is not None and not 0 <= self.min_snr < math.inf:
            raise wrong_option("min_snr", f"it must be 0 dB or more, not {self.min_snr}")
        if self.precision and not self.quantize:
            raise UsageError(Message(Option("precision"), " needs ", Option("quantize")))
        for name in self.precision.values():
            check_choice("precision", name, ("int8", "int16"))
        for name in self.io_types.values():
            check_choice("io_types", name, ("int8", "int16", "int32", "float32"))

    @property
    def goal(self) -> Goal:
        """Return what the outputs must reach."""
        return self.aim if self.min_snr is None else Goal(self.min_snr)

    @property
    def aim(self) -> Goal:
        """Return what a search tries to reach. It has an aim even if no accuracy is required."""
        return Goal(self.min_snr or _DEFAULT_MIN_SNR[self.quantize])

    @property
    def for_lowerings(self) -> LoweringOptions:
        if self.quantize or (self.target.avoids_control_flow and self.rnn != "loop"):
            flat = replace(self.target, features=self.target.features - {"EXT-CONTROLFLOW"})
            return LoweringOptions(flat, "unroll", for_integers=True)
        return LoweringOptions(self.target, self.rnn)
