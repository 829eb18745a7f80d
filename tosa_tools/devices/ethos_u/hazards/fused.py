"""Finds the RESCALEs that give other results once Vela has fused them into a neighbour."""

from collections.abc import Iterator, Sequence

from tosa_tools.devices.ethos_u.cheap_forms import ADD_INPUT_FACTORS
from tosa_tools.devices.ethos_u.dataflow import root
from tosa_tools.devices.ethos_u.fusion import Fusion, Operation
from tosa_tools.devices.ethos_u.hazards.hazard import Hazard, Remedy
from tosa_tools.devices.ethos_u.hazards.padding import has_run_time_weights
from tosa_tools.devices.ethos_u.npus import MAX_AXIS, Npu
from tosa_tools.devices.ethos_u.scaling import PER_CHANNEL, Scaling, has_fixed_factor, reduced
from tosa_tools.ir.bounds import Bounds, Interval, rescaled, scale_factors
from tosa_tools.ir.graph import Operator
from tosa_tools.spec.types import DType

_CLAMPS = "fuses this RESCALE into the {} before it, and clamps the result to the input's type"
_SKIPS = "fuses this RESCALE into the {} before it, whose result then no longer {}"


def fused_rescale_hazards(fusion: Fusion, bounds: Bounds, host: Operation) -> Iterator[Hazard]:
    npu = fusion.npu
    for rescale in host.after:
        yield from producer_hazards(npu, bounds, host, rescale)
        yield from _replaced_clamp(fusion, bounds, host, rescale)
    for rescale in host.before:
        yield from consumer_hazards(npu, bounds, host, rescale)
    for rescale in (*host.before, *host.after):
        yield from fused_rescale_hazards(fusion, bounds, rescale)
    if host.before and (reason := unequal_factors(npu, host.kind, host.inputs[:2])):
        yield Hazard(host.before[0].operator, reason, Remedy.MULTIPLY_OR_COPY_RESULT)
    if host.kind == "MAX_POOL2D" and npu.is_u85:
        yield from _widened_maximum(fusion, host.operator)
    yield from _activation_after_wrapping(fusion, bounds, host)


def _activation_after_wrapping(fusion: Fusion, bounds: Bounds, host: Operation) -> Iterator[Hazard]:
    """Report a TABLE or CLAMP that is fused into an operator whose clamping Vela turns off."""
    reader, _ = fusion.sole_reader(host.output.value) or (None, 0)
    if reader is None or reader.kind not in ("TABLE", "CLAMP"):
        return
    npu, operator = fusion.npu, reader.operator
    if not _has_no_clamp(npu, host, host.output):
        return
    if reader.kind == "TABLE" and npu.truncates and _wraps(bounds, host.operator):
        yield Hazard(operator, f"fuses this TABLE into the {host.kind} before it, which wraps")
    is_idle = bounds[operator.output] == bounds[operator.inputs[0]]
    is_kept_apart = npu.truncates and host.kind == "CAST"
    if reader.kind == "CLAMP" and not (is_idle or is_kept_apart):
        yield Hazard(operator, f"drops this CLAMP, because it follows a {host.kind} that may wrap")


def _widened_maximum(fusion: Fusion, pool: Operator) -> Iterator[Hazard]:
    """Report an enlarging RESCALE after a pool, even where its consumer would take it first."""
    use = fusion.flow.sole_use(pool.output)
    if use and use.operator.kind == "RESCALE":
        rescale = Operation.of(use.operator)
        x, y = rescale.inputs[0], rescale.output
        if y.bits > x.bits and not x.zero_point and y.scale[0] > 2 ** y.scale[1]:
            yield Hazard(use.operator, _CLAMPS.format(pool.kind))


def _unsaturated(bounds: Bounds, operator: Operator) -> Interval:
    """Return the bounds of an operator's result before it saturates."""
    if operator.kind == "RESCALE":
        return rescaled(operator, bounds[operator.inputs[0]])
    if operator.kind == "NEGATE" and operator.output.dtype.bits <= 16:
        return bounds.exact(operator)
    if operator.kind == "AVG_POOL2D":
        before, after = (int(operator.setting(at)[0]) for at in (1, 2))
        return bounds[operator.inputs[0]].moved(after - before)
    return bounds[operator.output]


def _saturates(bounds: Bounds, operator: Operator) -> bool:
    return not _unsaturated(bounds, operator).is_within(Operation.of(operator).output.limits)


def _wraps(bounds: Bounds, operator: Operator) -> bool:
    if operator.kind not in ("CAST", "LOGICAL_LEFT_SHIFT") or not operator.output.dtype.is_integer:
        return False
    return not bounds.exact(operator).fits(operator.output.dtype)


def _through(rescale: Operation, x: Interval) -> Interval:
    """Return the bounds of what a RESCALE and those fused into it make of these inputs."""
    for earlier in reversed(rescale.before):
        x = _through(earlier, x)
    x = rescaled(rescale.operator, x).clamped(*Operation.of(rescale.operator).output.limits)
    for later in rescale.after:
        x = _through(later, x)
    return x


def _is_unfit_host(npu: Npu, host: Operation, rescale: Operation) -> bool:
    """Return whether Vela lowers the host to operators that lose the RESCALE, or cannot do it."""
    operator = host.operator
    if "axis" in operator.attributes:
        longest = MAX_AXIS // 2 if host.kind == "ARGMAX" else MAX_AXIS
        if operator.inputs[0].shape[operator.attributes["axis"]] > longest:
            return True
    if npu.is_u85:
        return False
    ends = [rescale.inputs[0], rescale.output]
    if host.kind == "RESCALE":
        ends += [host.inputs[0], host.output]
        return any(end.is_uint16 for end in ends) and max(end.bits for end in ends) > 16
    return host.kind in ("REDUCE_MIN", "RESIZE") or any(end.is_uint16 for end in ends)


