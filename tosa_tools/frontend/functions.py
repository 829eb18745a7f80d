"""Finds the body of an operator that a model, or ONNX itself, defines as a function."""

from collections.abc import Mapping, Sequence

import onnx
from onnx import AttributeProto, FunctionProto, NodeProto, helper

from tosa_tools.frontend.protos import domain_of, find_schema, subgraphs
from tosa_tools.frontend.tensors import Tensor


def type_proto(x: Tensor | None) -> onnx.TypeProto:
    if x is None:
        return onnx.TypeProto()
    return helper.make_tensor_type_proto(helper.np_dtype_to_tensor_dtype(x.dtype), x.shape)


def is_standard_function(node: NodeProto, opset: int) -> bool:
    schema = find_schema(domain_of(node.domain), node.op_type, opset)
    return schema is not None and (
        schema.has_function or schema.has_context_dependent_function  # type: ignore[attr-defined]
    )


def standard_function(
    node: NodeProto, opset: int, inputs: Sequence[Tensor | None]
) -> FunctionProto:
    """Return ONNX's own function definition of a node for which `is_standard_function` is true."""
    schema = find_schema(domain_of(node.domain), node.op_type, opset)
    assert schema is not None
    function = FunctionProto()
    if versions := schema.context_dependent_function_opset_versions:  # type: ignore[attr-defined]
        body = schema.get_context_dependent_function_with_opset_version(  # type: ignore[attr-defined]
            _nearest(versions, opset),
            node.SerializeToString(),
            [type_proto(x).SerializeToString() for x in inputs],
        )
    else:
        version = _nearest(schema.function_opset_versions, opset)  # type: ignore[attr-defined]
        body = schema.get_function_with_opset_version(version)  # type: ignore[attr-defined]
    function.ParseFromString(body)
    defaults = (about.default_value for about in schema.attributes.values())
    function.attribute_proto.extend(default for default in defaults if default.name)
    return function


def _nearest(versions: Sequence[int], opset: int) -> int:
    """Return the newest version that is not above `opset`, or else the oldest."""
    return max((version for version in versions if version <= opset), default=min(versions))


def bound_body(function: FunctionProto, call: NodeProto) -> list[NodeProto]:
    """Return the function's nodes, with attribute references replaced by the call's values.

    Inputs that the call omits become empty names.
    """
    values = {item.name: item for item in (*function.attribute_proto, *call.attribute)}
    body = FunctionProto(node=function.node).node
    absent = set(function.input) - {
        formal for formal, actual in zip(function.input, call.input, strict=False) if actual
    }
    for node in body:
        _bind(node, values, absent)
    return list(body)


def _bind(node: NodeProto, values: Mapping[str, AttributeProto], absent: set[str]) -> None:
    node.input[:] = ["" if name in absent else name for name in node.input]
    for graph in subgraphs(node):
        for inner in graph.node:
            _bind(inner, values, absent)
    for index, attribute in reversed(list(enumerate(node.attribute))):
        if attribute.ref_attr_name in values:
            name = attribute.name
            attribute.CopyFrom(values[attribute.ref_attr_name])
            attribute.name = name
        elif attribute.ref_attr_name:
            del node.attribute[index]
