import json
import pickle
import random
import tracemalloc
from contextlib import suppress
from pathlib import Path

import ml_dtypes
import numpy as np
import onnx
import pytest

from tosa_tools import TosaToolsError, UnreadableFileError, UsageError
from tosa_tools.data.archive import write_npz
from tosa_tools.data.coercion import Expected
from tosa_tools.data.reader import read_samples

X = np.arange(6, dtype=np.float32).reshape(1, 2, 3) / 4
N = np.array([3, 250], np.uint8)
ONE = [Expected("x", X.dtype, X.shape)]
TWO = [*ONE, Expected("n:0=", N.dtype, N.shape)]
WITH_FIXED = [Expected.constant("rate", 16000), *ONE]
BOTH = {"x": X, "n:0=": N}


def check(expected, sources, *wanted):
    samples = read_samples(expected, sources)
    assert len(samples) == len(wanted)
    for _ in range(2):
        for sample, arrays in zip(samples, wanted, strict=True):
            assert sample.arrays.keys() == arrays.keys()
            for name, array in arrays.items():
                np.testing.assert_array_equal(sample.arrays[name], array, strict=True)
                assert sample.arrays[name].flags.c_contiguous
    return [sample.name for sample in samples]


def save_pb(path, array, name=""):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    onnx.save_tensor(onnx.numpy_helper.from_array(array, name), path)


@pytest.mark.parametrize(
    "saved", [X, np.asfortranarray(X), X.astype(">f4"), X.astype(np.float64), X[0], X[None]]
)
def test_npy_and_npz_forms(saved):
    np.save("é 1.npy", saved)
    np.savez_compressed("a.npz", x=saved)
    for source in ("é 1.npy", "x=é 1.npy", Path("a.npz"), "x=a.npz", saved, {"x": saved}):
        check(ONE, source, {"x": X})


def test_several_inputs():
    np.savez("positional.npz", X, N)
    np.savez("named.npz", **BOTH)
    np.save("a=b.npy", N)
    X.tofile("x.bin")
    for sources in ("positional.npz", "named.npz", ["n:0==a=b.npy", "x.bin"], BOTH):
        check(TWO, sources, BOTH)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_json(encoding):
    sample = {name: array.tolist() for name, array in BOTH.items()}
    for name, document in {"one": sample, "two": [sample] * 2, "bare": X.tolist()}.items():
        Path(f"{name}.json").write_text(json.dumps(document), encoding)
    check(TWO, "one.json", BOTH)
    assert check(TWO, "two.json", BOTH, BOTH) == ["two.json[0]", "two.json[1]"]
    check(ONE, "bare.json", {"x": X})


def test_onnx_test_data_sets_in_natural_order():
    for number in (10, 2):
        save_pb(f"case/test_data_set_{number}/input_0.pb", X + number)
        save_pb(f"case/test_data_set_{number}/input_1.pb", N, "n:0=")
        save_pb(f"case/test_data_set_{number}/output_0.pb", X)
    check(TWO, "case", BOTH | {"x": X + 2}, BOTH | {"x": X + 10})
    check(TWO, "case/test_data_set_2", BOTH | {"x": X + 2})
    Path("case/test_data_set_2/input_1.pb").unlink()
    with pytest.raises(UsageError, match="not samples of the same inputs"):
        read_samples(TWO, "case")


@pytest.mark.parametrize("order", "CF")
def test_a_leading_axis_holds_samples_and_other_inputs_repeat(order):
    np.savez("many.npz", **BOTH | {"x": np.array([X, X + 1], order=order)})
    assert check(TWO, "many.npz", BOTH, BOTH | {"x": X + 1}) == ["many.npz[0]", "many.npz[1]"]


def test_samples_stacked_along_a_batch_of_one():
    np.save("x.npy", np.concatenate([X, X + 1, X + 2]))
    check(ONE, "x.npy", {"x": X}, {"x": X + 1}, {"x": X + 2})
    # Three colours must not become three grey pictures.
    with pytest.raises(UsageError, match=r"save them as \[3, 1, 2, 3\]"):
        read_samples([Expected("x", X.dtype, (1, 1, 2, 3))], "x.npy")


def test_the_suffix_decides_and_a_file_without_one_is_known_by_its_start():
    np.savez("a.npz", x=X)
    Path("a.npy").write_bytes(Path("a.npz").read_bytes())
    with pytest.raises(UnreadableFileError, match=r"a\.npy is damaged: the magic string"):
        read_samples(ONE, "a.npy")
    check(ONE, Path("a.npz").rename("data"), {"x": X})


def test_folders_and_iterables_of_samples():
    Path("frames").mkdir()
    Path("frames/README.txt").write_text("notes")
    for index in range(2):
        np.save(f"frames/{index}.npy", X + index)
    check(ONE, "frames", {"x": X}, {"x": X + 1})
    check(TWO, ["x=frames", {"n:0=": N}], BOTH, BOTH | {"x": X + 1})
    check(ONE, ({"x": X + index} for index in range(2)), {"x": X}, {"x": X + 1})


def test_a_model_without_inputs_has_one_sample():
    np.savez("empty.npz")
    check([], "empty.npz", {})
    check([], [], {})


