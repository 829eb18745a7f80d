"""Turns a failure of Vela into our error, and finds the node behind it."""

import re
from bisect import bisect_left
from collections.abc import Sequence

from tosa_tools.devices.ethos_u.simulator.traps import TrapError
from tosa_tools.devices.ethos_u.vela.prefixes import cut_points, prefix
from tosa_tools.devices.ethos_u.vela.reports import (
    LiveTensor,
    operator_at,
    origin_of,
    tensors_at_peak,
)
from tosa_tools.devices.ethos_u.vela.running import VelaInput, VelaRun, run_vela
from tosa_tools.ir.builder import Builder
from tosa_tools.ir.finalize import finalize
from tosa_tools.ir.graph import MAIN, Block, Graph, Operator, Value
from tosa_tools.spec.types import DType
from tosa_tools.support.diagnostics import Diagnostic
from tosa_tools.support.errors import CompilationError, TosaToolsError, UsageError, wrong_option
from tosa_tools.support.messages import Message, Option

_ALLOCATION_FAILURE = re.compile(r"Failed to allocate tensors\. Memory used (\d+), limit (\d+)")
# What argparse prints, and the exceptions that Vela raises for its options and its .ini file.
_BAD_SETTING = re.compile(
    r"^(?:vela: error|ethosu\.vela\.errors\.\w+Error|configparser\.\w+): ['\"]?(?:Error: )?(.*)",
    re.M,
)
_EXCEPTION = re.compile(r"^\w*(?:Error|Exception): (.*)", re.M | re.S)
_LONGEST_CAUSE = 300


class WrongFirmwareError(CompilationError):
    """Vela compiled the model, but its firmware traps or gives other bytes than our executor."""

    def __init__(self, reason: str, operator: Operator | None = None) -> None:
        places = (
            [_at_node(operator, f"it goes wrong at this node's {operator.kind}")]
            if operator
            else []
        )
        super().__init__(f"the firmware that Vela wrote {reason}{':' * bool(places)}", places)
        self.reason, self.operator = reason, operator


def trapped(trap: TrapError, run: VelaRun, source: VelaInput) -> WrongFirmwareError:
    if trap.position is None:
        return WrongFirmwareError(trap.reason)
    reason = f"has a command, {trap.command}, that {trap.reason}"
    return WrongFirmwareError(reason, operator_at(run, source, trap.position))


def _at_node(operator: Operator, message: str) -> Diagnostic:
    origin = origin_of(operator)
    return Diagnostic(CompilationError.code, message, node=origin.node, op_type=origin.op_type)


def failed_allocation(run: VelaRun) -> tuple[int, int] | None:
    """Return the bytes that Vela needed and its limit, if that is why it failed."""
    match = _ALLOCATION_FAILURE.search(run.process.output)
    return (int(match[1]), int(match[2])) if match else None


def over_budget(needed: int, budget: int, run: VelaRun, source: VelaInput) -> CompilationError:
    why = f". A smaller schedule {run.avoided_fault}" if run.avoided_fault else ""
    headline = Message(
        f"the model needs {needed:,} bytes of SRAM, and ",
        Option("sram"),
        f" allows {budget:,}{why}; alive at the peak are:",
    )
    return CompilationError(headline, [*map(_as_diagnostic, tensors_at_peak(run, source))])


def _as_diagnostic(live: LiveTensor) -> Diagnostic:
    message = f"'{live.tensor}' takes {live.bytes:,} bytes"
    return Diagnostic("sram", message, node=live.node, op_type=live.op_type)


def explain(run: VelaRun, source: VelaInput, options: Sequence[str]) -> TosaToolsError:
    """Return the error for a run that wrote no model."""
    if match := _BAD_SETTING.search(run.process.output):
        return wrong_option("vela_flags", match[1].rstrip("'\""))
    if run.process.status == 0:
        return wrong_option("vela_flags", "with these, Vela compiles nothing")
    if sizes := failed_allocation(run):
        advice = Message(
            f"Vela needs {sizes[0]:,} bytes of SRAM, and its memory mode has {sizes[1]:,}. With ",
            Option("sram"),
            " it tries other schedules. Alive at the peak are:",
        )
        return CompilationError(advice, [*map(_as_diagnostic, tensors_at_peak(run, source))])
    cause = _cause(run)
    headline = f"Vela {run.process.ending}{f': {cause}' if cause else ''}"
    if not run_vela(VelaInput(_trivial_graph()), options).tflite:
        return UsageError(f"with these settings no model compiles. {headline}")
    if (operator := _first_failing_operator(run, source.graph, options)) is None:
        return CompilationError(headline)
    place = _at_node(operator, f"the model compiles until this node's {operator.kind}")
    return CompilationError(headline, [place])


def _trivial_graph() -> Graph:
    builder, source = Builder(), Value(DType.INT8, (1,))
    block = Block(MAIN, [source], [builder.clamp(source, 0, 1)], builder.operators)
    return finalize(Graph([block], output_names=["result"]))


def _cause(run: VelaRun) -> str:
    output = run.process.output
    if exception := _EXCEPTION.search(output):
        return " ".join(exception[1].split())[:_LONGEST_CAUSE]
    complaints = re.findall(r"^.*(?:error|assert|what\(\)).*", output, re.M | re.I)
    return " ".join(" ".join(complaints).split())[:_LONGEST_CAUSE]


def _first_failing_operator(
    failed: VelaRun, graph: Graph, options: Sequence[str]
) -> Operator | None:
    """Bisect for the shortest start of the graph on which Vela fails in the same way.

    Vela's messages name no tensor, and a crash has no message at all.
    """
    operators, ends = graph.main.operators, cut_points(graph)
    runs: dict[int, VelaRun] = {}

    def fails_alike(end: int) -> bool:
        start = VelaInput(prefix(graph, end))
        run = runs[end] = run_vela(start, options, time_limit=10 + 2 * failed.seconds)
        return run.process.status == failed.process.status

    found = bisect_left(ends, True, key=fails_alike)
    # A shorter start that fails in another way leaves the place in doubt.
    if found == len(ends) or (found and runs[ends[found - 1]].process.status != 0):
        return None
    return operators[ends[found]]
