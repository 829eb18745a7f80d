"""Edits the reference as the conversion did: inner tensors as inputs, and windows on caches."""

import numpy as np
import onnx
from onnx import helper, numpy_helper

from tosa_tools.frontend.protos import renamed_result
from tosa_tools.ir.graph import Graph


def as_converted(source: onnx.ModelProto, graph: Graph) -> onnx.ModelProto:
    """Return the ONNX model that the TOSA file stands for. It is a copy only if it differs."""
    if (record := graph.record) is None:
        return source
    inner = {name for node in source.graph.node for name in node.output}
    codes = {helper.tensor_dtype_to_np_dtype(c).name: c for c in helper.get_all_tensor_dtypes()}
    starts = {name: port for name, port in record.inputs.items() if name in inner}
    windows = {name: window for name, window in record.windows.items() if name in inner}
    if not starts and not windows:
        return source
    edited = onnx.ModelProto()
    edited.CopyFrom(source)
    for name, port in starts.items():
        renamed_result(edited.graph, name)
        code = codes.get(port.onnx_dtype, onnx.TensorProto.UNDEFINED)
        edited.graph.input.append(helper.make_tensor_value_info(name, code, None))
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
