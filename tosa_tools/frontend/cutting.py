"""Makes a model start at inner tensors, which become inputs."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from math import prod
from pathlib import Path

import onnx
from numpy.typing import ArrayLike
from onnx import helper

from tosa_tools.frontend import protos
from tosa_tools.frontend.importer import trial_types
from tosa_tools.frontend.node import LoweringOptions
from tosa_tools.frontend.pins import Pins, pin_inputs
from tosa_tools.support.errors import nearest_hint, wrong_option

_LARGEST_SHAPE_DATA = 64  # ONNX's shape inference reads no larger constant.


def start_at(
    model: onnx.ModelProto,
    folder: Path | None,
    names: Sequence[str],
    outputs: Sequence[str],
    given: tuple[Mapping[str, Sequence[int]], Mapping[str, int], Mapping[str, ArrayLike]],
    options: LoweringOptions,
) -> tuple[onnx.ModelProto, Pins]:
    """Return a copy of the model with `names` as further inputs, and the pins of those it needs.

    `given` holds the user's shapes, dimensions and constants. Without a shape of its own, a
    tensor gets the one that follows from the model's inputs, or else the one that ONNX infers.
    """
    shapes, dims, constants = given
    names = list(dict.fromkeys(names))
    inner = {name: None for node in model.graph.node for name in node.output if name}
    for name in names:
        if name not in inner:
            raise wrong_option(
                "from_tensors", f"no node computes '{name}'; {nearest_hint(name, inner)}"
            )
        if name in constants:
            raise wrong_option("constants", f"'{name}' is an inner tensor, and cannot be fixed")
    own_shapes = {name: shape for name, shape in shapes.items() if name not in names}
    own_dims = {name: size for name, size in dims.items() if name in _dim_names(model.graph.input)}
    pins = pin_inputs(model.graph, own_shapes, own_dims, constants)
    types = trial_types(model, folder, pins, names, options)
    if unknown := [name for name in names if name not in types]:
        types |= _inferred_types(model, unknown)
    cut = onnx.ModelProto()
    cut.CopyFrom(model)
    for name in names:
        if name in shapes:  # It may be meant for other sizes than the model's inputs give.
            types[name].tensor_type.ClearField("shape")
        protos.renamed_result(cut.graph, name)
        cut.graph.input.append(helper.make_value_info(name, types[name]))
    _, needed = protos.live_nodes(cut.graph.node, outputs)
    for name in names:
        if name not in needed:
            raise wrong_option("from_tensors", f"no output depends on '{name}'")
    pins = pin_inputs(cut.graph, shapes, dims, constants)
    return cut, replace(
        pins,
        inputs={name: x for name, x in pins.inputs.items() if name in needed},
        refused={name: x for name, x in pins.refused.items() if name in needed},
    )


def _dim_names(inputs: Collection[onnx.ValueInfoProto]) -> set[str]:
    return {dim.dim_param for about in inputs for dim in about.type.tensor_type.shape.dim}


def _inferred_types(model: onnx.ModelProto, names: Sequence[str]) -> dict[str, onnx.TypeProto]:
    """Return the types that the model declares or ONNX infers, without copying the weights."""
    graph = model.graph
    large = [each for each in graph.initializer if prod(each.dims) > _LARGEST_SHAPE_DATA]
    stand_ins = {x.name: helper.make_tensor_value_info(x.name, x.data_type, x.dims) for x in large}
    light = helper.make_graph(
        graph.node,
        "light",
        [*({about.name: about for about in graph.input} | stand_ins).values()],
        graph.output,
        [each for each in graph.initializer if each.name not in stand_ins],
        value_info=graph.value_info,
    )
    shell = helper.make_model(light, opset_imports=model.opset_import, functions=model.functions)
    try:
        light = onnx.shape_inference.infer_shapes(shell).graph
    except (onnx.shape_inference.InferenceError, onnx.checker.ValidationError):
        light = graph
    declared = {about.name: about.type for about in (*light.value_info, *light.output)}
    types = {}
    for name in names:
        types[name] = about = onnx.TypeProto()
        about.CopyFrom(declared.get(name, onnx.TypeProto()))
        if not about.tensor_type.elem_type:
            raise wrong_option(
                "from_tensors",
                f"the type of '{name}' is unknown; declare it in the model's value_info",
            )
        for dim in about.tensor_type.shape.dim:
            if dim.dim_param.startswith("unk__"):  # ONNX made this name up.
                dim.Clear()
    return types
