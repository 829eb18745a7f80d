"""NonMaxSuppression and what reads it, against onnxruntime."""

import numpy as np
import pytest

import tosa_tools
from tests.support.c import sanitized
from tests.support.models import check, count_operators, random, refusal, run_onnxruntime, single
from tests.support.onnx_text import parse


def candidates(batches, classes, count=30, seed=0):
    corners = random((batches, count, 2), seed=seed)
    boxes = np.concatenate([corners, corners + 1.5 * random(corners.shape, seed=seed + 1)], 2)
    return {"boxes": boxes, "scores": random((batches, classes, count), seed=seed)}


def settings(most=6, overlap=0.2, threshold=0.5):
    found = {"most": np.int64([most]), "overlap": np.float32([overlap])}
    return found | ({} if threshold is None else {"threshold": np.float32([threshold])})


def padded(model, inputs, **bounds):
    found, counts = run_onnxruntime(model, inputs), {}
    for name, x in found.items():
        found[name] = np.pad(x, [(0, bounds[name] - len(x))] + [(0, 0)] * (x.ndim - 1))
        counts[f"{name}_count"] = np.int32([len(x)])
    return found | counts


@pytest.mark.parametrize("target", ["generic", "vulkan"])
@pytest.mark.parametrize(("batches", "classes"), [(1, 1), (1, 3), (2, 2)])
@pytest.mark.parametrize(("threshold", "centered"), [(None, 0), (0.8, 0), (0.8, 1), (9, 0)])
def test_the_selected_boxes_are_padded_and_counted(target, batches, classes, threshold, centered):
    inputs = candidates(batches, classes)
    inputs["boxes"] = np.abs(inputs["boxes"]) if centered else inputs["boxes"]
    given = settings(threshold=threshold)
    model = single("NonMaxSuppression", inputs, given, center_point_box=centered)
    converted = check(model, inputs, padded(model, inputs, y=batches * classes * 6), target=target)
    assert ("WHILE_LOOP" in count_operators(converted)) == (target == "generic")


def test_a_detector_that_first_drops_weak_boxes_and_keeps_its_best():
    text = """g (float[30, 4] boxes, float[30] scores) => (found, strength) {
        strong = Greater (scores, half)  at = NonZero (strong)  rows = Squeeze (at, first)
        b = Gather (boxes, rows)  s = Gather (scores, rows)
        b3 = Unsqueeze (b, first)  s3 = Unsqueeze (s, both)
        triples = NonMaxSuppression (b3, s3, most, overlap)
        places = Gather <axis = 1> (triples, two)  best = Slice (places, first, four)
        found = Gather (b, best)  strength = Gather (s, best) }"""
    numbers = {"half": np.float32(0.5), "first": [0], "both": [0, 1], "two": 2, "four": [4]}
    model = parse(text, **numbers, **settings(30, threshold=None))
    executor = sanitized(tosa_tools.convert(model).graph)
    for seed in range(4):
        inputs = {name: x.squeeze() - seed / 2 for name, x in candidates(1, 1, seed=seed).items()}
        got = executor.run(inputs)
        for name, wanted in padded(model, inputs, found=4, strength=4).items():
            assert (got[name] == wanted).all()
    assert tosa_tools.diff(model, tosa_tools.convert(model)).ok


@pytest.mark.parametrize(("k", "bound"), [("Identity (count)", 18), ("Min (count, four)", 4)])
def test_the_boxes_of_all_classes_can_be_sorted(k, bound):
    text = f"""g (float[1, 30, 4] boxes, float[1, 3, 30] scores) => (found, strength) {{
        triples = NonMaxSuppression (boxes, scores, most, overlap, threshold)
        chosen = GatherND (scores, triples)  count = Shape (chosen)  k = {k}
        strength, order = TopK (chosen, k)
        places = Gather <axis = 1> (triples, two)  best = Gather (places, order)
        column = Unsqueeze (best, one)  rows = Expand (column, wide)  table = Squeeze (boxes)
        found = GatherElements (table, rows) }}"""
    model = parse(text, two=2, one=[1], four=[4], wide=[1, 4], **settings(threshold=1.8))
    for seed in range(3):
        inputs = candidates(1, 3, seed=seed)
        check(model, inputs, padded(model, inputs, found=bound, strength=bound))


def test_too_many_boxes_for_a_target_without_loops():
    model = single("NonMaxSuppression", candidates(1, 1, 300), settings(300))
    assert "at most 256 boxes" in str(refusal(model, target="vulkan"))
