"""Small models that reach control flow, functions, quantised operators and the other domains."""

import numpy as np
from onnx import helper

from tests.support.onnx_text import parse

TEXTS = [
    """m (float[2] x) => (y, rows) {
        y, rows = Loop (three, yes, x) <body = b (int64 i, bool c, float[2] p) => (bool d, q, r) {
            d = Identity (c)  q = Tanh (p)  r = Neg (p) }> }""",
    """m (float[2] x, bool c) => (y) {
        y = If (c) <then_branch = t () => (a) { a = local.f (x) },
                    else_branch = e () => (b) { b = Erf (x) }> }
        <domain: "local", opset_import: ["" : 21]> f (u) => (v) { v = Gelu (u) }""",
    """m (float[1, 1, 4, 4] x) => (y) {
        q = QuantizeLinear (x, step, point)  d = DequantizeLinear (q, step, point)
        w = DequantizeLinear (codes, step, point)  c = ConvTranspose <strides = [2, 2]> (d, w)
        r = QuantizeLinear (c, step, point)  y = DequantizeLinear (r, step, point) }""",
    """m (float[1, 1, 4, 4] x) => (y, i) {
        r = Resize <mode = "linear"> (x, "", scales)  n = LayerNormalization (r, gains)
        e = Einsum <equation = "abij,abkj->ik"> (n, n)  y, i = TopK <axis = 0> (e, two) }""",
    """m (float[1, 8, 1] x) => (y) { f = DFT <onesided = 1> (x)  y = CumSum (f, one) }""",
    """m (float[8] x, int64[1] start) => (y, h) {
        end = Add (start, two)  y = Slice (x, start, end)  h = OneHot (start, three, pair) }""",
    """m (float[4] x) => (y) {
        m = Greater (x, step)  n = NonZero (m)  i = Transpose (n)  g = GatherND (x, i)
        f = Exp (g)  y = ScatterND (x, i, f) }""",
    """m (float[1, 16] x) => (y) {
        y = com.microsoft.MatMulNBits <K = 16, N = 2, bits = 4, block_size = 16>
            (x, packed, pair) }""",
    """m (float[1, 2, 4] x) => (y) {
        y = com.microsoft.MultiHeadAttention <num_heads = 2, unidirectional = 1> (x, x, x) }""",
    """m (float[1, 2] x) => (l, y) {
        s = ai.onnx.ml.Scaler <offset = [1.0, 2.0], scale = [0.5, 0.25]> (x)
        l, y = ai.onnx.ml.LinearClassifier <coefficients = [1.0, 2.0, 3.0, 4.0],
            intercepts = [0.0, 1.0], classlabels_ints = [0, 1],
            post_transform = "SOFTMAX"> (s) }""",
]
CONSTANTS = {
    "one": np.int64(1),
    "two": np.array([2]),
    "three": np.int64(3),
    "yes": np.array(True),
    "step": np.float32(0.5),
    "point": np.int8(0),
    "codes": np.ones((1, 1, 2, 2), np.int8),
    "scales": np.float32([1, 1, 2, 2]),
    "gains": np.ones(8, np.float32),
    "pair": np.float32([0.5, 1]),
    "packed": np.ones((2, 1, 8), np.uint8),
}


def later_models():
    for text in TEXTS:
        model = parse(text, 21, 10, **{name: x for name, x in CONSTANTS.items() if name in text})
        domains = {node.domain for node in model.graph.node} - {"", "local"}
        model.opset_import.extend(helper.make_opsetid(domain, 1) for domain in sorted(domains))
        yield model
