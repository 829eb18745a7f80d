"""Implements `run`, for one sample or for a series."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from tosa_tools.api.executors import executor_factory, is_firmware, load_firmware
from tosa_tools.api.model import Model, as_model
from tosa_tools.data.reader import Sources, read_samples
from tosa_tools.data.samples import Progress, Samples
from tosa_tools.ir.graph import Graph
from tosa_tools.options import RunOptions
from tosa_tools.runtime.clipping import Clipping
from tosa_tools.runtime.executors import Executor
from tosa_tools.runtime.ports import Signature
from tosa_tools.runtime.stored import expected_inputs, with_signedness
from tosa_tools.spec.types import Array
from tosa_tools.support.declaring import with_keywords_of
from tosa_tools.support.errors import UsageError, wrong_option
from tosa_tools.support.files import PathLike, remembering_pipes
from tosa_tools.support.messages import Message, Option


@with_keywords_of(RunOptions)
@remembering_pipes()
def run(
    model: Model | PathLike, inputs: Mapping[str, ArrayLike], **keywords: Any
) -> dict[str, Array]:
    """Run a model, or a TFLite file from Vela, and return its outputs by name.

    A Model keeps its variables between calls.
    """
    options = RunOptions(**keywords)
    run_once: Callable[[Mapping[str, ArrayLike]], dict[str, Array]]
    if isinstance(model, Model) and options.executor == "builtin":
        model.require_valid()
        graph, run_once = model.graph, lambda arrays: model.run(arrays, **options.limits)
    else:
        graph, executor = prepared(model, options)
        run_once = executor.run
    if not options.real:
        return with_signedness(graph, run_once(inputs)) if is_firmware(model) else run_once(inputs)
    signature = _real_signature(graph)
    samples = read_samples(signature.expected, inputs, recorded=signature.record.preprocessing)
    for warning in samples.warnings:  # One run has no result to carry a warning.
        raise wrong_option("inputs", warning.removeprefix("skipped "))
    if len(samples) > 1:
        raise wrong_option("inputs", f"one run takes one sample, not {len(samples)}")
    stored = signature.encode(next(iter(samples)).arrays)
    return _real(signature, run_once(stored))


@dataclass(frozen=True)
class RunResults:
    outputs: dict[str, Array]  # Those of several samples are stacked along a new first axis.
    samples: Samples
    device: str | None


def prepared(model: Model | PathLike, options: RunOptions) -> tuple[Graph, Executor]:
    """Return the graph that has a model's inputs and outputs, and what runs the model."""
    make_executor = executor_factory(options)
    if is_firmware(model):
        return load_firmware(model, options)
    (loaded := as_model(model)).require_valid()
    return loaded.graph, make_executor(loaded.graph)


def run_series(
    graph: Graph, executor: Executor, inputs: Sources, options: RunOptions, progress: Progress
) -> RunResults:
    """Run each sample from fresh variables. Stored outputs are unsigned where ONNX's are."""
    results: list[dict[str, Array]] = []
    signature = _real_signature(graph) if options.real else Signature.of(graph)
    clipping, recorded = Clipping([signature]), signature.record.preprocessing
    try:
        if options.real:
            samples = read_samples(signature.expected, inputs, recorded=recorded)
        else:
            samples = read_samples(expected_inputs(graph), inputs)
        executor.progress = lambda n, parts: progress(
            len(results) * parts + n, len(samples) * parts
        )
        for sample in samples:
            executor.reset()
            if options.real:
                clipping.add(sample.arrays)
                results.append(_real(signature, executor.run(signature.encode(sample.arrays))))
            else:
                results.append(with_signedness(graph, executor.run(sample.arrays)))
            progress(len(results), len(samples))
    except UsageError as error:
        is_encoded = any(port.params or port.encoding.perm for port in signature.inputs)
        if options.real or not (inputs and is_encoded):
            raise
        hint = "\nThe file takes stored values. For real ones in ONNX's layout, add "
        raise UsageError(Message(error.headline, hint, Option("real", True), ".")) from None
    outputs = results[0]
    if samples.is_series:
        outputs = {name: np.stack([result[name] for result in results]) for name in outputs}
    warnings = (*samples.warnings, *clipping.warnings(len(samples)))
    return RunResults(outputs, replace(samples, warnings=warnings), executor.device)


def _real_signature(graph: Graph) -> Signature:
    if graph.record is None:
        reason = "the file has no conversion record, so its scales and layout are unknown"
        raise wrong_option("real", reason)
    return Signature.of(graph)


def _real(signature: Signature, stored: Mapping[str, Array]) -> dict[str, Array]:
    real = signature.decode(stored)
    return {x.name: real[x.name].astype(x.real_dtype, order="C") for x in signature.outputs}
