"""Small ONNX models, written in ONNX's text syntax."""

from pathlib import Path

import numpy as np
from onnx import numpy_helper, parser

SAMPLES = Path(__file__).parents[2] / "samples"


def parse(text, opset=19, ir_version=9, **weights):
    header = f'<ir_version: {ir_version}, opset_import: ["" : {opset}, "local" : 1]>'
    model = parser.parse_model(header + text)
    model.graph.initializer.extend(
        numpy_helper.from_array(np.asarray(value), name) for name, value in weights.items()
    )
    return model
