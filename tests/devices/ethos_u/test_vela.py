"""Tests what `compile` makes of Vela's reports and of its failures."""

import csv
import subprocess
import sys

import numpy as np
import pytest

import tosa_tools
from tests.support.browser import evaluate
from tests.support.firmware import small_cnn
from tests.support.onnx_text import SAMPLES, parse
from tosa_tools import CompilationError, InvalidModelError, UsageError
from tosa_tools.devices.ethos_u.vela import settings
from tosa_tools.devices.ethos_u.vela.failures import explain
from tosa_tools.devices.ethos_u.vela.running import VelaInput, VelaRun, run_vela
from tosa_tools.devices.ethos_u.vela.scheduling import schedule
from tosa_tools.devices.ethos_u.vela.settings import NPU_TARGETS, vela_options
from tosa_tools.firmware.result import Compiled, LiveTensor, NodeCost
from tosa_tools.report.compilation import render
from tosa_tools.support.programs import Finished

U55 = "ethos-u55-128"


@pytest.fixture(scope="module")
def compiled():
    return tosa_tools.compile(small_cnn(), accelerator=U55)


def test_the_figures_are_those_of_plain_vela(compiled, tmp_path):
    small_cnn().save(tmp_path / "m.tosa")
    system = ["--config=Arm/vela.ini", "--system-config=Ethos_U55_High_End_Embedded"]
    words = ["m.tosa", f"--accelerator-config={U55}", *system, "--memory-mode=Shared_Sram"]
    subprocess.run([sys.executable, "-m", "ethosu.vela", *words], cwd=tmp_path, check=True)
    (row,) = csv.DictReader(next(tmp_path.glob("output/*.csv")).read_text().splitlines())
    assert compiled.cycles == int(row["cycles_total"])
    assert compiled.sram_bytes == float(row["sram_memory_used"]) * 1024
    assert compiled.seconds == pytest.approx(compiled.cycles / 500e6)


def test_the_worker_gives_the_file_of_plain_vela(tmp_path):
    source, options = VelaInput(small_cnn().graph), vela_options(U55, ["--optimise=Size"])
    (tmp_path / "m.tosa").write_bytes(source.serialized)
    words = [sys.executable, "-m", "ethosu.vela", "m.tosa", *options]
    subprocess.run(words, cwd=tmp_path, check=True)
    assert run_vela(source, options).tflite == (tmp_path / "output/m_vela.tflite").read_bytes()


def test_a_run_beyond_its_time_limit_is_stopped():
    run = run_vela(VelaInput(small_cnn().graph), vela_options(U55, []), time_limit=0.01)
    assert (run.process.ending, run.tflite) == ("did not finish", b"")


def test_cycles_are_summed_by_onnx_node(compiled):
    cycles = [each.cycles for each in compiled.nodes]
    assert compiled.nodes[0] == NodeCost("wide", "Conv", max(cycles))
    assert {each.node for each in compiled.nodes} >= {"narrow", "wide", "join", "pool"}
    assert cycles == sorted(cycles, reverse=True)
    assert sum(cycles) == pytest.approx(compiled.cycles, abs=len(cycles))


def test_every_accelerator_is_one_of_velas():
    from ethosu.vela.architecture_features import Accelerator

    assert set(NPU_TARGETS) == set(Accelerator.member_list())


def test_a_budget_is_kept(compiled):
    budget = compiled.sram_bytes - 1024
    assert tosa_tools.compile(small_cnn(), accelerator=U55, sram=budget).sram_bytes <= budget


def test_a_budget_out_of_reach_names_the_tensors_at_the_peak():
    with pytest.raises(CompilationError, match="`sram` allows 8,192") as caught:
        tosa_tools.compile(small_cnn(), accelerator=U55, sram=8192)
    found = {(error.node, error.message) for error in caught.value.errors}
    assert found >= {("narrow", "'a' takes 16,384 bytes"), ("wide", "'b' takes 16,384 bytes")}


def test_a_failed_allocation_names_them_too():
    """No small model makes Vela's allocator fail, so its message is added to a real run's."""
    source, options = VelaInput(small_cnn().graph), vela_options(U55, [])
    printed = run_vela(source, options).process.output
    printed += "RuntimeError: Failed to allocate tensors. Memory used 40000, limit 32768)"
    error = explain(VelaRun(Finished(1, printed), 0), source, options)
    assert "needs 40,000 bytes of SRAM, and its memory mode has 32,768" in error.headline
    assert "wide" in {each.node for each in error.errors}


def test_a_loop_is_reported_without_its_body():
    source = parse("""g (int32[4] a, int64 n) => (int32[4] y) {
        [loop] y = Loop (n, , a) <body = b (int64 i, bool c, int32[4] v) => (bool d, int32[4] w) {
            d = Identity (c)  w = Abs (v)
        }>
    }""")
    model = tosa_tools.convert(source, target="ethos-u85", rnn="loop")
    found = tosa_tools.compile(model, accelerator="ethos-u85-128")
    assert [each.node for each in found.nodes] == ["loop"]
    assert "leave out the bodies" in found.warnings[0]


def test_a_file_for_another_target_is_refused():
    with pytest.raises(InvalidModelError, match=r"convert\(target='ethos-u55'\)"):
        tosa_tools.compile(tosa_tools.convert(SAMPLES / "streaming_lstm.onnx"), accelerator=U55)


def failure_of(graph):
    """Give Vela a graph that the validator would have refused."""
    with pytest.raises(CompilationError) as caught:
        schedule(VelaInput(graph), vela_options(U55, []), None)
    return caught.value


