"""With an accelerator, Vela chooses the forms, within the budgets."""

import json

import numpy as np
import onnx
import pytest

import tosa_tools
from tests.support.commands import call, call_json
from tests.support.onnx_text import parse
from tests.support.spoiling import diverging, hunt, noise
from tests.support.twins import TWINS, onnx_twin, samples_for_twins, tflite_twin
from tests.support.vela import ACCELERATORS
from tosa_tools.devices.ethos_u.vela.running import VelaInput, run_vela
from tosa_tools.devices.ethos_u.vela.settings import vela_options
from tosa_tools.search.npu.compiler import Compiler
from tosa_tools.support.errors import CompilationError, UsageError

U55, U85 = "ethos-u55-128", "ethos-u85-256"


def network(shape, body, **shapes):
    weights = {name: noise(*x, spread=np.prod(x[1:]) ** -0.5) for name, x in shapes.items()}
    text = f"g (float{list(shape)} x) => (y) {{ {body} }}"
    return parse(text, **weights), {"x": noise(16, *shape, seed=7)}


def spotter():
    body = """[first] a = Conv <strides = [2, 2], pads = [4, 1, 5, 1]> (x, w1)  b = Relu (a)
        [spatial] c = Conv <group = 32, pads = [1, 1, 1, 1]> (b, w2)  d = Relu (c)
        [mixing] e = Conv (d, w3)  [sum] f = Add (e, d)  y = GlobalAveragePool (f)"""
    return network((1, 1, 49, 10), body, w1=(32, 1, 10, 4), w2=(32, 1, 3, 3), w3=(32, 32, 1, 1))


def wide_picture():
    body = """[grow] a = Conv <pads = [1, 1, 1, 1]> (x, w1)  b = Relu (a)
        [spatial] c = Conv <group = 64, pads = [2, 2, 2, 2], strides = [2, 2]> (b, w2)
        [shrink] y = Conv (c, w3)"""
    return network((1, 3, 12, 160), body, w1=(64, 3, 3, 3), w2=(64, 1, 5, 5), w3=(4, 64, 1, 1))


def converted(made, **options):
    source, data = made
    usual = {"quantize": "int8", "calibration": data, "min_snr": 0, "io_layout": "nhwc"}
    return tosa_tools.convert(source, **usual | options)


def by_vela(model, accelerator, *flags):
    return run_vela(VelaInput(model.graph), vela_options(accelerator, flags))


def long_filter():
    return network((1, 1, 1024), "y = Conv <strides = [2]> (x, w)", w=(1, 1, 64))


def recurrent():
    text = "every, y = LSTM <hidden_size = 16> (x, w, r)"
    return network((6, 1, 8), text, w=(1, 64, 8), r=(1, 64, 16))


@pytest.mark.parametrize(
    ("make", "accelerator", "name", "share"),
    [
        (spotter, U55, "gather pixels", 0.65),
        (long_filter, U55, "pack pixels", 0.15),
        (recurrent, U85, "weights in SRAM", 0.8),
    ],
)
def test_the_file_is_faster_with_the_same_bits(make, accelerator, name, share):
    plain = converted(make(), target=accelerator.rpartition("-")[0])
    tuned = converted(make(), accelerator=accelerator)
    assert name in [rewrite.name for rewrite in tuned.rewrites]
    assert tuned.cost.cycles == by_vela(tuned, accelerator).figures.cycles
    assert tuned.cost.cycles < share * by_vela(plain, accelerator).figures.cycles
    assert tuned.cost in [trial.cost for trial in tuned.trials]
    assert tosa_tools.diff(plain, tuned, inputs=make()[1], atol=0, rtol=0).ok


def test_the_same_input_gives_the_same_bytes():
    assert len({converted(spotter(), accelerator=U55).to_bytes() for _ in range(2)}) == 1


def test_a_large_dilation_needs_no_accelerator():
    made = network(
        (1, 16, 256), "y = Conv <dilations = [64], pads = [128, 0]> (x, w)", w=(16, 16, 3)
    )
    model = converted(made, target="ethos-u55")
    assert model.cost is None and by_vela(model, U55).figures.cycles < 10_000


@pytest.mark.parametrize(
    ("make", "options", "weights", "node"),
    [
        (spotter, {}, "w1", "first"),
        (wide_picture, {"sram": 28 << 10}, "w2", "spatial"),
    ],
)
def test_the_layers_of_a_rewritten_file_are_compared(make, options, weights, node):
    source, data = make()
    options = options | {"accelerator": U55, "quantize": "int8", "calibration": data}
    few = {"x": data["x"][:4]}
    assert hunt(source, None, few, **options).ok
    assert diverging(hunt(source, weights, few, **options))[0] == node


