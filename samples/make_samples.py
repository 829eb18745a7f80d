"""Makes the sample models.

The vibration classifier and the spot finder have filters that were designed, and work on the data
of make_data.py. The other weights are seeded noise, which shows a structure but detects nothing.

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

# Takes 256 readings of an accelerometer, and says at which of four speeds a motor turns.
VIBRATION = """
vibration (float[1, 3, 256] window) => (float[1, 4] speed)
{
    [tones] filtered = Conv (window, tones)
    [rectify] rectified = Relu (filtered)
    [smooth] smoothed = Conv (rectified, smoothing)
    [pool] peaks = MaxPool <kernel_shape = [8], strides = [8]> (smoothed)
    [mean] levels = GlobalAveragePool (peaks)
    [flatten] flat = Flatten (levels)
    [classifier] logits = Gemm <transB = 1> (flat, classifier)
    [softmax] speed = Softmax (logits)
}
"""
PERIODS = 12, 9, 7, 5.5  # Of the four speeds, in readings.

# Finds up to five red spots in a picture of values from 0 to 1. A box is left, top, right, bottom.
SPOT_FINDER = """
spot_finder (float[1, 3, 48, 64] image) => (float[found, 4] boxes)
<int64[3] cells = {1, 4, 48}, int64[3] parts = {2, 1, 1}, int64[1] most = {5}, int64 last = {2},
 float[1] overlap = {0.1}, float[1] threshold = {0.5}, int64[2] rows = {48, 4}>
{
    [red] redness = Conv <strides = [2, 2]> (image, red, red_bias)
    [relu] spots = Relu (redness)
    [head] maps = Conv <strides = [4, 4], pads = [2, 2, 2, 2]> (spots, head, head_bias)
    [flatten] flat = Reshape (maps, cells)
    [split] offsets, sizes, logits = Split <axis = 1> (flat, parts)
    [centre] centres = Add (offsets, anchors)
    [radius] radii = Exp (sizes)
    [low] lows = Sub (centres, radii)
    [high] highs = Add (centres, radii)
    [join] corners = Concat <axis = 1> (lows, highs)
    [transpose] candidates = Transpose <perm = [0, 2, 1]> (corners)
    [score] scores = Sigmoid (logits)
    [nms] selected = NonMaxSuppression (candidates, scores, most, overlap, threshold)
    [index] indices = Gather <axis = 1> (selected, last)
    [table] table = Reshape (candidates, rows)
    [pick] boxes = Gather (table, indices)
}
"""


def vibration_weights() -> dict[str, np.ndarray]:
    """Eight phases of each tone, a moving average over them, and the sum for each tone."""
    phases = np.arange(17)[:, None] / np.repeat(PERIODS, 8) + np.arange(32) / 8
    tones, same_tone = np.cos(2 * np.pi * phases).T * np.hanning(19)[1:-1], np.eye(4).repeat(8, 1)
    return {
        "tones": np.stack([tones / 12] * 3, 1),
        "smoothing": same_tone.repeat(8, 0)[:, :, None] * np.hanning(11)[1:-1] / 40,
        "classifier": (same_tone - 1 / 4) * 15,
    }


def spot_finder_weights() -> dict[str, np.ndarray]:
    """The head measures the moments of the red within 8 pixels of each anchor."""
    y, x = np.mgrid[-7:8:2, -7:8:2]
    head = [x / 15, y / 15, np.full(x.shape, 1 / 30), np.exp(-(x**2 + y**2) / 50)]
    return {
        "red": np.multiply.outer([[1.0, -0.5, -0.5]], np.ones((2, 2))) / 2.4,
        "red_bias": np.array([-0.3]),
        "head": np.array(head)[:, None],
        "head_bias": np.array([0, 0, 1, -5]),
        "anchors": np.mgrid[4:48:8, 4:64:8][::-1].reshape(1, 2, 48),
    }


def lstm_weights(features: int, hidden: int) -> dict[str, tuple[int, ...]]:
    gates = 4 * hidden
    return {"lstm_w": (1, gates, features), "lstm_r": (1, gates, hidden), "lstm_b": (1, 2 * gates)}


def build(text: str, **constants: np.ndarray | tuple[int, ...]) -> onnx.ModelProto:
    """A constant that is given by its shape is seeded."""
    model = parser.parse_model(HEADER + text)
    random = np.random.RandomState(0)  # Unlike Generator's, its stream is the same in every numpy.
    for name, given in constants.items():
        # Rounding hides the last bits of a cosine, which differ between machines.
        weights = random.uniform(-0.3, 0.3, given) if isinstance(given, tuple) else given.round(5)
        model.graph.initializer.append(numpy_helper.from_array(np.float32(weights + 0), name))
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
        build(VIBRATION, **vibration_weights()),
        build(SPOT_FINDER, **spot_finder_weights()),
    ]


if __name__ == "__main__":
    folder = Path(sys.argv[1]) if sys.argv[1:] else Path(__file__).parent
    for model in models():
        onnx.save(model, folder / f"{model.graph.name}.onnx")