def _has_no_clamp(npu: Npu, host: Operation, y: Scaling) -> bool:
    """Return whether Vela turns the host's clamping off, as it does for operators that wrap.

    The U55 still saturates to the result's type.
    """
    if host.kind == "ARGMAX":  # Its emulation ends in a CAST from INT16.
        return npu.argmax_length is not None and y.bits < 16
    if host.kind == "CAST":
        return not host.inputs[0].limits.is_within(y.limits)
    return host.kind in ("LOGICAL_LEFT_SHIFT", "LOGICAL_RIGHT_SHIFT")


def _saturates_anywhere(bounds: Bounds, rescale: Operation) -> bool:
    return any(_saturates(bounds, each) for each in rescale.rescales())


def producer_hazards(
    npu: Npu, bounds: Bounds, host: Operation, rescale: Operation
) -> Iterator[Hazard]:
    """Yield what goes wrong if a RESCALE is fused into the operation that writes its input."""
    x, y, first = rescale.inputs[0], rescale.output, rescale.first
    producer = host.output.value.producer if rescale not in host.after else root(x.value).producer
    assert producer
    kept = x.limits.clamped(*y.limits)  # Vela clamps to both types, but only after scaling.
    results = _through(rescale, bounds[producer.output])
    if _is_unfit_host(npu, host, rescale):
        yield Hazard(first, f"fuses this RESCALE into a {host.kind} that cannot apply it")
    elif y.scale == PER_CHANNEL and host.operator.output.shape[-1] != y.value.shape[-1]:
        yield Hazard(first, f"fuses this RESCALE into a {host.kind} that has other channels")
    elif y.scale == PER_CHANNEL and (host.kind == "MATMUL" or has_run_time_weights(host.operator)):
        reason = f"fuses this RESCALE into a {host.kind}, with the first channel's scale for all"
        yield Hazard(first, reason)
    elif not results.is_within(kept):
        yield Hazard(first, _CLAMPS.format(host.kind))
    elif _wraps(bounds, producer):
        yield Hazard(first, _SKIPS.format(producer.kind, "wraps"))
    elif npu.truncates and _has_no_clamp(npu, host, y) and _saturates_anywhere(bounds, rescale):
        yield Hazard(first, f"fuses this RESCALE into a {host.kind}, and does not saturate")
    else:
        exact, ends = _unsaturated(bounds, producer), _through(rescale, x.limits)
        is_low_lost = exact.low < x.limits.low and ends.low > kept.low
        if is_low_lost or (exact.high > x.limits.high and ends.high < kept.high):
            yield Hazard(first, _SKIPS.format(producer.kind, "saturates"))


def _replaced_clamp(
    fusion: Fusion, bounds: Bounds, host: Operation, rescale: Operation
) -> Iterator[Hazard]:
    """Report a CLAMP that takes the place of the one that Vela leaves for a widening RESCALE."""
    x, producer = rescale.inputs[0], root(rescale.inputs[0].value).producer
    for use in fusion.flow.uses(host.output.value):
        if use.operator.kind == "CLAMP" and producer and _saturates(bounds, producer):
            ends = (int(use.operator.attributes[name]) for name in ("min_val", "max_val"))
            if not Interval(*ends).is_within(x.limits):
                yield Hazard(rescale.first, _SKIPS.format(producer.kind, "saturates"))


def _mixes_widths(npu: Npu, host: Operation, rescale: Operation) -> bool:
    """Return whether the host would read a type that the rest of it is not sized for."""
    bits = rescale.inputs[0].bits
    if bits <= 32:
        return host.operator.output.dtype is DType.INT48 and bits < 16
    if host.kind != "RESCALE":
        return True
    multiplier = max(reduced(*pair)[0] for pair in scale_factors(host.operator))
    return multiplier.bit_length() > npu.int48_multiplier_bits


def consumer_hazards(
    npu: Npu, bounds: Bounds, host: Operation, rescale: Operation
) -> Iterator[Hazard]:
    """Yield what goes wrong if a RESCALE is fused into an operation that reads its result."""
    reason = f"fuses this RESCALE into the {host.kind} after it"
    if saturating := next((each for each in rescale.rescales() if _saturates(bounds, each)), None):
        yield Hazard(saturating, f"{reason}, and does not saturate", Remedy.COPY_RESULT)
    elif _is_unfit_host(npu, host, rescale) or _mixes_widths(npu, host, rescale):
        yield Hazard(rescale.last, f"{reason}, which cannot apply it", Remedy.COPY_RESULT)
    elif _wraps(bounds, host.operator) and host.kind == "CAST":
        yield Hazard(rescale.last, f"{reason}, which then no longer wraps", Remedy.COPY_RESULT)


def unequal_factors(npu: Npu, kind: str, inputs: Sequence[Scaling]) -> str | None:
    """Say why the U55 cannot scale the operands of a sum like this, although Vela lets it."""
    if npu.is_u85 or kind not in ("ADD", "SUB") or inputs[0].scale == inputs[1].scale:
        return None
    if has_fixed_factor(inputs):
        return None
    factors = " and ".join(str(x.scale[0]) for x in inputs)
    fixed = ADD_INPUT_FACTORS[DType.INT8 if inputs[0].bits == 8 else DType.INT16]
    return f"fuses the factors {factors} into one {kind}, which uses {fixed} for the larger"