def test_cycles_are_still_counted_by_node():
    compiled = tosa_tools.compile(converted(spotter(), accelerator=U55), accelerator=U55)
    assert {"first", "spatial", "mixing", "sum"} <= {each.node for each in compiled.nodes}


def test_bands_of_columns_reach_a_budget_that_rows_cannot():
    budget = 28 << 10
    with pytest.raises(CompilationError, match="bytes of SRAM"):
        tosa_tools.compile(
            converted(wide_picture(), target="ethos-u55"), accelerator=U55, sram=budget
        )
    model = converted(wide_picture(), accelerator=U55, sram=budget)
    assert "bands of columns" in [rewrite.name for rewrite in model.rewrites]
    assert by_vela(model, U55, f"--arena-cache-size={budget}").sram_bytes <= budget


@pytest.mark.parametrize(("memory", "word"), [("sram", "SRAM"), ("flash", "flash")])
def test_a_budget_that_no_file_meets_is_refused(memory, word):
    with pytest.raises(
        CompilationError, match=f"needs [\\d,]+ bytes of {word}, and `{memory}` allows 600"
    ):
        converted(spotter(), accelerator=U55, **{memory: 600})


def test_auto_gives_up_speed_to_fit_the_flash():
    body = "a = MatMul (x, w1)  b = MatMul (a, w2)  y = MatMul (b, w3)"
    made = network((1, 64, 96), body, w1=(96, 96), w2=(96, 96), w3=(96, 96))
    options = {"quantize": "auto", "min_snr": 30}
    free = converted(made, accelerator=U85, **options)
    budget = int(free.cost.flash_bytes * 0.97)
    tight = converted(made, accelerator=U85, flash=budget, **options)
    assert tight.cost.flash_bytes <= budget and tight.snr_db["y"] >= 30


def test_a_form_whose_firmware_is_wrong_is_not_taken(monkeypatch):
    monkeypatch.setattr(Compiler, "gives", lambda *_: False)
    assert converted(spotter(), accelerator=U55).rewrites == []


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"sram": 1000}, "`sram` needs `accelerator`"),
        ({"accelerator": "ethos-u55"}, "did you mean"),
        ({"accelerator": U55, "target": "ethos-u85"}, "needs 'ethos-u55'"),
        ({"accelerator": U55, "vela_flags": ["--no-such-flag"]}, "--no-such-flag"),
    ],
)
def test_options_that_do_not_fit_are_refused(options, cause):
    with pytest.raises(UsageError, match=cause):
        converted(long_filter(), **options)


def test_the_command_reports_the_cost_and_passes_flags_to_vela(tmp_path):
    source, data = long_filter()
    onnx.save(source, path := tmp_path / "net.onnx")
    np.savez(tmp_path / "data.npz", **data)
    flags = f"--accelerator={U55}", "--quantize=int8", f"--calibration={tmp_path / 'data.npz'}"
    said = call_json("convert", path, *flags, "--sram=64K", "--flash=1M")
    assert said["rewrites"][0]["nodes"] == ["y"]
    assert said["cycles"] == min(trial["cycles"] for trial in said["trials"])
    assert f"{said['cycles']:,} cycles" in call("convert", path, *flags).stdout
    other = call("convert", path, *flags, "--json", "--", "--memory-mode=Sram_Only").stdout
    assert json.loads(other)["sram_bytes"] > said["sram_bytes"]
    assert "only one model" in call("convert", path, path, status=2).stderr


# Where Vela has a form for TFLite that no TOSA operators give.
DEARER = {
    ("reflect", "ethos-u55"): 1.05,
    ("reflect", "ethos-u85"): 1.11,
    ("asymmetric_bilinear", "ethos-u55"): 1.4,
    ("any_prelu", "ethos-u85"): 1.28,
    ("maximum", "ethos-u55"): 1.27,
    ("maximum", "ethos-u85"): 1.25,
}


@pytest.mark.parametrize("target", ["ethos-u55", "ethos-u85"])
@pytest.mark.parametrize("name", TWINS)
def test_a_usual_layer_costs_no_more_than_in_tflite(name, target, tmp_path):
    accelerator = ACCELERATORS[target]
    theirs, shape = tflite_twin(name, tmp_path, accelerator)
    made = onnx_twin(name, shape[3]), samples_for_twins()
    # All but these are as cheap without asking Vela.
    is_tuned = name in ("concat", "any_prelu") or (name, target) in DEARER
    model = converted(made, target=target, accelerator=accelerator if is_tuned else None)
    ours = by_vela(model, accelerator)
    assert ours.figures.cycles <= theirs["cycles"] * DEARER.get((name, target), 1.02)
    assert ours.sram_bytes <= theirs["sram_bytes"] * 1.05 + 10_000
    result = tosa_tools.diff(made[0], model, inputs=made[1], min_snr=12)
    assert result.ok, result.failures
