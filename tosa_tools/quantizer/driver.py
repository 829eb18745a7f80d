"""Lowers a float graph to integers under one configuration."""

from collections.abc import Container
from dataclasses import dataclass, field, replace

from tosa_tools.ir.annotations import Annotation
from tosa_tools.ir.calls import is_cpu_call
from tosa_tools.ir.cloning import clone
from tosa_tools.ir.graph import Graph, Operator, Value
from tosa_tools.ir.provenance import Record
from tosa_tools.ir.quant_params import QuantParams
from tosa_tools.quantizer.analysis.block import Analysis, analyze
from tosa_tools.quantizer.errors import NoIntegerForm, TooCoarse, unknown_range
from tosa_tools.quantizer.lowering import boundaries
from tosa_tools.quantizer.lowering.accuracy_check import check_accuracy
from tosa_tools.quantizer.lowering.context import BlockContext
from tosa_tools.quantizer.lowering.rules import RULES
from tosa_tools.quantizer.lowering.subgraphs import (
    LoweredSubgraph,
    Subgraph,
    find_float_subgraphs,
    inputs_of,
    lower_subgraph,
    replace_subgraphs,
)
from tosa_tools.quantizer.lowering.tables import TableFitter
from tosa_tools.quantizer.params import params_covering
from tosa_tools.quantizer.planning import io
from tosa_tools.quantizer.planning.config import QuantConfig
from tosa_tools.quantizer.planning.headroom import expected_ranges
from tosa_tools.quantizer.planning.precision import GIVEN_SCALES_IN_32_BITS
from tosa_tools.quantizer.planning.rules import float_states, is_recurrent
from tosa_tools.quantizer.planning.sharing import shared_scales
from tosa_tools.quantizer.weights.cache import WeightCache
from tosa_tools.spec.types import DType
from tosa_tools.support.diagnostics import Diagnostic


@dataclass(frozen=True)
class Quantized:
    graph: Graph
    diagnostics: list[Diagnostic]  # Why nodes are still float.


@dataclass(frozen=True)
class Caches:
    """Keeps rounded weights and fitted tables from one lowering of a graph to the next."""

    weights: WeightCache = field(default_factory=WeightCache)
    tables: TableFitter = field(default_factory=TableFitter)


def quantize(graph: Graph, config: QuantConfig, caches: Caches | None = None) -> Quantized:
    """Return a new working graph. The arguments stay as they are, so a search can call it again."""
    copy, copies = clone(graph)
    driver = _Driver(copy, config.for_copy(copies), caches or Caches())
    if config.target.is_integer or config.is_calibrated or config.io_types:
        driver.quantize_io()
    lowered = driver.lower()
    if config.target.is_integer and (coarse := driver.coarse_outputs - config.io_types.keys()):
        io_types = dict.fromkeys(coarse, DType.INT32) | dict(config.io_types)
        return quantize(graph, replace(config, io_types=io_types), caches)
    replace_subgraphs(copy.main, lowered)
    return Quantized(copy, list(driver.diagnostics))