def test_a_failure_names_its_node():
    source = parse("""g (int32[8] x) => (int32[8] y) {
        [before] a = Abs (x)  [culprit] b = Greater (a, x)
        [cast] c = Cast <to = 6> (b)  [after] y = Add (c, a)
    }""")
    error = failure_of(tosa_tools.convert(source, target="ethos-u85").graph)
    assert "could not run on NPU" in error.headline and "Traceback" not in error.headline
    assert [(each.node, each.op_type) for each in error.errors] == [("culprit", "Greater")]


def test_a_crash_names_its_node():
    source = parse("""g (int32[8] x, int8[1] shift) => (int32[8] y) {
        [before] a = Abs (x)  [culprit] b = Mul (a, x)  [after] y = Add (b, x)
    }""")
    graph = tosa_tools.convert(source).graph
    (product,) = (operator for operator in graph.operators() if operator.kind == "MUL")
    product.inputs[2] = graph.main.inputs[1]  # Vela takes the shift for a constant.
    error = failure_of(graph)
    assert "Vela crashed" in error.headline
    assert [each.node for each in error.errors] == ["culprit"]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"accelerator": "ethos-u55"}, "did you mean 'ethos-u55-"),
        ({"sram": 0}, "int >= 1"),
        ({"vela_flags": "--optimise Size"}, "Expected list"),
        ({"vela_flags": ["--output-f=raw"]}, "--output-format is set already"),
        ({"vela_flags": ["--arena-cache-size", "9"], "sram": 9}, "only one of them"),
        ({"vela_flags": ["--bogus"]}, "unrecognized arguments: --bogus"),
        ({"vela_flags": ["--memory-mode", "Bogus"]}, "Memory_Mode.Bogus not found"),
        ({"vela_flags": ["--cop-format", "COP2"]}, "driver takes only --cop-format COP1"),
        ({"vela_flags": ["--cop=COP2", "--separate-io-regions"]}, "driver takes only"),
        ({"vela_flags": ["--version"]}, "compiles nothing"),
        ({"inputs": {"x": np.zeros(3)}}, "input 'x'"),
    ],
)
def test_bad_options(options, message):
    with pytest.raises(UsageError, match=message):
        tosa_tools.compile(small_cnn(), **{"accelerator": U55} | options)


def test_another_configuration_file_replaces_the_defaults(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    system = "[System_Config.Board]\ncore_clock=100e6\naxi0_port=Sram\naxi1_port=OffChipFlash\n"
    speeds = "Sram_clock_scale=1\nOffChipFlash_clock_scale=1\n"
    mode = "[Memory_Mode.Mine]\nconst_mem_area=Axi1\narena_mem_area=Axi0\ncache_mem_area=Axi0\n"
    flags = ["--config", "board.ini", "--system-config", "Board", "--memory-mode", "Mine"]
    (tmp_path / "board.ini").write_text(system + mode)
    with pytest.raises(UsageError, match="with these settings no model compiles"):
        tosa_tools.compile(small_cnn(), accelerator=U55, vela_flags=flags)
    (tmp_path / "board.ini").write_text(system + speeds + mode)
    found = tosa_tools.compile(small_cnn(), accelerator=U55, vela_flags=flags)
    assert (found.system, found.seconds) == ("Board", pytest.approx(found.cycles / 100e6))


def test_without_vela_the_error_gives_the_install_command(monkeypatch):
    monkeypatch.setattr(settings, "installed_file", lambda *_: None)
    with pytest.raises(UsageError, match=r'pip install "\.\[ethos-u\]"'):
        tosa_tools.compile(small_cnn(), accelerator=U55)


def test_the_page_draws_the_cycles_and_keeps_names_as_text():
    name = "<img src=x>"
    nodes = [NodeCost(name, "Conv", 300), NodeCost("relu", "Relu", 100)]
    peak = [LiveTensor(name, 64)]
    page = render(Compiled(U55, {}, 400, 1e-6, 64, 99, 99, nodes=nodes, peak_tensors=peak), name)
    script = """const all = (selector) => [...page.querySelectorAll(selector)];
        return [all("img").length, all("meter").map((bar) => bar.value),
                all("#nodes tbody tr:first-child td").map((cell) => cell.textContent)];"""
    images, widths, cells = evaluate(page, script)
    assert (images, cells) == (0, [name, "Conv", "300", "75.0%"])
    assert widths[0] == pytest.approx(3 * widths[1], rel=0.01)


def test_an_older_vela_is_refused(monkeypatch):
    monkeypatch.setattr(settings, "version", lambda _: "5.1.0")
    with pytest.raises(UsageError, match=r"Vela 5\.1\.0 .* 5\.2 or later is needed"):
        tosa_tools.compile(small_cnn(), accelerator=U55)
    monkeypatch.setattr(settings, "version", lambda _: "5.10.1.dev3")
    assert settings.vela_version() == "5.10.1"


def test_without_flash_the_model_counts_as_sram(compiled):
    flags = ["--memory-mode=Sram_Only"]
    found = tosa_tools.compile(small_cnn(), accelerator=U55, vela_flags=flags)
    assert found.sram_bytes == sum(each.bytes for each in found.peak_tensors)
    assert LiveTensor("(the model)", found.flash_bytes) in found.peak_tensors
    assert b"Put the model in SRAM" in found.files["model.h"]
    assert b"Put the model in SRAM" not in compiled.files["model.h"]
    with pytest.raises(CompilationError, match="the model needs"):
        tosa_tools.compile(
            small_cnn(),
            accelerator=U55,
            vela_flags=flags,
            sram=found.sram_bytes - found.flash_bytes,
        )