@pytest.mark.parametrize(("name", "save"), [("big.npz", np.savez_compressed), ("big.npy", np.save)])
def test_samples_are_streamed(name, save):
    save(name, np.ones((128, 1 << 15), np.float32))
    tracemalloc.start()
    samples = read_samples([Expected("x", X.dtype, (1 << 15,))], name)
    total = sum(sample.arrays["x"].sum() for sample in samples)
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert total == 1 << 22
    assert peak < 4 << 20


def test_data_for_a_fixed_input_must_agree():
    check(WITH_FIXED, {"x": X}, {"x": X})
    check(WITH_FIXED, {"arr_0": 16000, "arr_1": X}, {"x": X})
    check(WITH_FIXED, {"rate": [16000, 16000], "x": [X, X]}, {"x": X}, {"x": X})
    check([Expected.constant("gain", np.float32(0.1).item())], {"gain": 0.1}, {})
    with pytest.raises(UsageError, match=r"8000 for input 'rate'.*fixed to 16000"):
        read_samples(WITH_FIXED, {"rate": 8000, "x": X})


def test_the_other_sign_is_taken_as_bits_only_where_allowed():
    int8 = np.dtype(np.int8)
    check([Expected("n", int8, (2,), either_sign=True)], N, {"n": N.view(int8)})
    with pytest.raises(UsageError, match="holds 250"):
        list(read_samples([Expected("n", int8, (2,))], N))


def test_bfloat16_as_numpy_saves_it():
    x = X.astype(ml_dtypes.bfloat16)
    np.save("x.npy", x)
    check([Expected("x", x.dtype, x.shape)], "x.npy", {"x": x})


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (BOTH | {"n:0=": [1, 256]}, r"256, which does not fit input 'n:0=' \(uint8 \[2\]\)"),
        (BOTH | {"n:0=": [1, -1]}, "holds -1"),
        (BOTH | {"n:0=": [1, 2.5]}, "holds 2.5"),
        (BOTH | {"n:0=": [1, np.nan]}, "holds nan"),
        (BOTH | {"n:0=": ["1", "2"]}, "holds text"),
        (BOTH | {"n:0=": [1, None]}, "real numbers only"),
        (BOTH | {"n:0=": [1, [2]]}, "rows differ in length"),
        (BOTH | {"x": X.astype(float) * 1e300}, "does not fit input 'x'"),
        (BOTH | {"x": X.T}, "another order"),
        (BOTH | {"x": np.zeros((5, 3, 2))}, "another order"),
        ({"x": [X] * 2, "n:0=": [N] * 3}, "number of samples"),
        (BOTH | {"x": np.zeros((0, *X.shape))}, "no sample"),
        ({"x": X, "n:0": N}, "did you mean 'n:0='"),
        ({"x": X}, "no data for input 'n:0='"),
        ({"arr_0": X}, "1 unnamed array"),
        (X, "NAME=FILE"),
        (7, "of type int"),
    ],
)
def test_data_that_does_not_fit(data, message):
    with pytest.raises(UsageError, match=message):
        list(read_samples(TWO, data))


def test_files_that_do_not_fit():
    X.astype(np.float64).tofile("wide.bin")
    Path("twice.json").write_text('{"x": 1, "x": 2}')
    faults = {"wide.bin": "48 bytes.*takes 24", "xx=wide.bin": "mean 'x'", "twice.json": "twice"}
    for source, message in faults.items():
        with pytest.raises(UsageError, match=message):
            read_samples(ONE, source)


def test_nothing_is_unpickled():
    np.save("object.npy", np.array({"x": X}))
    np.savez("object.npz", x=np.array({"x": X}))
    Path("data.pkl").write_bytes(pickle.dumps(X))
    for name in ("object.npy", "object.npz", "data.pkl"):
        with pytest.raises(UnreadableFileError, match="never loaded"):
            read_samples(ONE, name)


@pytest.mark.parametrize("name", ["a.npy", "a.npz", "a.pb", "a.json"])
def test_damaged_files_get_a_message(name):
    np.save("a.npy", X)
    np.savez_compressed("a.npz", x=X)
    save_pb("a.pb", X)
    Path("a.json").write_text(json.dumps({"x": X.tolist()}))
    whole, generator = Path(name).read_bytes(), random.Random(0)
    for length in range(len(whole)):
        Path(name).write_bytes(whole[:length])
        with pytest.raises(TosaToolsError):
            list(read_samples(ONE, name))
        flipped = bytearray(whole)
        flipped[length] ^= 1 << generator.randrange(8)
        Path(name).write_bytes(flipped)
        with suppress(TosaToolsError):
            list(read_samples(ONE, name))


def test_written_archives_take_any_name():
    arrays = {"file": X, "allow_pickle": N, "/head/Add:0": X.astype(ml_dtypes.bfloat16)}
    write_npz("out.npz", arrays)
    with np.load("out.npz") as loaded:
        assert list(loaded) == list(arrays)
        np.testing.assert_array_equal(loaded["/head/Add:0"], X, strict=True)


def test_an_infinity_does_not_become_nan_in_a_type_that_has_none():
    expected = [Expected("x", np.dtype(ml_dtypes.float8_e4m3fn), (1,))]
    with pytest.raises(UsageError, match="holds inf"):
        list(read_samples(expected, {"x": [np.inf]}))
