"""Makes the sample models.

Their weights are seeded noise, so they show typical graph structures but detect nothing.

Usage: python samples/make_samples.py [FOLDER]
"""

import sys
from pathlib import Path

import numpy as np
import onnx
from onnx import numpy_helper, parser

HEADER = '<ir_version: 8, opset_import: ["" : 17], producer_name: "onnx-tosa-tools samples">'

# Takes one second of audio, as 10 cepstral coefficients per frame, and scores 12 words.
KEYWORD_SPOTTER = """
keyword_spotter (float[1, 1, 49, 10] features) => (float[1, 12] scores)
<int64[8] pads = {0, 0, 1, 1, 0, 0, 1, 1}, int64[3] steps = {25, 1, 40}, int64[2] flat = {1, 32}>
{
    [pad] padded = Pad <mode = "reflect"> (features, pads)
    [conv] filtered = Conv <kernel_shape = [3, 3]> (padded, conv_weights, conv_bias)
    [relu] active = Relu (filtered)
    [pool] pooled = MaxPool <kernel_shape = [2, 2], strides = [2, 2], ceil_mode = 1> (active)
    [time_first] frames = Transpose <perm = [2, 0, 1, 3]> (pooled)
    [to_sequence] sequence = Reshape (frames, steps)
    [lstm] every_h, last_h = LSTM <hidden_size = 32> (sequence, lstm_w, lstm_r, lstm_b)
    [flatten] summary = Reshape (last_h, flat)
    [classifier] logits = Gemm <transB = 1> (summary, classifier_weights, classifier_bias)
    [sigmoid] scores = Sigmoid (logits)
}
"""

# Takes one frame per call. The caller feeds h_next and c_next back as h and c.
STREAMING_LSTM = """
streaming_lstm (float[1, 1, 16] frame, float[1, 1, 24] h, float[1, 1, 24] c)
    => (float[1, 1] score, float[1, 1, 24] h_next, float[1, 1, 24] c_next)
<int64[2] flat = {1, 24}>
{
    [lstm] y, h_next, c_next = LSTM <hidden_size = 24> (frame, lstm_w, lstm_r, lstm_b, "", h, c)
    [flatten] hidden = Reshape (y, flat)
    [head] logit = Gemm <transB = 1> (hidden, head_weights, head_bias)
    [sigmoid] score = Sigmoid (logit)
}
"""

# A 3x3 morphological dilation with a replicated border.
DILATION_U8 = """
dilation_u8 (uint8[1, 1, 48, 64] image) => (uint8[1, 1, 48, 64] dilated)
<int64[8] pads = {0, 0, 1, 1, 0, 0, 1, 1}>
{
    [border] bordered = Pad <mode = "edge"> (image, pads)
    [dilate] dilated = MaxPool <kernel_shape = [3, 3]> (bordered)
}
"""


def lstm_weights(features: int, hidden: int) -> dict[str, tuple[int, ...]]:
    gates = 4 * hidden
    return {"lstm_w": (1, gates, features), "lstm_r": (1, gates, hidden), "lstm_b": (1, 2 * gates)}


def build(text: str, **shapes: tuple[int, ...]) -> onnx.ModelProto:
    model = parser.parse_model(HEADER + text)
    random = np.random.RandomState(0)  # Unlike Generator's, its stream is the same in every numpy.
    for name, shape in shapes.items():
        weights = random.uniform(-0.3, 0.3, shape).astype(np.float32)
        model.graph.initializer.append(numpy_helper.from_array(weights, name))
    onnx.checker.check_model(model, full_check=True)
    return model


def models() -> list[onnx.ModelProto]:
    return [
        build(
            KEYWORD_SPOTTER,
            conv_weights=(8, 1, 3, 3),
            conv_bias=(8,),
            **lstm_weights(40, 32),
            classifier_weights=(12, 32),
            classifier_bias=(12,),
        ),
        build(STREAMING_LSTM, **lstm_weights(16, 24), head_weights=(1, 24), head_bias=(1,)),
        build(DILATION_U8),
    ]


if __name__ == "__main__":
    folder = Path(sys.argv[1]) if sys.argv[1:] else Path(__file__).parent
    for model in models():
        onnx.save(model, folder / f"{model.graph.name}.onnx")
