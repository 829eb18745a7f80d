"""Relates Vela's debug database and its list of allocations to the model's nodes."""

import re
from collections import Counter
from dataclasses import dataclass
from itertools import accumulate

from tosa_tools.devices.ethos_u.vela.running import VelaInput, VelaRun
from tosa_tools.ir.graph import Graph, Operator, Value
from tosa_tools.ir.provenance import Origin

_SRAM_LIST = re.compile(r"^Allocation, memory Sram\b(.*?)^Allocation Peak", re.M | re.S)
# Start and end time, start and end address, size, memory in use, format and name.
_ALLOCATION = re.compile(r"^ *(\d+) - +(\d+): +(\w+) - +\w+: +(\d+):[^:]*:[^:]*: (.*)$", re.M)
_VELAS_OWN = Origin("(added by Vela)", "")


@dataclass(frozen=True)
class NodeCost:
    """Holds the cycles of one ONNX node, or of a TOSA operator that records none."""

    node: str
    op_type: str
    cycles: int


@dataclass(frozen=True)
class LiveTensor:
    """Describes a buffer that is in SRAM when the most is in use."""

    tensor: str
    bytes: int
    node: str | None = None  # The node that computes it.
    op_type: str | None = None


def origin_of(operator: Operator) -> Origin:
    """Return the operator's ONNX node. One that records none goes by its kind and its result."""
    return operator.origin or Origin(
        operator.output.name if operator.outputs else "", operator.kind
    )


def cycles_by_node(run: VelaRun, source: VelaInput) -> list[NodeCost]:
    """Sum the cycles of the NPU's operations by the ONNX node that each came from."""
    operators, cycles = _source_operators(run, source.graph), Counter[Origin]()
    for row in run.figures.tables["perf"]:
        operator = operators.get(row["source_id"])
        cycles[origin_of(operator) if operator else _VELAS_OWN] += int(row["op_cycles"])
    costliest_first = (+cycles).most_common()  # Without those that are fused away.
    return [NodeCost(origin.node, origin.op_type, total) for origin, total in costliest_first]


def stripe_owners(run: VelaRun) -> dict[int, str]:
    """Map the position of each word that starts a stripe to Vela's id for the whole operation."""
    return {int(row["offset"]) // 4: row["scheduled_id"] for row in run.figures.tables["queue"]}


def operator_at(run: VelaRun, source: VelaInput, position: int) -> Operator | None:
    """Return the operator of the main block that a word of the command stream belongs to."""
    tables, position = run.figures.tables, run.edits.position_before(position)
    stripe = next((row for row in tables["queue"] if int(row["offset"]) // 4 >= position), None)
    sources = {row["id"]: row["source_id"] for row in tables["optimised"]}
    key = sources.get(stripe["optimised_id"], "") if stripe else ""
    return _source_operators(run, source.graph).get(key)


def _source_operators(run: VelaRun, graph: Graph) -> dict[str, Operator]:
    """Map Vela's ids to the main block's operators, which are all that its estimate covers.

    `ext_key` is an operator's index in its block, so it starts again where the next block does.
    """
    operators, previous = {}, -1
    for row in sorted(run.figures.tables["source"], key=lambda row: int(row["id"])):
        if (index := int(row["ext_key"] or -1)) <= previous:
            break
        operators[row["id"]], previous = graph.main.operators[index], index
    return operators


def tensors_at_peak(run: VelaRun, source: VelaInput) -> list[LiveTensor]:
    """List what is in SRAM when the most is.

    This reads the log, because Vela gives no database when the tensors do not fit.
    """
    peaks = [_alive_at_peak(listing) for listing in _SRAM_LIST.findall(run.process.output)]
    fullest = max(peaks, key=lambda alive: sum(size for _, size in alive), default=[])
    producers = {value: op for op in source.graph.operators() for value in op.outputs}
    tensors = [_live_tensor(names, size, source, producers) for names, size in fullest]
    if run.figures.has_model_in_sram:
        tensors.append(LiveTensor("(the model)", len(run.tflite)))
    return sorted(tensors, key=lambda tensor: -tensor.bytes)


def _alive_at_peak(listing: str) -> list[tuple[list[str], int]]:
    """Return the names and the size of each buffer. Tensors that share one have equal rows."""
    buffers: dict[tuple[int, int, str, int], list[str]] = {}
    for start, end, address, size, name in _ALLOCATION.findall(listing):
        buffers.setdefault((int(start), int(end), address, int(size)), []).append(name.strip())
    changes = [0] * (max((end for _, end, _, _ in buffers), default=0) + 2)
    for start, end, _, size in buffers:
        changes[start] += size
        changes[end + 1] -= size
    in_use = list(accumulate(changes))
    peak = in_use.index(max(in_use))
    return [
        (names, size) for (start, end, _, size), names in buffers.items() if start <= peak <= end
    ]


def _live_tensor(
    names: list[str], size: int, source: VelaInput, producers: dict[Value, Operator]
) -> LiveTensor:
    values = [value for name in names if (value := source.value_named(name))]
    if not values:
        return LiveTensor("(weights)" if names[0].startswith("WB_") else _VELAS_OWN.node, size)
    value = next((value for value in values if value.labels), values[0])
    name = value.labels[0].tensor if value.labels else value.name
    if value not in producers:
        return LiveTensor(name, size)
    origin = origin_of(producers[value])
    return LiveTensor(name, size, origin.node, origin.op_type)
