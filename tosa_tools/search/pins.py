"""Finds the values whose type the user has fixed."""

from collections.abc import Mapping
from fnmatch import fnmatchcase

import onnx

from tosa_tools.ir.graph import Value
from tosa_tools.ir.provenance import Origin
from tosa_tools.pipeline.fit import Fit
from tosa_tools.quantizer.planning.groups import is_run_time_float
from tosa_tools.quantizer.planning.rules import fed_back_values
from tosa_tools.spec.types import DType
from tosa_tools.support.errors import nearest_hint, wrong_option


def pinned_types(
    fit: Fit, source: onnx.GraphProto, precision: Mapping[str, str], has_slow_states: bool
) -> dict[Value, DType]:
    """A node's type holds for all that it touches. Where two types meet, the wider holds."""
    operators = fit.graph.main.operators
    origins = {origin: None for operator in operators for origin in operator.origins}
    names = [name for each in origins for name in (each.node, each.op_type)]
    names += [name for node in source.node for name in (node.name, node.op_type)]
    by_node: dict[Origin, DType] = {}
    for pattern, type_name in precision.items():
        if not any(_matches(name, pattern) for name in names):
            reason = f"no node's name or type matches '{pattern}'; {nearest_hint(pattern, names)}"
            raise wrong_option("precision", reason)
        matching = (o for o in origins if _matches(o.node, pattern) or _matches(o.op_type, pattern))
        by_node |= dict.fromkeys(matching, DType(type_name.upper()))
    pinned: dict[Value, DType] = {}
    for operator in operators:
        for dtype in (by_node[origin] for origin in operator.origins if origin in by_node):
            for value in filter(is_run_time_float, (*operator.inputs, *operator.outputs)):
                pinned[value] = max(dtype, pinned.get(value, dtype), key=lambda each: each.bits)
    ports, io_types = fit.graph.named_ports(), fit.config.io_types
    slow = dict.fromkeys(fed_back_values(fit.graph) if has_slow_states else (), DType.INT32)
    return {value: io_types[name] for name, value in ports if name in io_types} | pinned | slow


def _matches(name: str, pattern: str) -> bool:
    return name == pattern or fnmatchcase(name, pattern)  # A name may hold brackets.
