"""ONNX's own operator tests: the files that onnx ships, or else what its generators make."""

import warnings
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import onnx
from onnx import numpy_helper

SHIPPED = Path(onnx.__file__).parent / "backend/test/data/node"
_IO_TYPES = {
    *("bool", "int8", "uint8", "int16", "uint16", "int32", "int64"),
    *("float16", "float32", "float64"),
}


@dataclass(frozen=True)
class Case:
    name: str
    model: onnx.ModelProto
    inputs: dict
    expected: dict


def cases():
    """Load the cases whose inputs and outputs are tensors of common types, with no output empty."""
    for name, model, *data_sets in _shipped() if SHIPPED.is_dir() else _generated():
        inputs, expected = (
            {about.name: _array(x) for about, x in zip(declared, arrays, strict=False)}
            for declared, arrays in zip(
                (model.graph.input, model.graph.output), data_sets, strict=True
            )
        )
        common = all(x.dtype.name in _IO_TYPES for x in (*inputs.values(), *expected.values()))
        if common and all(x.size for x in expected.values()):
            yield Case(name, model, inputs, expected)


def _array(x):
    return numpy_helper.to_array(x) if isinstance(x, onnx.TensorProto) else np.asarray(x)


def _has_only_tensors(model):
    return all(
        about.type.HasField("tensor_type") for about in (*model.graph.input, *model.graph.output)
    )


def _shipped():
    for folder in sorted(SHIPPED.iterdir()):
        if _has_only_tensors(model := onnx.load(folder / "model.onnx")):
            data = folder / "test_data_set_0"
            inputs, outputs = (
                [onnx.load_tensor(data / f"{role}_{index}.pb") for index in range(len(declared))]
                for role, declared in (("input", model.graph.input), ("output", model.graph.output))
            )
            yield folder.name, model, inputs, outputs


def _generated():
    from onnx.backend.test.case.node import collect_testcases

    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        found = collect_testcases()
    for case in found:
        if _has_only_tensors(case.model):
            yield case.name, case.model, *case.data_sets[0]
