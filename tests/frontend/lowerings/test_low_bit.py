import ml_dtypes
import numpy as np
import pytest

import tosa_tools
from tests.support.models import check, random, refusal, run_onnxruntime, single

MS = {"domain": "com.microsoft"}


def n_bits(k, n, bits=4, block=32, zeros=None, dtype=np.float32, more=None, **attributes):
    blocks = -(-k // block)
    constants = {
        "b": random((n, blocks, block * bits // 8), np.uint8),
        "scales": (random((n * blocks,)) / 2**bits).astype(dtype),
    }
    if zeros == "packed":
        constants["zeros"] = random((n, -(-blocks * bits // 8)), np.uint8)
    elif zeros == "float":
        constants["zeros"] = (random((n, blocks)) + 7).astype(dtype)
    constants |= more or {}
    order = ["a", "b", "scales", *(x * (x in constants) for x in ("zeros", "groups", "bias"))]
    inputs = {"a": random((2, 3, k), dtype)}
    attributes |= {"K": k, "N": n, "bits": bits, "block_size": block}
    return single("MatMulNBits", inputs, constants, order=order, **MS, **attributes), inputs


@pytest.mark.parametrize("bits", [2, 4, 8])
@pytest.mark.parametrize(
    ("k", "n", "zeros"), [(40, 5, "packed"), (80, 37, "packed"), (64, 40, None)]
)
def test_matmul_n_bits(bits, k, n, zeros):
    check(*n_bits(k, n, bits, zeros=zeros), atol=1e-4)


def test_float_zero_points_a_bias_and_groups():
    check(*n_bits(96, 33, zeros="float", more={"bias": random((33,))}), atol=1e-4)
    groups = np.random.default_rng(0).permutation(np.arange(96, dtype=np.int32) // 32)
    check(*n_bits(96, 33, zeros="float", more={"groups": groups}), atol=1e-4)
    assert "g_idx" in str(refusal(n_bits(96, 33, zeros="packed", more={"groups": groups})[0]))


def test_fp16_is_summed_in_fp32():
    check(*n_bits(128, 32, zeros="packed", dtype=np.float16), atol=2e-2)


def test_accuracy_level_is_a_permission_that_neither_side_uses():
    (exact, inputs), (model, _) = n_bits(64, 64), n_bits(64, 64, accuracy_level=4)
    converted = check(model, inputs, run_onnxruntime(exact, inputs), atol=1e-4)
    assert tosa_tools.diff(model, converted).ok


@pytest.mark.parametrize("dtype", [np.float32, np.float16])
def test_the_file_is_as_small_as_the_model(dtype):
    model, _ = n_bits(512, 512, zeros="packed", dtype=dtype)
    assert len(tosa_tools.convert(model).to_bytes()) < 1.07 * model.ByteSize()


def test_an_integer_target_gets_constant_weights():
    model, inputs = n_bits(64, 64)
    converted = tosa_tools.convert(
        model, target="ethos-u55", quantize="int16", calibration=inputs, min_snr=0
    )
    assert converted.snr_db["y"] > 35


def test_what_is_not_supported_is_named():
    assert "weight_prepacked" in str(refusal(n_bits(32, 4, weight_prepacked=1)[0]))
    assert "bits must be" in str(refusal(n_bits(32, 4, bits=3)[0]))
    assert "scales has shape" in str(refusal(n_bits(32, 4, more={"scales": random((3,))})[0]))


@pytest.mark.parametrize(
    ("order", "named"), [(["a", "b", "scales"], "'K'"), (["a", "", "b"], "input b")]
)
def test_a_missing_argument_is_the_fault_of_the_model(order, named):
    attributes = {"N": 1, "block_size": 16} | ({} if named == "'K'" else {"K": 16})
    constants = {"b": random((1, 1, 8), np.uint8), "scales": random((1,))}
    model = single("MatMulNBits", {"a": random((16,))}, constants, order=order, **attributes, **MS)
    (error,) = refusal(model).errors
    assert error.code == "malformed" and named in error.message


@pytest.mark.parametrize("quant_type", [0, 1])
@pytest.mark.parametrize(("k", "n"), [(7, 9), (75, 41)])
def test_matmul_bnb4(quant_type, k, n):
    inputs = {"a": random((3, k))}
    constants = {"b": random((-(-k * n // 2),), np.uint8), "s": random((-(-k * n // 64),))}
    attributes = {"K": k, "N": n, "block_size": 64, "quant_type": quant_type}
    check(single("MatMulBnb4", inputs, constants, **attributes, **MS), inputs, atol=1e-4)


@pytest.mark.parametrize(
    ("dtype", "bits", "shape", "gather_axis", "quantize_axis", "has_zeros"),
    [
        (ml_dtypes.int4, 4, (9, 20), 0, 1, True),
        (ml_dtypes.int4, 4, (70, 45), 0, 1, False),
        (ml_dtypes.uint4, 4, (300, 2, 80), 0, -1, True),
        (ml_dtypes.uint4, 4, (70, 45), 0, 0, False),
        (ml_dtypes.int4, 4, (3, 40, 33), 1, 2, True),
        (np.uint8, 4, (70, 24), 0, 1, True),
        (np.uint8, 4, (70, 24), 0, 1, False),
        (np.uint8, 8, (70, 48), 0, 1, False),
    ],
)
def test_gather_block_quantized(dtype, bits, shape, gather_axis, quantize_axis, has_zeros):
    per_byte, blocks = 8 // bits if dtype is np.uint8 else 1, list(shape)
    blocks[quantize_axis] = -(-shape[quantize_axis] * per_byte // 16)
    constants = {"w": random(shape, np.uint8).astype(dtype), "s": random(blocks)}
    if has_zeros:
        constants["z"] = random((*blocks[:-1], -(-blocks[-1] // per_byte)), np.uint8).astype(dtype)
    inputs = {"i": np.array([[0, 8, -1], [3, 3, -9]])}
    attributes = {"gather_axis": gather_axis, "quantize_axis": quantize_axis, "bits": bits}
    order = ["w", "i", *list(constants)[1:]]
    model = single(
        "GatherBlockQuantized", inputs, constants, order=order, block_size=16, **attributes, **MS
    )
    result = tosa_tools.diff(model, check(model, inputs), layers=True)
    assert result.ok and not result.is_quantized


def test_a_row_outside_the_table_is_zeros():
    constants = {"w": np.ones((4, 16), ml_dtypes.int4), "s": np.full((4, 1), 2, np.float32)}
    inputs = {"i": np.array([4, 1, -5])}
    model = single("GatherBlockQuantized", inputs, constants, order="wis", block_size=16, **MS)
    check(model, inputs, np.float32([0, 2, 0])[:, None].repeat(16, 1))
