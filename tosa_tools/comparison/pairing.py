"""Sets up the reference and the candidate.

One is a TOSA file. The other is an ONNX model, a TOSA file or saved outputs.
"""

import os
import re
from collections.abc import Collection, Iterator
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import onnx

from tosa_tools.comparison.bindings import Binding, Bindings
from tosa_tools.comparison.following import as_converted
from tosa_tools.comparison.runners.base import Executor, Runner, SavedRunner, TosaRunner
from tosa_tools.comparison.runners.executors import EXECUTORS, executor_for
from tosa_tools.comparison.runners.ort.runner import OnnxRunner
from tosa_tools.comparison.tolerance import Policy, default_policy, policy_between
from tosa_tools.comparison.tosa_bindings import bindings_between
from tosa_tools.data.coercion import Expected
from tosa_tools.data.formats import SUFFIXES
from tosa_tools.data.reader import Sources, read_outputs, read_samples
from tosa_tools.data.samples import Sample, Samples
from tosa_tools.errors import UsageError, check_choice
from tosa_tools.files import PathLike, identify, is_pipe, read_file
from tosa_tools.frontend.reading.external_data import locate_external_data
from tosa_tools.frontend.reading.loading import load_onnx, read_tensor
from tosa_tools.ir.graph import Graph
from tosa_tools.model import Model, as_model
from tosa_tools.spec.types import Array, is_float

Compared = onnx.ModelProto | Model | Sources
_ONNX_AS_JSON = re.compile(rb'(\xef\xbb\xbf)?\s*\{\s*"ir(_v|V)ersion"')


@dataclass(frozen=True)
class Pair:
    reference: Runner
    candidate: Runner
    model: Model  # The candidate; or the reference, if the candidate is saved outputs.
    bindings: Bindings  # The bindings of `model`.
    files: list[tuple[Bindings, Graph]]  # One entry for each TOSA file in the pair.
    expected: list[Expected]
    policies: dict[str, Policy]
    source: onnx.ModelProto | None = None
    folder: Path | None = None
    saved: Samples | None = None

    @property
    def is_calibrated(self) -> bool:
        return any(bindings.record.quantize for bindings, _ in self.files)

    @property
    def is_quantized(self) -> bool:
        return any(policy.is_quantized for policy in self.policies.values())

    @property
    def executor(self) -> Executor:
        """Return what runs `model`."""
        runner = self.candidate if isinstance(self.candidate, TosaRunner) else self.reference
        assert isinstance(runner, TosaRunner)
        return runner.model

    @property
    def uses_arm(self) -> bool:
        """Return whether the candidate runs on Arm's reference model or through Vulkan."""
        return isinstance(self.candidate, TosaRunner) and self.executor is not self.model

    @property
    def fixed(self) -> dict[str, Array]:
        """Return the inputs that were fixed at conversion."""
        return {port.name: port.fixed for port in self.expected if port.fixed is not None}

    @property
    def recorded_states(self) -> dict[str, str]:
        inputs = {port.name for port in self.expected if port.fixed is None}
        outputs = {binding.name for binding in self.bindings.outputs}
        states = (state for bindings, _ in self.files for state in bindings.record.states.items())
        return {name: output for name, output in states if name in inputs and output in outputs}

    def read(self, inputs: Sources, optional: Collection[str]) -> Samples:
        """Read input samples, with the reference's names, layouts and real values.

        If the reference is not an ONNX model, data in the TOSA file's stored form is accepted too.
        """
        recorded = {n: x for each, _ in self.files for n, x in each.record.preprocessing.items()}
        if self.source is not None:
            return read_samples(self.expected, inputs, optional, recorded=recorded)
        own_first, constants = self.saved is not None, self.bindings.record.constants
        by_name = {
            binding.name: binding
            for binding in self.files[0][0].inputs
            if binding.name not in constants
        }
        forms = {name: binding.in_any_form("input", own_first) for name, binding in by_name.items()}
        samples = read_samples(
            [forms.get(p.name, p) for p in self.expected], inputs, optional, recorded=recorded
        )

        def translated() -> Iterator[Sample]:
            for sample in samples:
                arrays = sample.arrays.items()
                yield replace(
                    sample, arrays={n: by_name[n].from_any_form(x, own_first) for n, x in arrays}
                )

        return replace(samples, read=translated)


def pair_up(
    reference: Compared, candidate: Compared, executor: str, time_limit: float | None = None
) -> Pair:
    check_choice("executor", executor, EXECUTORS)
    first, second = _open(reference), _open(candidate)
    if isinstance(second, Model):
        if isinstance(first, onnx.ModelProto):
            folder = (
                locate_external_data(first, reference)
                if isinstance(reference, str | os.PathLike)
                else None
            )
            return _with_onnx(first, folder, second, executor_for(second, executor, time_limit))
        if isinstance(first, Model):
            return _with_tosa(first, second, executor_for(second, executor, time_limit))
        return _with_saved(first, second, executor_for(second, executor, time_limit))
    if not isinstance(first, Model):
        raise UsageError("one of the two must be a TOSA file, and neither is")
    if isinstance(second, onnx.ModelProto):
        raise UsageError("give the ONNX model first, then the TOSA file")
    pair = _with_saved(second, first, executor_for(first, executor, time_limit))
    return replace(pair, reference=pair.candidate, candidate=pair.reference)


