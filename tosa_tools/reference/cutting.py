"""Edits the reference as the conversion did: other inputs, and outputs of a fixed shape."""

import numpy as np
import onnx
from onnx import helper, numpy_helper

from tosa_tools.frontend.protos import renamed_result
from tosa_tools.ir.graph import Graph
from tosa_tools.ir.provenance import Padding
from tosa_tools.runtime.ports import Port, Signature

_OPSET = 13


def as_converted(source: onnx.ModelProto, graph: Graph) -> onnx.ModelProto:
    """Return the ONNX model that the TOSA file stands for. It is a copy only if it differs."""
    if (record := graph.record) is None:
        return source
    inner = {name for node in source.graph.node for name in node.output}
    codes = {helper.tensor_dtype_to_np_dtype(c).name: c for c in helper.get_all_tensor_dtypes()}
    starts = {name: port for name, port in record.inputs.items() if name in inner}
    windows = {name: window for name, window in record.windows.items() if name in inner}
    padded = {name: padding for name, padding in record.padded.items() if name in inner}
    if not (starts or windows or padded or any(map(_is_zip_map, source.graph.node))):
        return source
    edited = onnx.ModelProto()
    edited.CopyFrom(source)
    for name, encoding in starts.items():
        renamed_result(edited.graph, name)
        code = codes.get(encoding.onnx_dtype, onnx.TensorProto.UNDEFINED)
        edited.graph.input.append(helper.make_tensor_value_info(name, code, None))
    for node in filter(_is_zip_map, edited.graph.node):
        node.CopyFrom(helper.make_node("Identity", node.input, node.output, node.name))
        if not any(opset.domain in ("", "ai.onnx") for opset in edited.opset_import):
            edited.opset_import.append(helper.make_opsetid("", _OPSET))
    for port in Signature.of(graph).outputs:
        if (padding := padded.get(port.name)) and 0 <= padding.axis < len(port.shape):
            _pad(edited.graph, port, padding)
    for value in graph.main.outputs:
        if (window := windows.get(value.name)) and 0 <= window.axis < value.rank:
            recorded = record.outputs.get(value.name)
            perm = (recorded and recorded.perm) or tuple(range(value.rank))
            kept = window.start + np.arange(value.shape[perm.index(window.axis)])
            whole = renamed_result(edited.graph, value.name, for_readers=True)
            places = f"{whole}/kept"
            edited.graph.initializer.append(numpy_helper.from_array(kept, places))
            edited.graph.node.append(
                helper.make_node("Gather", [whole, places], [value.name], axis=window.axis)
            )
    return edited


def _is_zip_map(node: onnx.NodeProto) -> bool:
    return (node.domain, node.op_type) == ("ai.onnx.ml", "ZipMap")


def _pad(graph: onnx.GraphProto, port: Port, padding: Padding) -> None:
    whole, axis = renamed_result(graph, port.name, for_readers=True), padding.axis
    constants = {
        "zeros": np.zeros(port.real_shape, port.real_dtype),
        "kept": np.arange(port.real_shape[axis]),
        "axis": np.array([axis]),
    }
    graph.initializer.extend(
        numpy_helper.from_array(x, f"{whole}/{k}") for k, x in constants.items()
    )
    nodes = [
        helper.make_node("Concat", [whole, f"{whole}/zeros"], [f"{whole}/longer"], axis=axis),
        helper.make_node("Gather", [f"{whole}/longer", f"{whole}/kept"], [port.name], axis=axis),
        helper.make_node("Shape", [whole], [f"{whole}/shape"]),
        helper.make_node("Gather", [f"{whole}/shape", f"{whole}/axis"], [f"{whole}/count"]),
        helper.make_node("Cast", [f"{whole}/count"], [padding.count], to=onnx.TensorProto.INT32),
    ]
    graph.node.extend(nodes)
