"""Labels, the top-1 as a goal and as a pass mark, and the choice of files."""

import shlex
from pathlib import Path

import numpy as np
import onnx
import pytest

import tosa_tools
from tests.support.commands import call, call_json
from tests.support.models import random, run_onnxruntime
from tests.support.onnx_text import parse
from tosa_tools.metrics.top1 import Answers, fewest_samples
from tosa_tools.search.pareto import front, thinned
from tosa_tools.support.errors import CompilationError, ConversionError, UsageError

U55 = "ethos-u55-128"
NAMES = np.array(["down", "go", "up"])
CENTERS = random((3, 32), seed=1) * 0.45


@pytest.fixture(autouse=True)
def _in_own_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def classifier(end="y = Softmax (z)"):
    mix = np.linalg.qr(random((256, 32)))[0].T
    text = f"""g (float[1, 32] x) => (y) {{
        a = MatMul (x, w)  b = Relu (a)  z = MatMul (b, v)  {end} }}"""
    w, v = np.hstack([mix, -mix]), np.vstack([mix.T, -mix.T]) @ CENTERS.T
    return parse(text, w=w, v=v, first=np.array([0]), table=np.array([7, 3, 5]))


def labeled(count, seed=0):
    labels = np.arange(count) % 3
    return {"x": CENTERS[labels][:, None] + random((count, 1, 32), seed=seed), "labels": labels}


def quantized(data, model=None, **options):
    options = {"quantize": "int8", "target": "ethos-u55"} | options
    return tosa_tools.convert(model or classifier(), calibration=data, **options)


def top1_of(run, data):
    return np.mean([run({"x": x})["y"].argmax() for x in data["x"]] == data["labels"])


@pytest.fixture(scope="module")
def converted():
    return quantized(labeled(60))


def test_the_top1_is_that_of_onnxruntime_and_of_the_file(converted):
    data, model = labeled(90, seed=2), classifier()
    top1 = tosa_tools.diff(model, converted, inputs=data).top1
    assert top1.onnx == top1_of(lambda x: run_onnxruntime(model, x), data) < 1
    assert top1.tosa == top1_of(lambda x: tosa_tools.run(converted, x, real=True), data)
    assert top1.interval[0] < top1.drop < top1.interval[1]
    assert converted.top1.onnx == top1_of(lambda x: run_onnxruntime(model, x), labeled(60))


@pytest.mark.parametrize(
    "end", ["y = Softmax (z)", "y = Identity (z)", "y = ArgMax <axis = 1> (z)"]
)
def test_every_classifier_reports_its_agreement(end):
    data = {"x": labeled(60)["x"]}
    model = quantized(data, classifier(end))
    result = tosa_tools.diff(classifier(end), model, inputs=data).to_json()
    assert min(model.agreement["y"], result["agreement"]["y"]) > 0.9
    assert model.top1 is None and result["top1"] is None


def save_folders(data, names):
    for index, (x, label) in enumerate(zip(*data.values(), strict=True)):
        (folder := Path("data", str(names[label]))).mkdir(parents=True, exist_ok=True)
        np.save(folder / f"{index}.npy", x)
    return "data"


def save_table(data, names, separator=","):
    rows = [["Word", *(f"f{i}" for i in range(32))]]
    rows += [[str(names[y]), *map(str, x[0])] for x, y in zip(*data.values(), strict=True)]
    Path("data.csv").write_text("\n".join(separator.join(row) for row in rows))
    return tosa_tools.Dataset("data.csv", label_column="word")


def save_arrays(data):
    np.save("x.npy", data["x"])
    np.save("y.npy", data["labels"])
    return ["x.npy", "labels=y.npy"]


SOURCES = {
    "words": lambda data: data | {"labels": NAMES[data["labels"]]},
    "one-hot": lambda data: data | {"labels": np.eye(3)[data["labels"]]},
    "a file": save_arrays,
    "numbered folders": lambda data: save_folders(data, range(3)),
    "named folders": lambda data: save_folders(data, NAMES),
    "a column of numbers": lambda data: save_table(data, range(3)),
    "a column of words": lambda data: save_table(data, NAMES, ";"),
}


@pytest.mark.parametrize("source", SOURCES)
def test_labels_give_the_same_top1_in_any_form(converted, source):
    data = labeled(30, seed=3)
    plain, other = (
        tosa_tools.diff(classifier(), converted, inputs=x) for x in (data, SOURCES[source](data))
    )
    assert other.top1.onnx == plain.top1.onnx and other.top1.tosa == plain.top1.tosa


def test_names_in_another_order_are_noticed_and_the_file_keeps_the_right_ones():
    data, order = labeled(90), ["up", "down", "go"]
    data["labels"] = np.array(order)[data["labels"]]
    with pytest.raises(ConversionError, match=r"labels seem mixed up.*`classes`"):
        quantized(data, max_drop=10)
    model = quantized(data, max_drop=10, classes=order)
    assert model.top1.onnx == tosa_tools.diff(classifier(), model, inputs=data).top1.onnx > 0.8


