"""Compares an ONNX model with a TOSA file, from the arguments to the verdict."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import onnx

from tosa_tools.comparison.edge import Edge
from tosa_tools.comparison.metrics import Figures
from tosa_tools.comparison.reference.runner import OnnxRunner
from tosa_tools.comparison.runners import Runner, TosaRunner
from tosa_tools.comparison.seeding import seeded_inputs
from tosa_tools.comparison.tolerance import Policy, default_policy
from tosa_tools.converter.loading import load_onnx, read_tensor
from tosa_tools.data.fitting import Expected
from tosa_tools.data.reader import Sources, read_samples
from tosa_tools.data.series import Sample, Samples
from tosa_tools.errors import UsageError
from tosa_tools.files import PathLike, is_tosa_file
from tosa_tools.model import Model, as_model

Progress = Callable[[int, int], None]


@dataclass(frozen=True)
class Result:
    outputs: list[Figures]
    samples: int
    seed: int | None  # None if the inputs were given.
    warnings: list[str]

    @property
    def ok(self) -> bool:
        return all(output.ok for output in self.outputs)

    @property
    def worst_sample(self) -> str | None:
        worst = max(self.outputs, key=lambda output: output.severity, default=None)
        return worst.worst_sample if worst else None

    def to_json(self) -> dict[str, Any]:
        return {
            "ok": self.ok,
            "samples": self.samples,
            "seed": self.seed,
            "worst_sample": self.worst_sample,
            "outputs": [output.to_json() for output in self.outputs],
            "warnings": self.warnings,
        }


def diff(
    reference: PathLike | onnx.ModelProto,
    candidate: PathLike | Model,
    *,
    inputs: Sources | None = None,
    seed: int = 0,
    rtol: float | None = None,
    atol: float | None = None,
    progress: Progress | None = None,
) -> Result:
    """Runs both on `inputs`, which are in ONNX's terms, or else on one seeded sample."""
    for name, value in (("seed", seed), ("rtol", rtol), ("atol", atol)):
        if value is not None and not 0 <= value < math.inf:
            raise UsageError(f"{name} must be a finite number, 0 or more, not {value}")
    source, folder = _load_reference(reference)
    model = as_model(candidate)
    model.require_valid()
    edge = Edge(source.graph, model.graph)
    runner = OnnxRunner(source, folder, [link.name for link in edge.outputs])
    expected = edge.expected(runner.tensors_read)
    samples = (
        _seeded(expected, edge, runner, seed) if inputs is None else read_samples(expected, inputs)
    )
    policies = {}
    for link in edge.outputs:
        step = _dequantised_step(source.graph, folder, link.name)
        policy = default_policy(link, model.graph, runner.nodes, step)
        policies[link.name] = replace(policy, rtol=rtol, atol=atol)
    outputs = compare(runner, TosaRunner(model, edge), samples, expected, policies, progress)
    warnings = edge.warnings + [
        f"output '{output.name}' holds no finite value, so its match says little"
        for output in outputs
        if output.ok and output.elements and not output.finite
    ]
    return Result(outputs, len(samples), seed if inputs is None else None, warnings)


def compare(
    reference: Runner,
    candidate: Runner,
    samples: Samples,
    expected: Sequence[Expected],
    policies: Mapping[str, Policy],
    progress: Progress | None = None,
) -> list[Figures]:
    """The figures of each tensor that has a policy. Nothing of a sample is kept."""
    fixed = {port.name: port.fixed for port in expected if port.fixed is not None}
    figures = [Figures(name) for name in policies]
    for done, sample in enumerate(samples, 1):
        wanted, got = (side.run(sample.arrays | fixed) for side in (reference, candidate))
        for output in figures:
            output.add(sample.name, wanted[output.name], got[output.name], policies[output.name])
        if progress:
            progress(done, len(samples))
    return figures


def _load_reference(reference: PathLike | onnx.ModelProto) -> tuple[onnx.ModelProto, Path | None]:
    if isinstance(reference, onnx.ModelProto):
        return reference, None
    if isinstance(reference, Model) or is_tosa_file(reference):
        raise UsageError("the reference is a TOSA file; give the ONNX model first, then the file")
    return load_onnx(reference), Path(reference).absolute().parent


def _seeded(expected: Sequence[Expected], edge: Edge, runner: OnnxRunner, seed: int) -> Samples:
    shared = {link.name for link in edge.inputs}
    for port in expected:
        if port.fixed is None and port.name not in shared:
            raise UsageError(
                f"the TOSA file has no {port} and does not say what it was fixed to; "
                "give it, and the other inputs, with --inputs"
            )
    limits = {link.name: link.real_range for link in edge.inputs if link.real_range}
    sample = Sample(f"seed {seed}", seeded_inputs(expected, runner, seed, limits))
    return Samples(sample.name, frozenset(sample.arrays), 1, lambda: iter([sample]))


def _dequantised_step(graph: onnx.GraphProto, folder: Path | None, name: str) -> float | None:
    """The scale of the DequantizeLinear that gives this tensor, if it is a constant."""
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
