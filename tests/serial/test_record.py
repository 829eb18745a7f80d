import json
import math

import pytest

from tests.serial.tables import block, file_of, model_of, op, tensor
from tosa_tools.ir.provenance import CacheWindow, Encoding, Label, Origin, Record
from tosa_tools.ir.quant_params import QuantParams
from tosa_tools.ir.shuffle import Shuffle
from tosa_tools.serial.record import location_text
from tosa_tools.spec.types import DType


def located(text):
    matrices = [tensor(name, shape=(2, 3)) for name in "xy"]
    return model_of(file_of(block(op("ABS", "x", "y", text), tensors=matrices)))


def test_everything_survives_a_file():
    model = located("another tool's")
    operator = model.graph.main.operators[0]
    operator.origins = Origin('a/"b"\n\udc80', "Abs"), Origin("fused", "Relu")
    operator.inputs[0].labels = (Label("in", params=QuantParams(DType.FP32, 0.1, -3)),)
    operator.output.labels = (
        Label("a"),
        Label("b", Shuffle((2, 3), (1, 0)), QuantParams(DType.FP32, 1.0, 0, (0.5, 1.0, 2.0))),
    )
    model.graph.record = record = Record(
        "vulkan",
        {"x": Encoding("uint8", QuantParams(DType.FP32, 0.25, -128), (1, 0), (3, 200))},
        {"y": Encoding("float32")},
        {"sr": 16000, "mask": [[True]], "edge": [-math.inf, math.nan]},
        {"x": "y"},
        "int8",
        {"y": math.inf},
        preprocessing={"x": {"pixel_max": 255.0, "mean": [0.5, 0.25], "bgr": True}},
        agreement={"y": 0.75},
        windows={"y": CacheWindow(1, -2)},
    )
    again = model_of(model.to_bytes())
    loaded = again.graph.main.operators[0]
    assert repr(again.graph.record) == repr(record)
    assert (loaded.origins, loaded.location) == (operator.origins, "another tool's")
    assert loaded.inputs[0].labels == operator.inputs[0].labels
    assert loaded.output.labels == operator.output.labels
    assert again.inputs[0].to_json() == {
        "name": "x",
        "dtype": "FP32",
        "shape": [2, 3],
        "scale": 0.25,
        "zero_point": -128,
        "range": (3, 200),
    }
    assert (again.outputs[0].scale, again.outputs[0].zero_point) == (None, None)


def test_every_key_of_the_record_is_written():
    operator, record = located("t").graph.main.operators[0], Record(inputs={"x": Encoding("int8")})
    stored = json.loads(location_text(operator, [], record))["record"]
    assert stored.keys() == vars(record).keys()
    assert stored["inputs"]["x"].keys() == {
        "onnx_dtype",
        "scale",
        "zero_point",
        "perm",
        "range",
        "pixels",
    }


def test_unknown_keys_are_ignored():
    graph = located('{"tosa_tools":1,"node":"n","op_type":"T","x":0,"record":{"x":0}}').graph
    assert graph.main.operators[0].origin == Origin("n", "T") and graph.record == Record()


DAMAGED = [
    '"node":"n"',
    '"node":5,"op_type":"T"',
    '"labels":[[],[]]',
    '"labels":[[7]]',
    '"labels":[[{"tensor":"t","shape":[2,2],"perm":[1,0]}]]',
    '"labels":[[{"tensor":"t","shape":[2,3],"perm":[1,1]}]]',
    '"labels":[[{"tensor":"t","scale":[1,2]}]]',
    '"labels":[[{"tensor":"t","zero_point":99999999999999999999}]]',
    '"node":"n","op_type":"T","record":[]',
    '"record":{"inputs":{"x":{"onnx_dtype":"nonsense"}}}',
    '"record":{"inputs":{"x":{"onnx_dtype":"int8","perm":[0]}}}',
    '"record":{"constants":{"k":[[1],[1,2]]}}',
    '"record":{"constants":{"k":{}}}',
    '"record":{"inputs":{"x":{"onnx_dtype":"int64","range":[2,1]}}}',
    '"record":{"inputs":{"x":{"onnx_dtype":"int64","range":[0]}}}',
    '"record":{"inputs":{"x":{"onnx_dtype":"int8","scale":[1]}}}',
    '"record":{"windows":{"y":{"axis":0}}}',
    '"record":{"windows":{"y":{"axis":0,"start":99999999999999999999}}}',
    '"record":{"float16":1}',
    '"record":{"preprocessing":{"x":[]}}',
    '"record":{"agreement":{"y":"all"}}',
    '"record":{"snr_db":{"y":' + "9" * 400 + "}}",
    '"labels":' + "[" * 100_000,
]


@pytest.mark.parametrize(
    "text",
    ['loc("a.py":1:2)', '{"tosa_tools":2,"node":"n","op_type":"T"}']
    + [f'{{"tosa_tools":1,{body}}}' for body in DAMAGED],
    ids=lambda text: text[:70],
)
def test_text_that_is_foreign_later_or_damaged_stays_as_it_is(text):
    model = located(text)
    operator = model.graph.main.operators[0]
    assert (operator.location, operator.origin, operator.output.labels) == (text, None, ())
    assert model.graph.record is None and model.validate().ok
