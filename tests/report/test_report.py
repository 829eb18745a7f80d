import re

import numpy as np
import onnx
import pytest
from onnx import numpy_helper

from tests.support.browser import evaluate
from tests.support.onnx_text import SAMPLES, parse
from tosa_tools import convert, diff
from tosa_tools.report.charts import ErrorPlot, Series, histograms
from tosa_tools.report.comparison import facts_of
from tosa_tools.report.rendering import TEMPLATES

HOSTILE = """"'></title></svg></td><script>document.title=1</script><img src=x onerror=a()>&lt;"""
STATES = {"h": "h_next", "c": "c_next"}
CHARTS = TEMPLATES.get_template("charts.html").module


def render(*compared):
    return TEMPLATES.get_template("comparison.html").render(facts_of(*compared), hidden=str)


def spoiled(source, weights):
    model = onnx.ModelProto.FromString(source.SerializeToString())
    (tensor,) = (t for t in model.graph.initializer if t.name == weights)
    tensor.CopyFrom(numpy_helper.from_array(numpy_helper.to_array(tensor) * 1.2, weights))
    return convert(model)


def test_the_page_shows_the_verdict_and_its_table_sorts():
    source = onnx.load(SAMPLES / "keyword_spotter.onnx")
    result = diff(source, spoiled(source, "lstm_w"), layers=True)
    found = evaluate(
        render(result, "a.onnx", "a.tosa"),
        """const texts = (selector) => [...page.querySelectorAll(selector)].map(e => e.textContent);
        const sorted = (n) => {
          page.querySelector(`#layers th:nth-child(${n}) button`).click();
          return texts(`#layers td:nth-child(${n})`);
        };
        return {
          headings: texts("h1, h2"), header: texts("header")[0], mark: texts("svg .bad"),
          border: getComputedStyle(page.querySelector("header")).borderLeftWidth,
          dots: page.querySelectorAll(".s0 circle").length,
          requests: page.defaultView.performance.getEntriesByType("resource").length,
          up: sorted(5), down: sorted(5), types: sorted(3),
        };""",
    )
    sections = ["Error along the layers", "Outputs", "Worst tensors", "Layers"]
    assert found["headings"] == ["Mismatch in 1 of 1 output", *sections]
    assert "First to diverge: LSTM node lstm" in found["header"]
    assert found["mark"] == ["first to diverge: lstm"]
    assert (found["border"], found["requests"], found["dots"]) == ("6px", 0, len(result.layers))
    errors = sorted(float(f"{layer.to_json()['max_abs_error']:.3g}") for layer in result.layers)
    assert list(map(float, found["up"])) == errors == list(map(float, found["down"]))[::-1]
    assert found["types"] == sorted((layer.op_type for layer in result.layers), key=str.lower)


def test_hostile_names_stay_text():
    source = parse("g (float[3] h) => (float[3] y) { y = Add (h, w) }", w=np.ones(3, np.float32))
    name = f"{HOSTILE}\x1b\u202e"
    source.graph.output[0].name = source.graph.node[0].output[0] = source.graph.node[0].name = name
    result = diff(source, spoiled(source, "w"), layers=True, states={"h": name}, steps=3)
    found = evaluate(
        render(result, HOSTILE, "not utf-8 \udcff"),
        """return [
          page.title, page.querySelectorAll("script, img, [onerror]").length,
          [...page.querySelectorAll("td.name, header code")].map(e => e.firstChild.data),
          page.querySelector("h3").title, page.querySelectorAll("svg polyline").length,
        ];""",
    )
    shown = rf"{HOSTILE}\x1b\u202e"
    names = [r"not utf-8 \udcff", HOSTILE, shown, shown, result.worst_sample, shown, shown, shown]
    assert found == ["tosa-diff: Mismatch in 1 of 1 output", 1, names, shown, 2]


def test_drift_is_plotted_and_nothing_is_linked():
    source = SAMPLES / "streaming_lstm.onnx"
    html = render(diff(source, convert(source), states=STATES, steps=7), "a", "b")
    lines = re.findall(r'<polyline points="([^"]*)"', html)
    assert [len(line.split()) for line in lines] == [7, 7, 7]
    assert "Outputs match" in html
    assert not re.search(r"\b(src|href)=|url\(|@import|://", html)


def test_a_long_plot_stays_small_and_keeps_its_peak():
    errors = [1e-6] * 50_000
    errors[31_415] = 1.0
    svg = CHARTS.error_plot("t", ErrorPlot(["x"] * len(errors), [Series("y", errors)]))
    (line,) = re.findall(r'points="([^"]*)"', svg)
    assert len(svg) < 30_000
    assert len({point.split(",")[1] for point in line.split()}) == 2


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(
    "values", [[], [0.0], [np.nan], [np.inf, 1], [1e308, -1e308], [5e-324, 0], [True, False]]
)
def test_odd_values_can_be_drawn(values):
    array = np.array(values)
    errors = Series("y", [*abs(array[array == array]), None])
    drawn = CHARTS.error_plot("t", ErrorPlot(["x"] * (len(values) + 1), [errors]))
    for chart in histograms(array, array) or ():
        drawn += CHARTS.histogram("t", chart, ["s0", "s1"])
    assert not re.search(r"nan|inf", drawn)