class _Driver:
    def __init__(self, graph: Graph, config: QuantConfig, caches: Caches) -> None:
        self._graph, self._block, self._config = graph, graph.main, config
        self._weights, self._tables, statistics = caches.weights, caches.tables, config.statistics
        self._seen = statistics.ranges if statistics else {}
        shared = shared_scales(graph.main, self._seen) if statistics else []
        self._expected = (
            expected_ranges(statistics, config.precisions, shared) if statistics else {}
        )
        self._fixed = set[Value]().union(*shared)
        self._chosen_outputs: set[Value] = set()  # Those whose parameters are not the model's own.
        self._floats = set(filter(is_cpu_call, graph.main.operators))
        self.coarse_outputs: set[str] = set()  # They may do better with 32 bits.
        self.diagnostics: dict[Diagnostic, None] = {}

    def _analyze(self) -> Analysis:
        return analyze(self._block, self._seen, self._expected, self._fixed)

    def quantize_io(self) -> None:
        graph, config, record = self._graph, self._config, self._graph.record or Record()
        outputs = {name: v for name, v in graph.named_outputs() if v.dtype.is_float}
        analysis, states = self._analyze(), float_states(graph)
        entering = io.input_params(self._block, analysis, config, states)
        # What only the CPU reads or writes stays float, unless the user has given it a type.
        stays = {v for v in entering if self._floats.issuperset(analysis.users.get(v, [None]))}
        stays |= {value for value in outputs.values() if value.producer in self._floats}
        stays -= {v for name, v in graph.named_ports() if name in config.io_types}
        stays -= {v for ends in states.items() if not stays.issuperset(ends) for v in ends}
        entering = {value: params for value, params in entering.items() if value not in stays}
        outputs = {name: value for name, value in outputs.items() if value not in stays}
        # The model settles some outputs' parameters, and so does an input that one is or feeds.
        settled: dict[str, QuantParams] = {
            name: io.with_type(params, config.io_types.get(name))
            for name, value in outputs.items()
            if (params := entering.get(value) or io.given_output_params(value))
        }
        settled |= {record.states[v.name]: entering[v] for v in states if v in entering}
        boundaries.quantize_inputs(graph, record, entering, config.is_stored_as_integer)
        if not config.is_calibrated:  # Only now do the inputs have a range, which bounds the rest.
            analysis = self._analyze()
        chosen = {
            name: params
            for name, value in outputs.items()
            if name not in settled and (params := io.output_params(name, value, analysis, config))
        }
        boundaries.quantize_outputs(graph, record, settled | chosen, config.is_stored_as_integer)
        self._chosen_outputs = {value for name, value in graph.named_outputs() if name in chosen}

    def lower(self) -> list[LoweredSubgraph]:
        """Lower every float subgraph that has an integer form.

        One operator without such a form keeps its whole subgraph float. Where ranges are measured
        and floats allowed, it gets Q/DQ pairs instead, and the smaller subgraphs are tried in turn.
        """
        config, target = self._config, self._config.target
        can_isolate = config.is_calibrated and (target.has_cpu or not target.is_integer)
        if self._floats and config.is_calibrated:
            ranges = self._analyze().ranges
            boundaries.isolate_floats(
                self._block,
                self._floats,
                lambda v: params_covering(ranges[v], config.precisions[v].narrow_type),
            )
        while True:
            shared = BlockContext(self._config, self._analyze(), self._weights, self._tables)
            lowered, culprits = self._lower_subgraphs(shared)
            if not (culprits and can_isolate):
                return lowered
            self._isolate(culprits, shared.analysis)

    def _isolate(self, operators: set[Operator], analysis: Analysis) -> None:
        self._floats |= operators
        boundaries.isolate_floats(
            self._block, operators, lambda v: params_covering(analysis.ranges[v], DType.INT16)
        )

    def _lower_subgraphs(self, shared: BlockContext) -> tuple[list[LoweredSubgraph], set[Operator]]:
        """Return the subgraphs that could be lowered, and the operators that stopped the others."""
        lowered, culprits, analysis = [], set[Operator](), shared.analysis
        for subgraph in find_float_subgraphs(self._block, analysis):
            if not self._floats.isdisjoint(subgraph):
                continue
            if hopeless := {
                op: why for op in subgraph if (why := why_never_integer(op, analysis.functions))
            }:
                for operator, reason in hopeless.items():
                    self._report(operator, NoIntegerForm(reason))
                culprits.update(hopeless)
                continue
            try:
                if self._is_wanted(subgraph):
                    lowered.append(self._lower_subgraph(subgraph, shared))
            except NoIntegerForm as error:
                if isinstance(error, TooCoarse):
                    named = self._graph.named_outputs()
                    self.coarse_outputs |= {name for name, v in named if v is error.output}
                culprit = _culprit(subgraph, error.value or subgraph[0].output)
                self._report(culprit, error)
                if culprit.kind != "QUANTIZE":
                    function = analysis.functions.get(culprit.output)
                    culprits.update(function.operators if function else [culprit])
        return lowered, culprits

    def _report(self, operator: Operator, error: NoIntegerForm) -> None:
        place = vars(operator.origin) if operator.origin else {}
        self.diagnostics[Diagnostic("not-integer", str(error), hint=error.hint, **place)] = None

    def _lower_subgraph(self, subgraph: Subgraph, shared: BlockContext) -> LoweredSubgraph:
        """Lower a subgraph. Between a model's own scales, use 32 bits if 16 are too few."""
        lowered = lower_subgraph(subgraph, shared, self._block.outputs)
        is_narrowed = any(
            v.dtype.bits <= 16 for v in self._chosen_outputs & lowered.replaced.keys()
        )
        if self._config.is_calibrated or not (lowered.is_approximate or is_narrowed):
            return lowered
        try:
            check_accuracy(subgraph, lowered, self._chosen_outputs)
        except NoIntegerForm:
            wider = replace(
                shared, config=replace(self._config, precisions=GIVEN_SCALES_IN_32_BITS)
            )
            lowered = lower_subgraph(subgraph, wider, self._block.outputs)
            check_accuracy(subgraph, lowered, self._chosen_outputs)
        return lowered

    def _is_wanted(self, subgraph: Subgraph) -> bool:
        """Say whether to lower it. Where floats are allowed, it must lie wholly between scales."""
        given = [value for value in inputs_of(subgraph) if value.dtype.is_float]
        unscaled = [value for value in given if not value.made_by("DEQUANTIZE")]
        results = {value for operator in subgraph for value in operator.outputs}
        float_outputs = [v for v in self._block.outputs if v.dtype.is_float and v in results]
        if self._config.target.is_integer:
            if float_outputs:
                value = (unscaled or float_outputs)[0]
                raise unknown_range(f"'{value.name}'" if unscaled else "its result").at(value)
            return True
        if not self._config.is_calibrated and any(map(is_recurrent, subgraph)):
            return False  # ONNX has no quantised recurrence, so the model means it to be float.
        rounds = any(operator.kind == "QUANTIZE" for operator in subgraph)
        return not unscaled and not float_outputs and bool(given or rounds)


def _culprit(subgraph: Subgraph, value: Value) -> Operator:
    """Return the value's producer, or else a reader of it that comes from an ONNX node."""
    if value.producer and value.producer in subgraph:
        return value.producer
    readers = [operator for operator in subgraph if value in operator.inputs] or subgraph
    return next((op for op in (*readers, *subgraph) if op.origin), readers[0])


def why_never_integer(operator: Operator, functions: Container[Value]) -> str | None:
    """Return the reason, if no scales at all would give this operator an integer form."""
    if not operator.touches_floats:
        return None
    if Annotation.DYNAMIC_SCALE in operator.annotations:
        return "it computes its scale at run time"
    if operator.kind in RULES or operator.output in functions:
        return None
    return f"{operator.kind} has no integer form"
