import numpy as np
import pytest
from hypothesis import assume, given
from hypothesis import strategies as st
from onnx import helper

from tests.support.models import check, count_operators, random, refusal, single

SIZES = st.integers(1, 4)


@given(st.tuples(SIZES, SIZES, SIZES, SIZES), st.integers(1, 3), st.sampled_from(["DCR", "CRD"]))
def test_depth_and_space(shape, side, mode):
    x = random((shape[0], shape[1] * side * side, *shape[2:]))
    spread = check(single("DepthToSpace", {"x": x}, blocksize=side, mode=mode), {"x": x})
    y = spread.run({"x": x})
    check(single("SpaceToDepth", y, outputs="z", opset=28, blocksize=side, mode=mode), y, x)


@given(st.lists(st.tuples(st.integers(1, 7), st.integers(1, 7)), min_size=1, max_size=3))
def test_center_crop_pad(sizes):
    x = {"x": random((2, *(size for size, _ in sizes)))}
    wanted = {"shape": np.array([size for _, size in sizes])}
    check(single("CenterCropPad", x, wanted, axes=range(-len(sizes), 0)), x)


@given(st.integers(1, 6), SIZES, st.sampled_from(["float32", "uint8", "bool"]), st.data())
def test_reverse_sequence(batch, steps, dtype, data):
    batch_axis, known = data.draw(st.integers(0, 1)), data.draw(st.booleans())
    x = {"x": random(((batch, steps), (steps, batch))[batch_axis] + (2,) * (steps % 3), dtype)}
    lengths = {"n": np.array([data.draw(st.integers(0, steps)) for _ in range(batch)])}
    inputs, constants = (x, lengths) if known else (x | lengths, {})
    axes = {"batch_axis": batch_axis, "time_axis": 1 - batch_axis}
    check(single("ReverseSequence", inputs, constants, **axes), inputs)


@given(st.integers(1, 3), st.data())
def test_col2im(rank, data):
    image, block, dilations, strides, before, after = (
        np.array([data.draw(st.integers(*bounds)) for _ in range(rank)])
        for bounds in ((3, 8), (1, 4), (1, 2), (1, 3), (0, 2), (0, 2))
    )
    counts = (image + before + after - (block - 1) * dilations - 1) // strides + 1
    assume(counts.min() > 0)
    x = random((2, 2 * block.prod(), counts.prod()))
    padded = np.zeros((2, 2, *(image + before + after)), np.float32)
    for offset in np.ndindex(*block):
        places = (
            a + s * np.arange(n)
            for a, s, n in zip(offset * dilations, strides, counts, strict=True)
        )
        padded[..., *np.ix_(*places)] += x.reshape(2, 2, *block, *counts)[:, :, *offset]
    window = {"dilations": dilations, "strides": strides, "pads": [*before, *after]}
    model = single("Col2Im", {"x": x}, {"image": image, "block": block}, **window)
    check(model, {"x": x}, padded[..., *map(slice, before, before + image)])


@given(SIZES, SIZES, st.integers(-5, 5), st.sampled_from(["float32", "uint8", "bool"]), st.data())
def test_trilu(rows, columns, k, dtype, data):
    x, upper = {"x": random((2, rows, columns), dtype)}, data.draw(st.booleans())
    offset = {"k": np.array(k)}
    inputs, constants = (x, offset) if data.draw(st.booleans()) else (x | offset, {})
    expected = (np.triu if upper else np.tril)(x["x"], k)
    check(single("Trilu", inputs, constants, upper=upper), inputs, expected)


@given(st.lists(SIZES, max_size=3), SIZES, st.sampled_from(["int64", "float32", "int8"]), st.data())
def test_one_hot(shape, depth, dtype, data):
    axis = data.draw(st.integers(-len(shape) - 1, len(shape)))
    inputs = {"x": np.asarray(3 * random(shape)).astype(dtype), "values": np.float32([-2, 5])}
    whole = inputs["x"].astype(int)[..., None]
    hot = (whole == np.arange(depth)) | (whole == np.arange(-depth, 0))
    constants, order = {"depth": np.float32(depth)}, ["x", "depth", "values"]
    model = single("OneHot", inputs, constants, order=order, axis=axis)
    check(model, inputs, np.moveaxis(np.where(hot, *inputs["values"][::-1]), -1, axis))


def bit_cast(x, dtype, known=False):
    to = helper.np_dtype_to_tensor_dtype(np.dtype(dtype))
    return single("BitCast", *(({}, {"x": x}) if known else ({"x": x}, {})), opset=26, to=to)


@pytest.mark.parametrize(
    "pair", ["int8 uint8", "uint16 int16", "int32 uint32", "int32 float32", "uint16 float16"]
)
def test_bit_cast_keeps_every_bit(pair):
    source, target = pair.split()
    edges = np.array([0, 1, 2**31, 0x7F800000, 0xFF800000, 0x7F800001, 0x7C00, 0x7FFFFF])
    x = np.concatenate([random((3000,), source), edges.astype(source)])
    with np.errstate(invalid="ignore"):
        check(bit_cast(x, target), {"x": x}, x.view(target), rtol=0, atol=0)


def test_only_a_constant_float_shows_its_bits():
    x = random((3,))
    check(bit_cast(x, "int32", known=True), {}, x.view("int32"))
    assert "all the bits of float32" in str(refusal(bit_cast(x, "int32")))


@st.composite
def equations(draw):
    sizes = {label: draw(st.integers(1, 3)) for label in "abcD"}
    terms, shapes, dots = [], [], draw(st.booleans())
    for _ in range(draw(st.integers(1, 4))):
        labels = draw(st.text("abcD", max_size=3))
        cut = draw(st.integers(0, len(labels)))
        unnamed = draw(st.sampled_from([(), (3,), (2, 1), (2, 3)])) if dots else ()
        terms.append(labels[:cut] + "..." * dots + labels[cut:])
        named = [sizes[label] for label in labels]
        shapes.append((*named[:cut], *unnamed, *named[cut:]))
    used = draw(st.permutations(sorted(set("".join(terms)) - {"."})))
    output = " -> " + "..." * dots + "".join(used[: draw(st.integers(0, 4))])
    return ",".join(terms) + output * draw(st.booleans()), shapes


@given(equations(), st.sampled_from(["float32", "float32", "int32"]))
def test_einsum(problem, dtype):
    equation, shapes = problem
    assume(equation)
    inputs = {
        f"x{i}": np.asarray(2 * random(s, seed=i)).astype(dtype) for i, s in enumerate(shapes)
    }
    expected = np.asarray(np.einsum(equation, *inputs.values()), dtype)
    check(single("Einsum", inputs, equation=equation), inputs, expected, atol=1e-3)


def test_attention_scores_are_one_matrix_product():
    inputs = {"q": random((2, 3, 5, 4)), "k": random((2, 3, 6, 4))}
    counts = count_operators(check(single("Einsum", inputs, equation="bhid,bhjd->bhij"), inputs))
    assert (counts["MATMUL"], counts["TRANSPOSE"], counts["MUL"]) == (1, 1, 0)


@pytest.mark.parametrize("equation", ["ij,jk", "i", "ij->ik", "ij->ii", "ii", "i.j", "ij->i->j"])
def test_a_wrong_equation_is_refused(equation):
    error = refusal(single("Einsum", {"x": random((2, 3))}, equation=equation))
    assert error.errors[0].code == "malformed"
