import numpy as np
import pytest

import tosa_tools
from tests.support.models import check, random, refusal, single


def fused(op_type, operands, fixed=(), outputs=("y",), **attributes):
    """`operands` are in order, with None for one left out. Those in `fixed` are constants."""
    order = ["" if x is None else name for name, x in operands.items()]
    while not order[-1]:
        order.pop()
    inputs = {name: operands[name] for name in order if name and name not in fixed}
    constants = {name: operands[name] for name in order if name in fixed}
    model = single(
        op_type,
        inputs,
        constants,
        order=order,
        outputs=outputs,
        domain="com.microsoft",
        **attributes,
    )
    return model, inputs


def mask_of(form, queries, keys):
    raw = random((2, queries, keys), bool).astype(np.int32)
    raw[..., 0] = 1
    forms = {"ends": np.int32([keys, 2]), "both": np.int32([keys, 3, 1, 0]), "keys": raw[:, 0]}
    return (forms | {"pairs": raw, "none": None})[form]


def attention(mask=None, past=None, scores=None, columns=24, **attributes):
    operands = {"x": random((2, 4, 6)), "w": random((6, columns)) / 2, "b": random((columns,))}
    operands |= {"mask": mask, "past": past, "scores": scores}
    outputs = ["y"] if past is None else ["y", "present"]
    return fused("Attention", operands, ("w", "b"), outputs, num_heads=2, **attributes)


@pytest.mark.parametrize("form", ["none", "ends", "both", "keys", "pairs"])
def test_attention_masks(form):
    check(
        *attention(
            mask_of(form, 4, 4), scores=random((1, 2, 4, 4)), scale=0.3, mask_filter_value=-3.0
        )
    )
    past = random((2, 2, 2, 3, 4))
    check(*attention(mask_of(form, 4, 7), past, unidirectional=1, mask_filter_value=-3.0))


def test_attention_with_wider_values():
    model, inputs = attention(mask_of("keys", 4, 4), columns=20, qkv_hidden_sizes=[4, 4, 12])
    assert tosa_tools.diff(model, check(model, inputs)).ok


def test_quantised_attention_and_embeddings():
    operands = {
        "x": random((2, 4, 6), np.uint8),
        "w": random((6, 24), np.uint8),
        "b": random((24,)),
    }
    operands |= {
        "xs": np.float32(0.01),
        "ws": abs(random((24,))) / 99,
        "mask": mask_of("ends", 4, 4),
    }
    operands |= {"xz": np.uint8(120), "wz": np.full(24, 128, np.uint8)}
    check(*fused("QAttention", operands, list(operands)[1:], num_heads=2, unidirectional=1))
    shapes = [(300, 8), (6, 8), (2, 8), (8,), (8,)]
    tables = {f"t{i}": random(shape, np.uint8, seed=i) for i, shape in enumerate(shapes)}
    parameters = {f"s{i}": np.float32(0.01 + i / 99) for i in range(5)}
    parameters |= {f"z{i}": np.uint8(120 + i) for i in range(5)}
    operands = {"ids": np.int32([[8, 0, 299]]), "kind": np.int32([[0, 1, 1]])}
    operands |= tables | {"mask": np.int32([[1, 1, 0]])} | parameters
    check(*fused("QEmbedLayerNormalization", operands, tables | parameters, ["y", "n"]))


@pytest.mark.parametrize("name", ["do_rotary", "past_present_share_buffer"])
def test_attention_refuses(name):
    assert "is not supported" in str(refusal(attention(**{name: 1})[0]))


@pytest.mark.parametrize("form", ["none", "ends", "keys", "pairs"])
@pytest.mark.parametrize("past", [0, 3])
def test_multi_head_attention(form, past):
    keys = 4 + past if past else 5
    operands = {"q": random((2, 4, 8)), "k": random((2, keys - past, 8), seed=1)}
    operands |= {"v": random((2, keys - past, 8), seed=2), "b": random((24,))}
    operands |= {"mask": mask_of(form, 4, keys), "scores": random((2, 1, 4, keys))}
    if past:
        operands |= {"pk": random((2, 2, past, 4)), "pv": random((2, 2, past, 4), seed=1)}
    outputs = ["y", "nk", "nv"] if past else ["y"]
    attributes = {"num_heads": 2, "unidirectional": bool(past), "mask_filter_value": -5.0}
    check(*fused("MultiHeadAttention", operands, ("b",), outputs, **attributes))


