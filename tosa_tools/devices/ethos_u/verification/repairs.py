"""Tries the general remedies on firmware that went wrong, until it is right."""

from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import replace
from functools import partial

from tosa_tools.devices.ethos_u.adapting import adapted, with_copies
from tosa_tools.devices.ethos_u.vela.failures import WrongFirmwareError
from tosa_tools.devices.ethos_u.vela.reports import origin_of
from tosa_tools.devices.ethos_u.verification.result import Repair
from tosa_tools.devices.ethos_u.verification.trials import Build, Fault, Trial, first_fault
from tosa_tools.ir.graph import Value
from tosa_tools.support.errors import TosaToolsError

_MOST_REPAIRS = 16
_FLAGS = ("ifm-reuse", "chaining", "cascading", "buffering", "fwd")  # What Vela can do without.


def build_right(trial: Trial) -> tuple[Build, list[Repair]]:
    repairs: list[Repair] = []
    while True:
        try:
            return trial.build(), repairs
        except WrongFirmwareError as error:
            fault = first_fault(trial, error)
        remedies = _remedies(fault) if len(repairs) < _MOST_REPAIRS else ()
        working = ((text, apply) for text, apply in remedies if _works(apply, fault.trial))
        if (found := next(working, None)) is None:
            raise WrongFirmwareError(f"{fault.reason}, and no remedy helps", fault.operator)
        origin, trial = origin_of(fault.operator), found[1](trial)
        repairs.append(Repair(origin.node, origin.op_type, fault.reason, found[0]))


def _works(apply: Callable[[Trial], Trial], trial: Trial) -> bool:
    with suppress(TosaToolsError):
        return bool(apply(trial).build())
    return False


def _remedies(fault: Fault) -> Iterator[tuple[str, Callable[[Trial], Trial]]]:
    """List the cheapest first. A copy keeps Vela from fusing the operators on either side of it."""
    operator = fault.operator
    operands = [x for x in dict.fromkeys(operator.data_inputs) if x.data is None]
    producers = [x.producer for x in operands if x.producer]
    earlier = [x for op in producers for x in op.data_inputs if x.data is None]
    choices = [
        *(("a copy of an operand", [x]) for x in operands),
        ("a copy of the result", operator.outputs),
        *(("a copy of an earlier tensor", [x]) for x in dict.fromkeys(earlier)),
        ("copies of the tensors around it", [*operands, *earlier, *operator.outputs]),
    ]
    for text, values in choices:
        yield text, partial(_copying, values)
    for flag in (f"--disable-{name}" for name in _FLAGS):
        if flag not in fault.trial.options:
            yield f"Vela's {flag}", partial(_with_flag, flag)


def _copying(values: list[Value], trial: Trial) -> Trial:
    return replace(trial, graph=adapted(with_copies(trial.graph, values), trial.target))


def _with_flag(flag: str, trial: Trial) -> Trial:
    return replace(trial, options=(*trial.options, flag))