def _open(source: Compared) -> Compared:
    """Load `source` if it names a model, and validate a TOSA model.

    Anything else is saved outputs.
    """
    if isinstance(source, str | os.PathLike):
        if is_onnx_path(source):
            return load_onnx(source)
        source = as_model(source) if _is_tosa_path(source) else os.fspath(source)
    if isinstance(source, Model):
        source.require_valid()
    return source


def _kind(path: PathLike) -> str | None:
    return identify(read_file(path)) if os.path.isfile(path) or is_pipe(path) else None


def _is_tosa_path(path: PathLike) -> bool:
    kind = _kind(path)
    return kind == "a TOSA file" or (Path(path).suffix == ".tosa" and kind != "an ONNX model")


def is_onnx_path(path: PathLike) -> bool:
    """Return whether a path is neither a TOSA file nor data.

    Unrecognised files count as ONNX, so that the ONNX reader reports what is wrong with them.
    """
    is_data = Path(path).suffix.lower() in SUFFIXES or _kind(path) == "a numpy array"
    if is_data and os.path.isfile(path) and _ONNX_AS_JSON.match(read_file(path)[:64]):
        return True
    is_data |= is_pipe(path) and _kind(path) == "a zip archive"
    is_folder = os.path.isdir(path) or os.path.isdir(os.fspath(path).rpartition("=")[2])
    return not (is_data or is_folder or _is_tosa_path(path))


def _with_onnx(
    source: onnx.ModelProto, folder: Path | None, model: Model, executor: Executor
) -> Pair:
    source = as_converted(source, model.graph)
    bindings = Bindings(source.graph, model.graph)
    runner = OnnxRunner(source, folder, [binding.name for binding in bindings.outputs])
    expected = bindings.expected(runner.tensors_read)
    policies = {
        binding.name: default_policy(
            binding,
            model.graph,
            runner.nodes,
            _dequantized_step(source.graph, folder, binding.name),
        )
        for binding in bindings.outputs
    }
    candidate, files = TosaRunner(executor, bindings), [(bindings, model.graph)]
    return Pair(runner, candidate, model, bindings, files, expected, policies, source, folder)


def _with_tosa(reference: Model, model: Model, executor: Executor) -> Pair:
    first, second = bindings_between(reference.graph, model.graph)
    expected = _tosa_inputs(first)
    counterparts = {binding.name: binding for binding in first.outputs}
    policies = {
        binding.name: policy_between(
            counterparts[binding.name], reference.graph, binding, model.graph
        )
        for binding in second.outputs
    }
    # A Model holds its variables, and the candidate may be the same object, so make a new one.
    own = Model(reference.graph)
    runners = TosaRunner(own, first), TosaRunner(executor, second)
    files = [(first, reference.graph), (second, model.graph)]
    return Pair(*runners, model, second, files, expected, policies)


def _tosa_inputs(bindings: Bindings) -> list[Expected]:
    """List a TOSA file's expected inputs.

    An input that only the other file fixes is fixed in both.
    """
    constants = bindings.record.constants
    return [
        replace(port, fixed=np.resize(constants[port.name], port.shape).astype(port.dtype))
        if port.fixed is None and port.name in constants
        else port
        for port in bindings.expected(())
    ]


def _with_saved(data: Sources, model: Model, executor: Executor) -> Pair:
    graph = model.graph
    bindings, _ = bindings_between(graph, graph)
    by_name = {binding.name: binding for binding in bindings.outputs}
    saved = read_outputs(
        [binding.in_any_form("output", True) for binding in by_name.values()], data
    )
    bindings.warnings += [
        f"output '{name}' was not saved, so it is not compared"
        for name in by_name
        if name not in saved.inputs
    ]
    kept = [binding for binding in by_name.values() if binding.name in saved.inputs]
    first = next(iter(saved)).arrays
    policies = {
        binding.name: _saved_policy(binding, graph, first[binding.name]) for binding in kept
    }
    runners = SavedRunner(saved, kept), TosaRunner(executor, bindings)
    return Pair(
        *runners,
        model,
        bindings,
        [(bindings, graph)],
        _tosa_inputs(bindings),
        policies,
        saved=saved,
    )


def _saved_policy(binding: Binding, graph: Graph, example: Array) -> Policy:
    """Return the tolerance policy for a saved output.

    TOSA defines integer arithmetic to the bit, so an integer graph's stored values must be equal.
    """
    has_floats = any(value.dtype.is_float for block in graph.blocks for value in block.values)
    if not has_floats and not is_float(example.dtype):
        return Policy(is_exact=True)
    return policy_between(binding, graph, binding, graph)


def _dequantized_step(graph: onnx.GraphProto, folder: Path | None, name: str) -> float | None:
    """Return the scale of the DequantizeLinear that produces this tensor, if it is a constant."""
    scales = {
        scale
        for node in graph.node
        if node.op_type == "DequantizeLinear" and name in node.output
        for scale in node.input[1:2]
    }
    tensors = [tensor for tensor in graph.initializer if tensor.name in scales]
    for node in graph.node:
        if node.op_type == "Constant" and scales.intersection(node.output):
            tensors += [attribute.t for attribute in node.attribute if attribute.name == "value"]
    return float(abs(read_tensor(tensors[0], folder)).max(initial=0)) if tensors else None