def test_cross_attention_to_a_cache_adds_only_the_bias_of_the_query():
    operands = {
        "q": random((2, 4, 8)),
        "k": random((2, 2, 5, 4)),
        "v": random((2, 2, 5, 4), seed=1),
    }
    check(*fused("MultiHeadAttention", operands | {"b": random((24,))}, ("b",), num_heads=2))


def test_packed_inputs_give_what_separate_ones_do():
    packed = random((2, 4, 2, 3, 4))
    q, k, v = (packed[:, :, :, i].reshape(2, 4, 8) for i in range(3))
    model, inputs = fused("MultiHeadAttention", {"q": q, "k": k, "v": v}, num_heads=2)
    expected = check(model, inputs).run(inputs)
    check(*fused("MultiHeadAttention", {"q": packed}, num_heads=2), expected)
    check(*fused("MultiHeadAttention", {"q": q, "k": packed[:, :, :, 1:]}, num_heads=2), expected)


def grouped(length, past, counts, total, more=None, packed=False, fixed=(), **attributes):
    batch, sizes = len(counts), {"q": 128} if packed else {"q": 64, "k": 32, "v": 32}
    operands = dict.fromkeys(["q", "k", "v", "pk", "pv"])
    operands |= {n: random((batch, length, size), seed=ord(n)) for n, size in sizes.items()}
    if past:
        operands |= {"pk": random((batch, 2, past, 16)), "pv": random((batch, 2, past, 16), seed=1)}
    operands |= {"last": np.int32(counts) - 1, "total": np.int32(total), "cos": None, "sin": None}
    if attributes.get("do_rotary"):
        operands |= {"cos": np.cos(random((16, 8))), "sin": np.sin(random((16, 8)))}
    operands |= {"at": None, "scores": None, "sink": None} | (more or {})
    fixed, outputs = ("total", "cos", "sin", *fixed), ["y", "nk", "nv"]
    return fused(
        "GroupQueryAttention", operands, fixed, outputs, num_heads=4, kv_num_heads=2, **attributes
    )


STEPS = {
    "prompt": (4, 0, [4, 4], 4),
    "prompt into a buffer": (4, 8, [4], 4),
    "token": (1, 5, [6, 3], 6),
    "token into a buffer": (1, 8, [6, 2], 8),
    "later prompt": (3, 8, [6], 6),
}


@pytest.mark.parametrize("step", STEPS)
@pytest.mark.parametrize(
    "attributes",
    [
        {"do_rotary": 1, "scale": 0.2, "smooth_softmax": 1},
        {"do_rotary": 1, "rotary_interleaved": 1, "packed": True, "softcap": 1.5},
    ],
)
def test_group_query_attention(step, attributes):
    check(*grouped(*STEPS[step], **attributes))


@pytest.mark.parametrize("step", ["prompt", "token", "later prompt"])
def test_windows_positions_biases_and_sinks(step):
    length, _, counts, total = STEPS[step]
    positions = 3 + np.arange(len(counts) * length).reshape(-1, length)[:, ::-1]
    more = {"at": positions, "scores": random((1, 4, length, total)), "sink": random((4,))}
    check(*grouped(*STEPS[step], more, do_rotary=1, local_window_size=2, softcap=2.0))


def test_bidirectional_attention_and_constant_lengths():
    check(*grouped(*STEPS["later prompt"], causal=0, fixed=["last"]))


