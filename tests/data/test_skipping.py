"""What lies beside the samples is skipped, and a warning names it."""

import json
import zipfile
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from PIL import Image

from tests.support.data import open_samples, values_of, write_wav
from tosa_tools import UnreadableFileError, UsageError
from tosa_tools.data.coercion import Expected
from tosa_tools.data.reader import read_samples

X = np.arange(30, dtype=np.uint8).reshape(5, 6)


def check(source, *warned_of, count=1):
    samples = open_samples(source, X.shape, np.uint8)
    assert_array_equal(values_of(samples), [X] * count)
    assert len(samples.warnings) == len(warned_of)
    for warning, text in zip(samples.warnings, warned_of, strict=True):
        assert text in warning


def test_spare_arrays():
    np.savez("a.npz", x=X, names=np.array([None, "cat"]))
    np.savez("b.npz", X, names=[1])
    Path("c.json").write_text(json.dumps([{"x": X.tolist(), "names": [[1], []]}] * 2))
    check("a.npz", "skipped 'names' in a.npz")
    check("b.npz", "skipped 'names' in b.npz")
    check({"x": X, "names": 1}, "skipped 'names'")
    check(".", "skipped 'names' in a.npz", count=4)


def test_labels_that_cannot_be_read_are_skipped():
    np.savez("a.npz", x=X, labels=np.array([None, "cat"]))
    check("a.npz", "skipped the labels: 'labels' in a.npz holds pickled")


def test_data_with_no_known_name_is_an_error():
    with pytest.raises(UsageError, match="no input 'images'"):
        open_samples({"images": X, "labels": 1}, X.shape)


def test_pictures_in_folders_by_class_with_labels_beside_them():
    for name in ("cat", "dog"):
        Path(name).mkdir()
        Image.fromarray(X).save(f"{name}/1.PNG")
    for name in ("cat/2.heic", ".DS_Store", "dog/._1.PNG", "labels.csv"):
        Path(name).write_text("cat,1")
    np.save("labels.npy", [0, 1])
    check(".", f"no data files: {Path('cat/2.heic')}", "samples: labels.csv, labels.npy", count=2)


def test_arrays_come_before_their_previews():
    np.save("x.npy", X)
    Image.fromarray(X + 1).save("x.png")
    np.save("labels.npy", [1])
    check(".", "labels.npy, x.png")


def test_a_damaged_sample_is_not_skipped():
    Image.fromarray(X).save("1.png")
    Path("2.png").write_text("<html>Not found</html>")
    Path("labels.csv").write_text("1\n2\n")
    with pytest.raises(UnreadableFileError, match=r"2\.png is damaged"):
        check(".")


def test_files_of_different_kinds_that_are_named_after_inputs():
    write_wav("audio.wav", np.array([16384, 0, -16384, 0]))
    np.save("gain.npy", [2.0])
    floats = np.dtype(np.float32)
    samples = read_samples([Expected("audio", floats, (2,)), Expected("gain", floats, (1,))], ".")
    found = [(x.arrays["audio"][0], x.arrays["gain"][0]) for x in samples]
    assert (found, samples.warnings) == ([(0.5, 2), (-0.5, 2)], ())


def test_wildcards():
    for name, array in {"[a] 10": X + 1, "[a] 2": X, "b": X + 2}.items():
        np.save(name, array)
    assert_array_equal(values_of(open_samples("x=[a] *.npy", X.shape)), [X, X + 1])


def test_preprocessing_that_does_not_apply():
    with pytest.raises(
        UsageError, match="`mean` is not applied to this data, which has no picture"
    ):
        open_samples({"x": X}, X.shape, mean=0.5)
    (warning,) = open_samples({"x": X}, X.shape, sample_rate=8000).warnings
    assert warning == "`sample_rate` is not applied to this data, which has no recording"


def test_labels_are_not_read_in_place_of_samples():
    write_wav("a.wav", np.arange(8))
    Path("labels.csv").write_text("1\n0\n0\n1\n")
    with pytest.raises(UsageError, match="sampled at 16000 Hz"):
        open_samples(".", (2,), sample_rate=8000)
    Path("a.wav").unlink()
    Path("data.csv").write_text("0.5,1.5\n")
    with pytest.raises(UsageError, match=r"2 column.*labels\.csv has 1 column"):
        open_samples(".", (2,))


def test_an_archive_is_not_opened_again_for_each_array(monkeypatch):
    arrays = {f"x{index}": np.float32([index]) for index in range(200)}
    np.savez("many.npz", **arrays)
    opened, original = [], zipfile.ZipFile
    monkeypatch.setattr(zipfile, "ZipFile", lambda path: opened.append(path) or original(path))
    expected = [Expected(name, x.dtype, x.shape) for name, x in arrays.items()]
    (sample,) = read_samples(expected, "many.npz")
    assert (sample.arrays, len(opened)) == (arrays, 2)
