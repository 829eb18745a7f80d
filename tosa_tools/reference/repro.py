"""Extracts one layer of an ONNX model as a reproducer, with the data on which it diverges."""

import os
import tempfile
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

import onnx
from onnx import helper, numpy_helper

from tosa_tools.data.archive import write_npz
from tosa_tools.data.folders import files_of
from tosa_tools.frontend.reading.loading import read_tensor
from tosa_tools.reference.layers import Group, TracedNode
from tosa_tools.reference.onnx_graphs import subgraphs, walk
from tosa_tools.reference.tracing import OnnxTracer
from tosa_tools.spec.types import Array
from tosa_tools.support.errors import UsageError, wrong_option
from tosa_tools.support.files import replacing
from tosa_tools.support.messages import Message, Option
from tosa_tools.support.overwriting import check_destination, refuse_overwriting

MODEL, INPUTS, EXPECTED = FILES = ("model.onnx", "inputs.npz", "expected.npz")


def check_folder(folder: Path, sources: Iterable[object], force: bool) -> None:
    if os.path.exists(folder) and not os.path.isdir(folder):
        raise wrong_option("save_repro", f"it needs a folder, but {folder} is a file")
    read = list(files_of(sources))
    for name in FILES:
        refuse_overwriting(folder / name, *read)
        check_destination(folder / name, Path(name).suffix, force)
        # Arrays of these names are ours only beside our model.
        if not force and os.path.isfile(folder / name) and not os.path.isfile(folder / MODEL):
            reason = f"cannot write {folder / name}: it is data, which would be lost; "
            raise UsageError(Message(reason, "give another folder, or add ", Option("force", True)))


def write_repro(
    folder: Path, reference: OnnxTracer, group: Group, inputs: Mapping[str, Array]
) -> list[Path]:
    steps = reference.trace(inputs, ()).steps
    kept = _with_scales(group, steps)
    made = {name for step in kept for name in step.writes}
    needed = {str(name): None for step in kept for name in step.reads if name not in made}
    tensors = reference.trace(inputs, {*needed, group.tensor}).tensors
    if not kept or not {*needed, group.tensor} <= tensors.keys():
        raise wrong_option("save_repro", f"{group.lead} has no inputs that can be saved as tensors")
    varying = {name for step in steps if not step.is_constant for name in step.writes}
    given = {name: tensors[name] for name in needed if name in varying}
    weights = {name: tensors[name] for name in needed if name not in varying}
    expected = {group.tensor: tensors[group.tensor]}
    model = _model(reference, kept, given, weights, expected)
    _write(folder, model, given, expected)
    return [folder / name for name in FILES]


def _with_scales(group: Group, steps: Sequence[TracedNode]) -> list[TracedNode]:
    """Return the group's nodes and the DequantizeLinear nodes that feed them.

    Without those, the reproducer would convert as a float model.
    """
    read = {name for step in group.steps for name in step.reads}
    made = {name for step in group.steps for name in step.writes}
    scaling = [
        step
        for step in steps
        if step.origin.op_type == "DequantizeLinear" and (read - made).intersection(step.writes)
    ]
    return [step for step in (*scaling, *group.steps) if step.node is not None]


def _model(
    reference: OnnxTracer,
    steps: Sequence[TracedNode],
    given: Mapping[str, Array],
    weights: Mapping[str, Array],
    expected: Mapping[str, Array],
) -> onnx.ModelProto:
    source, nodes = reference.model, [step.node for step in steps if step.node is not None]
    initializers = [numpy_helper.from_array(array, name) for name, array in weights.items()]
    graph = helper.make_graph(nodes, "repro", _declared(given), _declared(expected), initializers)
    called = {(node.domain, node.op_type) for node in walk(nodes)}
    is_calling = any((f.domain, f.name) in called for f in source.functions)
    model = helper.make_model(
        graph,
        opset_imports=source.opset_import,
        functions=source.functions if is_calling else [],
        ir_version=max(source.ir_version, 4),  # Before 4, weights had to be inputs too.
        producer_name="tosa-diff",
    )
    for node in walk([*model.graph.node, *(n for f in model.functions for n in f.node)]):
        inner = [tensor for body in subgraphs(node) for tensor in body.initializer]
        for tensor in (*inner, *(a.t for a in node.attribute if a.HasField("t"))):
            if tensor.external_data:
                array = read_tensor(tensor, reference.folder)
                tensor.CopyFrom(numpy_helper.from_array(array, tensor.name))
    return model


def _declared(arrays: Mapping[str, Array]) -> list[onnx.ValueInfoProto]:
    return [
        helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(x.dtype), x.shape)
        for name, x in arrays.items()
    ]


def _write(
    folder: Path, model: onnx.ModelProto, given: Mapping[str, Array], expected: Mapping[str, Array]
) -> None:
    """Write all three files to a temporary folder first, and only then replace any older ones."""
    try:
        folder.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(prefix=".", dir=folder) as staging:
            with replacing(Path(staging, MODEL)) as file:
                file.write(model.SerializeToString())
            write_npz(Path(staging, INPUTS), given)
            write_npz(Path(staging, EXPECTED), expected)
            for name in FILES:
                os.replace(Path(staging, name), folder / name)
    except OSError as error:
        raise UsageError(f"cannot write to {folder}: {error.strerror}") from None
