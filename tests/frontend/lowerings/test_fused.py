import pytest

from tests.support.models import check, random, single

CONV = [(1, 2, 5, 5), (3, 2, 3, 3), (3,)]
SKIP = [(2, 3, 8), (2, 3, 8), (8,), (8,)]


@pytest.mark.parametrize(
    ("op_type", "shapes", "about"),
    [
        ("Gelu", [(3, 8)], {}),
        ("BiasGelu", [(3, 8), (8,)], {}),
        ("FastGelu", [(3, 8), (8,)], {}),
        ("QuickGelu", [(3, 8)], {}),
        ("FusedConv", [*CONV, (1, 3, 3, 3)], {"activation": "Relu"}),
        (
            "FusedConv",
            CONV,
            {"activation": "Clip", "activation_params": [0.0, 6.0], "pads": [1] * 4},
        ),
        ("FusedConv", CONV, {"activation": "HardSigmoid", "activation_params": [0.3, 0.4]}),
        (
            "FusedGemm",
            [(3, 4), (5, 4), (5,)],
            {"activation": "LeakyRelu", "activation_alpha": 0.2, "transB": 1},
        ),
        ("FusedMatMul", [(2, 4, 3), (5, 4)], {"transA": 1, "transB": 1, "alpha": 0.5}),
        (
            "FusedMatMul",
            [(4, 2, 6, 3), (4, 2, 6, 5)],
            {"transA": 1, "transBatchA": 1, "transBatchB": 1},
        ),
        ("SkipLayerNormalization", [*SKIP, (8,)], {"outputs": ["y", "", "", "sum"]}),
        (
            "SkipSimplifiedLayerNormalization",
            SKIP,
            {"outputs": ["y", "", "", "sum"], "epsilon": 0.1},
        ),
    ],
)
def test_agrees_with_onnxruntime(op_type, shapes, about):
    inputs = {f"x{index}": random(shape, seed=index) for index, shape in enumerate(shapes)}
    check(single(op_type, inputs, domain="com.microsoft", **about), inputs)
