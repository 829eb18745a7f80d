"""Lowering changes none of its arguments, so a search can try one precision after another."""

from dataclasses import replace

from tests.quantizer.test_calibration import CONSTANTS, GRAPHS, SHAPE, samples
from tests.support.models import make_model, random
from tosa_tools.api.model import Model
from tosa_tools.data.coercion import Expected
from tosa_tools.data.reader import read_samples
from tosa_tools.devices.registry import TARGETS
from tosa_tools.frontend.importer import import_model
from tosa_tools.frontend.node import LoweringOptions
from tosa_tools.frontend.pins import pin_inputs
from tosa_tools.ir.finalize import finalize
from tosa_tools.quantizer.calibration.observers import Observer, observe_folds
from tosa_tools.quantizer.driver import quantize
from tosa_tools.quantizer.planning.config import QuantConfig
from tosa_tools.quantizer.planning.rules import plan_precisions
from tosa_tools.spec.types import DType


def test_one_calibration_serves_many_configurations():
    model = make_model(GRAPHS["gate"], {"x": random(SHAPE)}, constants=CONSTANTS)
    target, pins = TARGETS["integer"], pin_inputs(model.graph, {}, {}, {})
    graph = import_model(model, None, pins, ["y"], LoweringOptions(target, "unroll")).graph
    data = read_samples([Expected("x", *pins.inputs["x"])], {"x": samples(4, 1)})
    observers = observe_folds(graph, data, [0] * len(data), lambda *_: None)
    config = QuantConfig(target, Observer.statistics(observers))
    before = Model(finalize(graph)).to_bytes()

    def lowered(dtype):
        result = quantize(
            graph, replace(config, precisions=plan_precisions(graph, config.statistics, dtype))
        )
        return Model(finalize(result.graph)).to_bytes()

    first, second, third = map(lowered, (DType.INT8, DType.INT16, DType.INT8))
    assert first == third != second
    assert Model(finalize(graph)).to_bytes() == before
