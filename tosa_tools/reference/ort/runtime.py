"""Calls onnxruntime for the reference: on whole models, and on single nodes."""

import ctypes
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from hashlib import sha256
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import onnxruntime
from onnx import helper, numpy_helper
from onnxruntime.capi import onnxruntime_pybind11_state as native

from tosa_tools.spec.types import Array, is_float
from tosa_tools.support.errors import NoReferenceError

_OLDEST_OPSET, _IR_VERSION, _FATAL_ONLY = 7, 10, 4
_PACKED_TYPES = ("float4_e2m1fn", "int2", "int4", "uint2", "uint4")
# onnxruntime's exception classes share no base but Exception.
_FAILURES: tuple[type[Exception], ...] = (
    *(c for c in vars(native).values() if isinstance(c, type) and issubclass(c, Exception)),
    *(RuntimeError, ValueError),
)


class OrtError(NoReferenceError):
    """Signals that onnxruntime failed to load or run a model."""


@contextmanager
def _ort_errors() -> Iterator[None]:
    try:
        yield
    except _FAILURES as error:
        # Drop onnxruntime's prefix, and the C++ source line and signature.
        reason = re.sub(r"^\[ONNXRuntimeError\] : \d+ : \w+ : ", "", " ".join(str(error).split()))
        reason = re.sub(r"/\S+\.(cc|h):\d+ .*?\)( const)?( \[with .*?\])? ", "", reason)
        raise OrtError(reason) from None


class Session:
    def __init__(self, model: onnx.ModelProto, folder: Path | None = None) -> None:
        options = onnxruntime.SessionOptions()
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
        options.log_severity_level = _FATAL_ONLY
        options.intra_op_num_threads = 1  # Sum in the same order on every machine.
        options.enable_cpu_mem_arena = False  # Many sessions may be alive at once.
        if folder:
            key = "session.model_external_initializers_file_folder_path"
            options.add_session_config_entry(key, str(folder))
        with _ort_errors():
            self._session = onnxruntime.InferenceSession(
                model.SerializeToString(), options, ["CPUExecutionProvider"], enable_fallback=False
            )
        types = [end.type for end in (*self._session.get_inputs(), *self._session.get_outputs())]
        self._has_narrow_floats = any("bfloat" in name or "float8" in name for name in types)

    def run(self, feeds: Mapping[str, Any]) -> list[Any]:
        with _ort_errors():
            if not self._has_narrow_floats:
                return list(self._session.run(None, dict(feeds)))
            held = {name: np.array(array, order="C") for name, array in feeds.items()}
            values = {name: _to_native(array) for name, array in held.items()}
            return [_from_native(x) for x in self._session.run_with_ort_values(None, values)]


def _to_native(array: Array) -> Any:
    """Wrap an array as an OrtValue. onnxruntime takes bfloat16 and fp8 only as raw bits."""
    if not is_float(array.dtype):
        return onnxruntime.OrtValue.ortvalue_from_numpy(array)
    return onnxruntime.OrtValue.ortvalue_from_numpy_with_onnx_type(
        array.view(f"u{array.itemsize}"), helper.np_dtype_to_tensor_dtype(array.dtype)
    )


def _from_native(value: Any) -> Array:
    data = ctypes.string_at(value.data_ptr(), value.tensor_size_in_bytes())
    dtype = helper.tensor_dtype_to_np_dtype(value.element_type())
    return np.frombuffer(data, dtype).reshape(value.shape())