def test_a_long_causal_mask_is_not_stored():
    assert len(check(*grouped(300, 0, [300], 300)).to_bytes()) < 20_000
    operands = {name: random((1, 300, 4), seed=ord(name)) for name in "qkv"}
    model, inputs = fused("MultiHeadAttention", operands, num_heads=1, unidirectional=1)
    assert len(check(model, inputs).to_bytes()) < 20_000


def test_a_padded_prompt():
    check(*grouped(4, 0, [4, 2], 4))


def test_seeded_lengths_fit_the_cache():
    model, _ = grouped(*STEPS["token"], do_rotary=1)
    assert tosa_tools.diff(model, tosa_tools.convert(model)).ok


@pytest.mark.parametrize(
    ("attributes", "reason"),
    [({"k_quant_type": "PER_TENSOR"}, "quantised cache"), ({"qk_output": 1}, "qk_output")],
)
def test_group_query_attention_refuses(attributes, reason):
    assert reason in str(refusal(grouped(*STEPS["token"], **attributes)[0]))


@pytest.mark.parametrize("interleaved", [0, 1])
@pytest.mark.parametrize(
    ("shape", "positions", "attributes"),
    [
        ((2, 3, 16), [[0, 5, 2], [1, 1, 9]], {}),
        ((2, 2, 3, 8), [4], {}),
        ((1, 3, 24), [7], {"num_heads": 2, "rotary_embedding_dim": 8}),
        ((1, 2, 3, 12), [[3, 2, 1]], {"num_heads": 2, "rotary_embedding_dim": 8}),
    ],
)
def test_rotary_embedding(interleaved, shape, positions, attributes):
    operands = {"x": random(shape), "at": np.array(positions), "cos": random((10, 4))}
    operands["sin"] = random((10, 4), seed=1)
    model, inputs = fused(
        "RotaryEmbedding", operands, ("cos", "sin"), interleaved=interleaved, **attributes
    )
    assert tosa_tools.diff(model, check(model, inputs)).ok


@pytest.mark.parametrize("is_full", [False, True])
def test_embed_layer_normalization(is_full):
    tables = {"words": random((9, 8)), "places": random((6, 8)), "kinds": random((2, 8))}
    tables |= {"gamma": random((8,)), "beta": random((8,), seed=1)}
    operands = {"ids": np.int32([[8, 0, 3], [1, 1, 2]]), "kind": np.int32([[0, 1, 1], [1, 0, 0]])}
    operands |= tables | {"mask": np.int32([[1, 1, 0], [1, 0, 1]]), "at": np.int32([[5, 0, 2]])}
    if not is_full:
        operands |= dict.fromkeys(["kind", "kinds", "mask", "at"])
    model, inputs = fused("EmbedLayerNormalization", operands, tables, ["y", "n", "sum"])
    assert tosa_tools.diff(model, check(model, inputs)).ok


@pytest.mark.parametrize("past", [0, 2])
def test_causal_attention_with_more_new_keys_than_queries_is_refused(past):
    inputs = {"q": random((1, 3, 8)), "k": random((1, 5, 8)), "v": random((1, 5, 8))}
    order = [*inputs]
    if past:
        inputs |= {name: random((1, 2, past, 4)) for name in ("past_key", "past_value")}
        order += ["", "", "", "past_key", "past_value"]
    attributes = {"domain": "com.microsoft", "num_heads": 2, "unidirectional": 1}
    model = single("MultiHeadAttention", inputs, order=order, **attributes)
    assert "3 queries and 5 new keys" in str(refusal(model))


def test_partial_rotation_with_caches_of_full_width_is_refused():
    inputs = {"x": random((1, 3, 16)), "at": np.int64([[1, 2, 5]])}
    attributes = {"domain": "com.microsoft", "num_heads": 2, "rotary_embedding_dim": 4}
    narrow, wide = ({"cos": random((6, n)), "sin": random((6, n), seed=1)} for n in (2, 4))
    check(single("RotaryEmbedding", inputs, narrow, **attributes), inputs)
    error = refusal(single("RotaryEmbedding", inputs, wide, **attributes))
    assert "export the caches with 2 columns" in str(error)
