"""Renders what a compiled model costs as an HTML page."""

from dataclasses import replace

from tosa_tools.data.folders import hiding_folders
from tosa_tools.devices.ethos_u.vela.reports import NodeCost
from tosa_tools.firmware.result import Compiled
from tosa_tools.report.layout import document, figure_cell, name_cell, section, table
from tosa_tools.report.markup import Markup, shortened, tag

_MOST_BARS, _ROW, _WIDTH, _LABELS, _LONGEST_BAR = 20, 22, 1040, 330, 580


def render(compiled: Compiled, model: str, inputs: object = None) -> str:
    """Return the page. `model` is the name that it shows for the TOSA file."""
    hidden = hiding_folders([inputs])
    compiled = replace(compiled, warnings=list(map(hidden, compiled.warnings)))
    total = sum(node.cycles for node in compiled.nodes) or 1
    sections = [
        _header(compiled, model),
        section("Costliest nodes", None, _bars(compiled.nodes[:_MOST_BARS], total)),
        section("SRAM at its peak", None, _peak_table(compiled)),
        section("All nodes", "Click a heading to sort.", _node_table(compiled.nodes, total)),
    ]
    return document("tosa-compile", model, sections)


def _header(compiled: Compiled, model: str) -> Markup:
    milliseconds = 1000 * (compiled.seconds or 0)
    system = f" on an {compiled.accelerator}, with {compiled.system} and {compiled.memory_mode}."
    memory = f"{compiled.sram_bytes:,} bytes of SRAM and {compiled.flash_bytes:,} bytes of flash."
    if compiled.test_vector_bytes:
        memory += f" The test vector adds {compiled.test_vector_bytes:,} bytes of flash."
    return tag(
        "header",
        tag("h1", f"{compiled.cycles:,} cycles, {milliseconds:.3g} ms"),
        tag("p", "Vela's estimate for ", tag("code", model), system),
        tag("p", memory),
        *(tag("p", warning, class_="warning") for warning in compiled.warnings),
        class_="pass",
    )


def _bars(nodes: list[NodeCost], total: int) -> Markup:
    most, parts = max((node.cycles for node in nodes), default=0) or 1, []
    for row, node in enumerate(nodes):
        y, width = row * _ROW, round(_LONGEST_BAR * node.cycles / most, 1)
        label = f"{shortened(node.node, 34)} ({shortened(node.op_type, 18)})"
        share = f"{node.cycles:,} ({node.cycles / total:.1%})"
        tip = tag("title", node.node)
        parts += [
            tag("text", label, x=_LABELS - 8, y=y + 15, text_anchor="end"),
            tag("rect", tip, x=_LABELS, y=y + 3, width=width, height=_ROW - 6, class_="series s0"),
            tag("text", share, x=_LABELS + width + 6, y=y + 15),
        ]
    box = f"0 0 {_WIDTH} {_ROW * len(nodes)}"
    return tag("figure", tag("svg", *parts, viewBox=box, role="img", aria_label="Cycles by node"))


def _node_table(nodes: list[NodeCost], total: int) -> Markup:
    rows = [
        [
            name_cell(node.node),
            tag("td", node.op_type),
            figure_cell(node.cycles, f"{node.cycles:,}"),
            figure_cell(node.cycles / total, f"{node.cycles / total:.1%}"),
        ]
        for node in nodes
    ]
    return table("nodes", ["Node", "Type", ">Cycles", ">Share"], [(None, row) for row in rows])


def _peak_table(compiled: Compiled) -> Markup:
    rows = [
        [
            name_cell(live.tensor),
            name_cell(live.node or ""),
            tag("td", live.op_type),
            figure_cell(live.bytes, f"{live.bytes:,}"),
        ]
        for live in compiled.peak_tensors
    ]
    return table("peak", ["Tensor", "Node", "Type", ">Bytes"], [(None, row) for row in rows])