@pytest.mark.parametrize("source", [dict, lambda data: save_folders(data, range(4))])
def test_a_label_that_fits_no_class_is_named(source):
    data = labeled(30)
    data["labels"][4] = 3
    with pytest.raises(UsageError, match="the label '3' fits no class of output 'y'"):
        quantized(source(data))


def test_a_table_of_labels_gives_the_classes():
    model = classifier("i = ArgMax <axis = 1> (z)  y = Gather (table, i)")
    data = labeled(60)
    with pytest.raises(UsageError, match=r"'0' fits no class.*are 7, 3, 5"):
        quantized(data, model, target="integer")
    data["labels"] = np.array([7, 3, 5])[data["labels"]]
    assert quantized(data, model, target="integer").top1.tosa > 0.8


def test_folders_that_only_sort_the_data_and_targets_are_no_labels():
    data = labeled(30)
    assert quantized(save_folders(data, ["monday", "friday", "friday"])).top1 is None
    model = quantized(data | {"labels": random((30,))}, classifier("y = Identity (z)"))
    assert model.top1 is None and "no whole numbers" in model.warnings[0]


def test_samples_that_cannot_vouch_for_the_drop_are_refused():
    with pytest.raises(ConversionError, match=r"60 different samples.*takes at least 385"):
        quantized(labeled(60), max_drop=1)
    lacking = {name: x[labeled(90)["labels"] != 1] for name, x in labeled(90).items()}
    with pytest.raises(ConversionError, match="no sample has the label 1"):
        quantized(lacking, max_drop=10)
    assert quantized(lacking, max_drop=10, min_snr=0).top1


def test_a_larger_drop_buys_a_smaller_file_and_holds_on_unseen_samples():
    strict, loose = (quantized(labeled(450), quantize="auto", max_drop=x) for x in (2, 12))
    bits = [sum(x.weight_bits or 0 for x in m.precision.values()) for m in (strict, loose)]
    assert bits[0] > bits[1] and loose.snr_db["y"] < 25
    for model, points in ((strict, 2), (loose, 12)):
        assert tosa_tools.diff(classifier(), model, inputs=labeled(600, 5), max_drop=points).ok


def test_the_pass_mark_fails_a_drop_and_too_few_samples():
    coarse = quantized(labeled(90), quantize="auto", max_drop=40)
    data = {"x": labeled(450, 5)["x"]}
    result = tosa_tools.diff(classifier(), coarse, inputs=data, max_drop=1, html="page.html")
    assert not result.ok and "points of top-1 are lost, and 1 may be" in result.headline
    changed = result.to_json()["changed"]
    assert len(changed) == round(450 * (1 - result.agreement["y"]))
    assert all(x in Path("page.html").read_text() for x in ("Confusion", changed[0]["sample"]))
    few = tosa_tools.diff(classifier(), coarse, inputs={"x": data["x"][:9]}, max_drop=40)
    assert not few.ok and "at least 10" in few.failures[0].message


def test_the_interval_holds_the_true_drop():
    rng, covered = np.random.default_rng(0), 0
    for _ in range(400):
        wanted = rng.random((300, 1)) < 0.8
        got = wanted ^ (rng.random((300, 1)) < 0.03)
        low, high = Answers("y", wanted, got, np.ones_like(wanted), 300).top1.interval
        covered += low <= 100 * 0.03 * (0.8 - 0.2) <= high
    assert covered >= 0.95 * 400
    same = np.zeros((fewest_samples(1), 1))
    assert Answers("y", same, same, None, len(same)).margin(1) >= 0


def test_the_front_keeps_what_nothing_beats():
    items = [(3, 1), (1, 3), (2, 2), (2, 3), (3, 1), (4, 4)]
    assert front(items, tuple) == [(1, 3), (2, 2), (3, 1)]
    assert thinned([1, 2, 10, 11, 12, 30], float, 4) == [1, 10, 12, 30]


def test_the_flags_of_an_alternative_give_that_file():
    onnx.save(classifier(), "m.onnx")
    np.savez("data.npz", **labeled(150))
    words = f"m.onnx --accelerator {U55} --quantize auto --calibration data.npz --max-drop 5"
    said = call_json("convert", *words.split(), "--html", "page.html")
    rows, keys = said["alternatives"], ("cycles", "sram_bytes", "flash_bytes", "top1")
    (chosen,), other = [x for x in rows if x["chosen"]], next(x for x in rows if not x["chosen"])
    assert all(chosen[key] == said[key] for key in keys) and chosen["flags"] == "--max-drop 5"
    assert Path("page.html").read_text().count("<circle") == 3 * len(rows)
    again = call_json("convert", *words.split(), *shlex.split(other["flags"]))
    assert all(again[key] == other[key] for key in keys)
    assert tosa_tools.compile("m.tosa", accelerator=U55).cycles == other["cycles"]
    assert (
        "cannot hold both" in call("convert", *words.split(), "--html", "m.tosa", status=2).stderr
    )


def test_if_nothing_fits_the_nearest_files_are_shown():
    with pytest.raises(CompilationError, match=r"(?s)allows 1,000.*nearest: top-1") as caught:
        quantized(labeled(150), quantize="auto", accelerator=U55, max_drop=5, flash=1000)
    assert all("flash" in each.misses for each in caught.value.alternatives)