@dataclass(frozen=True)
class NodeCall:
    """Holds one operator and the values that it is applied to. An omitted input is None."""

    op_type: str
    opset: int
    inputs: Sequence[Any]
    attributes: Mapping[str, onnx.AttributeProto]
    outputs: Sequence[bool] = (True,)  # Which of them are wanted.
    domain: str = ""

    def get(self, name: str, default: Any = None) -> Any:
        return attribute_value(self.attributes[name]) if name in self.attributes else default

    def input(self, index: int) -> Any:
        return self.inputs[index] if index < len(self.inputs) else None

    def with_attributes(self, **values: Any) -> "NodeCall":
        """Return a copy with these attributes set. None, or an empty list, removes an attribute."""
        kept = {name: a for name, a in self.attributes.items() if name not in values}
        new = {k: helper.make_attribute(k, v) for k, v in values.items() if v not in (None, [])}
        return replace(self, attributes=kept | new)

    @property
    def schema(self) -> onnx.defs.OpSchema | None:
        try:
            return onnx.defs.get_schema(self.op_type, self.opset, self.domain)
        except onnx.defs.SchemaError:
            return None


def attribute_value(attribute: onnx.AttributeProto) -> Any:
    if attribute.type == onnx.AttributeProto.STRING:
        return attribute.s.decode(errors="replace")
    if attribute.type == onnx.AttributeProto.STRINGS:
        return [text.decode(errors="replace") for text in attribute.strings]
    return helper.get_attribute_value(attribute)


class Kernels:
    """Runs each call as a one-node model. Calls with equal attributes and types share a session."""

    def __init__(self) -> None:
        self._sessions: dict[tuple[object, ...], Session] = {}

    def run(self, call: NodeCall) -> list[Any]:
        feeds = {f"input{i}": value for i, value in enumerate(call.inputs) if value is not None}
        packed = [
            numpy_helper.from_array(feeds.pop(name), name)
            for name in list(feeds)
            if _is_packed(feeds[name])
        ]
        key = (
            *(sha256(tensor.SerializeToString()).digest() for tensor in packed),
            *(call.domain, call.op_type, call.opset, *call.outputs),
            *(attribute.SerializeToString() for attribute in call.attributes.values()),
            *((name, *_type_of(value)) for name, value in feeds.items()),
        )
        if key not in self._sessions:
            self._sessions[key] = Session(_model_of(call, feeds, packed))
        results = iter(self._sessions[key].run(feeds))
        return [next(results) if wanted else None for wanted in call.outputs]


def _is_packed(value: Any) -> bool:
    """Return whether a value has less than a byte for each element. Those cannot be fed."""
    return isinstance(value, np.ndarray) and value.dtype.name in _PACKED_TYPES


def _model_of(
    call: NodeCall, feeds: Mapping[str, Any], constants: Sequence[onnx.TensorProto]
) -> onnx.ModelProto:
    inputs = ["" if value is None else f"input{i}" for i, value in enumerate(call.inputs)]
    outputs = [f"output{i}" if wanted else "" for i, wanted in enumerate(call.outputs)]
    node = helper.make_node(call.op_type, inputs, outputs, domain=call.domain)
    node.attribute.extend(call.attributes.values())
    declared = [_declare(name, *_type_of(x)) for name, x in feeds.items()]
    results = [onnx.ValueInfoProto(name=name) for name in outputs if name]
    opset, schema = call.opset, call.schema
    if schema and not call.domain and _OLDEST_OPSET <= opset <= onnx.defs.onnx_opset_version():
        # Use the oldest opset with this version of the operator; the model's may be too new.
        opset = max(schema.since_version, _OLDEST_OPSET)
    return helper.make_model(
        helper.make_graph([node], "node", declared, results, constants),
        opset_imports=[helper.make_opsetid(call.domain, opset)],
        ir_version=_IR_VERSION,
    )


def _type_of(value: Any) -> tuple[bool, np.dtype[Any]]:
    if isinstance(value, list):
        return True, value[0].dtype if value else np.dtype(np.float32)
    return False, value.dtype


def _declare(name: str, is_sequence: bool, dtype: np.dtype[Any]) -> onnx.ValueInfoProto:
    make = helper.make_tensor_sequence_value_info if is_sequence else helper.make_tensor_value_info
    return make(name, helper.np_dtype_to_tensor_dtype(dtype), None)
