"""Every form gives the same bits as the operators that it replaces, and its labels stay true."""

from collections import Counter
from functools import partial

import numpy as np
import pytest

from tests.support.integer_graphs import I8, built
from tests.support.layered_graphs import layered_graph, traced
from tests.support.random_integer_graphs import random_integer_graph
from tosa_tools.api.model import Model
from tosa_tools.devices.ethos_u.npus import U55, U85
from tosa_tools.ir.cloning import clone
from tosa_tools.ir.editing import Editor
from tosa_tools.ir.finalize import finalize
from tosa_tools.ir.parts import picked
from tosa_tools.rewrites.exact.axes import swapped_forms
from tosa_tools.rewrites.exact.bands import band_forms
from tosa_tools.rewrites.exact.catalog import layer_forms, make_sure_rewrites
from tosa_tools.rewrites.exact.form import apply_forms
from tosa_tools.rewrites.exact.thin import thin_forms
from tosa_tools.serial.reader import read_graph

NAMES = {
    *("dead channels", "dilation as rows", "dilation as slices", "pack pixels", "gather pixels"),
    *("unfold channels", "dense depthwise", "split channels", "mean as a filter", "swap axes"),
    *("sum as a filter", "copy as a filter", "fuse activation", "weights in SRAM"),
    *("bands of columns", "rows as pixels"),
}


def every_form(editor):
    origins = {origin for op in editor.block.operators for origin in op.origins}
    bands = partial(band_forms, peak=origins, budget=1 << 30)
    finders = partial(layer_forms, U55), partial(layer_forms, U85), swapped_forms, thin_forms, bands
    forms = (form for find in finders for place in find(editor) for form in place[:5])
    return [*{(x.name, x.setting, x.replaced): x for x in forms}.values()]


def check_every_form(graph, sample):
    """Return the names of the rewrites that were made."""
    wanted, labeled = traced(finalize(graph), sample)
    tensors, made = {label.tensor: x for label, x in labeled}, Counter()
    changes = [
        partial(apply_forms, choose=lambda editor, at=at: [every_form(editor)[at]])
        for at in range(len(every_form(Editor(graph.main))))
    ]
    for change in (make_sure_rewrites, *changes):
        copy, _ = clone(graph)
        rewrites = change(copy.main)
        made.update(rewrite.name for rewrite in rewrites)
        got, labeled = traced(read_graph(Model(finalize(copy)).to_bytes(), "copy"), sample)
        for ours, theirs in zip(got, wanted, strict=True):
            np.testing.assert_array_equal(ours, theirs, err_msg=str(rewrites))
        for label, x in labeled:
            expected = picked(tensors[label.tensor], label.parts)
            np.testing.assert_array_equal(x, expected, err_msg=str(rewrites))
        assert all(operator.origins for operator in copy.main.operators)
    return made


def test_forms_are_exact_on_random_networks():
    made = sum((check_every_form(*layered_graph(seed)) for seed in range(80)), Counter())
    assert made.keys() == NAMES


def test_forms_are_exact_on_random_operators():
    made = sum((check_every_form(*random_integer_graph(seed)) for seed in range(40)), Counter())
    assert made["fuse activation"]


@pytest.mark.parametrize("shape", [(1, 20, 17, 1), (2, 9, 20, 3)])
def test_thin_tensors_are_copied_in_rows(shape):
    def make(g):
        x, ones = g.input(I8, *shape), (1,) * (len(shape) - 1)
        padded = g.padded(x, (*np.repeat(ones, 2), 0, 0), fill=7)
        moved = g.sliced(padded, (*(2 * n for n in ones), 0), shape)
        return tuple(g.emit("CONCAT", x, moved, axis=axis) for axis in range(len(shape)))

    assert check_every_form(*built(make))["rows as pixels"] == 4 + (shape[-1] == 1)


def shapes_after_sure_rewrites(make):
    graph, sample = built(make)
    check_every_form(graph, sample)
    make_sure_rewrites(graph.main)
    return [op.inputs[1].shape for op in graph.main.operators if "CONV" in op.kind]


@pytest.mark.parametrize(("pad", "left"), [(0, 2), (1, 4)])
def test_a_constant_channel_joins_the_next_bias_unless_that_layer_pads(pad, left):
    def make(g):
        weights = g.data(I8, (4, 1, 1, 3)) * np.array([1, 0, 1, 0])[:, None, None, None]
        hidden = g.filtered(g.input(I8, 1, 5, 5, 3), weights, bias=20_000)
        return g.filtered(hidden, g.data(I8, (2, 3, 3, 4)), pad=(pad,) * 4)

    assert shapes_after_sure_rewrites(make) == [(left, 1, 1, 3), (2, 3, 3, left)]


def test_a_channel_that_a_relu_always_cuts_is_dropped_through_a_depthwise_layer():
    def make(g):
        weights = g.data(I8, (4, 1, 1, 3)) // np.array([1, 64, 64, 1])[:, None, None, None]
        hidden = g.clamp(g.filtered(g.input(I8, 1, 5, 5, 3), weights, bias=-2000), 0, 127)
        hidden = g.filtered(hidden, g.data(I8, (3, 3, 4, 1)), kind="DEPTHWISE_CONV2D", pad=(1,) * 4)
        return g.filtered(hidden, g.data(I8, (2, 1, 1, 4)))

    assert shapes_after_sure_rewrites(make) == [(2, 1, 1, 3), (3, 3, 2, 1), (2, 1, 1, 2)]


def test_the_channels_of_an_output_all_stay():
    def make(g):
        hidden = g.filtered(g.input(I8, 1, 5, 5, 3), np.zeros((4, 1, 1, 3)))
        return hidden, g.filtered(hidden, g.data(I8, (2, 1, 1, 4)))

    assert shapes_after_sure_rewrites(make) == [(4, 1, 1, 3), (2, 1, 1, 4)]
