"""Sets up the reference and the candidate.

One is a TOSA file. The other is an ONNX model, a TOSA file, its firmware or saved outputs.
"""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import onnx

from tosa_tools.comparison.tolerance import Policy, default_policy, policy_between, saved_policy
from tosa_tools.data.coercion import Expected
from tosa_tools.data.reader import Sources, read_outputs, read_samples
from tosa_tools.data.samples import Samples
from tosa_tools.ir.graph import Graph
from tosa_tools.reference.cutting import as_converted
from tosa_tools.reference.onnx_graphs import dequantized_step
from tosa_tools.reference.ort.runner import OnnxRunner
from tosa_tools.reference.signatures import Matcher
from tosa_tools.reference.tosa_signatures import match_files
from tosa_tools.runtime.executors import BuiltinExecutor, Executor
from tosa_tools.runtime.ports import Signature
from tosa_tools.runtime.reading import read_in_any_form
from tosa_tools.runtime.runners import Runner, SavedRunner, TosaRunner
from tosa_tools.runtime.states import check_states
from tosa_tools.spec.types import Array, Shape, is_float


@dataclass(frozen=True)
class Pair:
    reference: Runner
    candidate: Runner
    executor: Executor  # It runs the last of the files.
    files: list[Signature]  # One or two, in the reference's names. The candidate is the last.
    expected: list[Expected]
    policies: dict[str, Policy]
    warnings: list[str]
    source: onnx.ModelProto | None = None
    folder: Path | None = None
    saved: Samples | None = None
    is_exact: bool = False  # Both run one integer graph, so neither accuracy nor layers matter.

    @property
    def signature(self) -> Signature:
        return self.files[-1]

    @property
    def is_calibrated(self) -> bool:
        return not self.is_exact and any(file.record.quantize for file in self.files)

    @property
    def is_quantized(self) -> bool:
        return any(policy.is_quantized for policy in self.policies.values())

    @property
    def fixed(self) -> dict[str, Array]:
        """Return the inputs that were fixed at conversion."""
        return {port.name: port.fixed for port in self.expected if port.fixed is not None}

    @property
    def recorded_states(self) -> dict[str, str]:
        inputs = {port.name for port in self.expected if port.fixed is None}
        outputs = {port.name for port in self.signature.outputs}
        states = (state for file in self.files for state in file.record.states.items())
        return {name: output for name, output in states if name in inputs and output in outputs}

    def check_states(self, states: Mapping[str, str]) -> None:
        """Check that each state's output fits its input. Their widths may differ."""

        def described(dtype: np.dtype[np.generic], shape: Shape) -> str:
            return f"{'float' if is_float(dtype) else 'integer'} {list(shape)}"

        inputs = {x.name: described(x.dtype, x.shape) for x in self.expected if x.fixed is None}
        outputs = {x.name: described(x.real_dtype, x.real_shape) for x in self.signature.outputs}
        check_states(states, inputs, outputs)

    def read(self, inputs: Sources, optional: Collection[str]) -> Samples:
        """Read real inputs. Unless the reference is an ONNX model, stored ones are accepted too."""
        recorded = {n: x for file in self.files for n, x in file.record.preprocessing.items()}
        if self.source is not None:
            return read_samples(self.expected, inputs, optional, recorded=recorded)
        is_saved = self.saved is not None
        return read_in_any_form(self.files[0], self.expected, inputs, optional, recorded, is_saved)


def with_onnx(
    source: onnx.ModelProto, folder: Path | None, graph: Graph, executor: Executor
) -> Pair:
    source = as_converted(source, graph)
    matcher = Matcher(source.graph, graph)
    runner = OnnxRunner(source, folder, [port.name for port in matcher.outputs])
    found = matcher.matched(runner.tensors_read)
    steps = {x.name: dequantized_step(source.graph, folder, x.name) for x in matcher.outputs}
    policies = {
        x.name: default_policy(x, graph, runner.nodes, steps[x.name]) for x in matcher.outputs
    }
    runners, files = (runner, TosaRunner(executor, found.signature)), [found.signature]
    return Pair(*runners, executor, files, found.expected, policies, found.warnings, source, folder)


def with_tosa(reference: Graph, graph: Graph, executor: Executor) -> Pair:
    first, second = match_files(reference, graph)
    files = [first.signature, second.signature]
    theirs, constants = {port.name: port for port in files[0].outputs}, files[1].constants
    policies = {
        x.name: policy_between(theirs[x.name], reference, x, graph) for x in files[1].outputs
    }
    # An input that only one file fixes is fixed in both.
    expected = [
        replace(port, fixed=np.resize(constants[port.name], port.shape).astype(port.dtype))
        if port.fixed is None and port.name in constants
        else port
        for port in first.expected
    ]
    runners = TosaRunner(BuiltinExecutor(reference), files[0]), TosaRunner(executor, files[1])
    return Pair(*runners, executor, files, expected, policies, first.warnings + second.warnings)


def with_firmware(graph: Graph, executor: Executor) -> Pair:
    signature = Signature.of(graph)
    policies = {port.name: Policy(is_exact=True) for port in signature.outputs}
    runners = TosaRunner.of(graph), TosaRunner(executor, signature)
    return Pair(*runners, executor, [signature], signature.expected, policies, [], is_exact=True)


def with_saved(data: Sources, graph: Graph, executor: Executor) -> Pair:
    signature = Signature.of(graph)
    ports = {port.name: port for port in signature.outputs}
    saved = read_outputs([port.in_any_form(stored_first=True) for port in ports.values()], data)
    unsaved = (name for name in ports if name not in saved.inputs)
    warnings = [f"output '{name}' was not saved, so it is not compared" for name in unsaved]
    kept, first = [x for x in ports.values() if x.name in saved.inputs], next(iter(saved)).arrays
    policies = {port.name: saved_policy(port, graph, first[port.name]) for port in kept}
    runners = SavedRunner(saved, kept), TosaRunner(executor, signature)
    return Pair(
        *runners, executor, [signature], signature.expected, policies, warnings, saved=saved
    )
