import numpy as np

from tosa_tools.api.model import Model, load
from tosa_tools.ir.builder import Builder
from tosa_tools.ir.finalize import finalize
from tosa_tools.ir.graph import MAIN, Block, Graph, Operator, Value, Variable
from tosa_tools.passes.order import FLOAT_PASSES
from tosa_tools.passes.rewriting import run_passes
from tosa_tools.spec.types import DType


def test_a_variable_and_its_writes_survive_the_passes_and_a_file(tmp_path):
    builder, x = Builder(), Value(DType.FP32, (1,), "x")
    total = Value(DType.FP32, (1,), variable=Variable("total", np.ones(1, np.float32)))
    before = builder.emit("IDENTITY", total)
    builder.append(Operator("IDENTITY", [builder.emit("ADD", before, x)], [total]))
    after = builder.emit("IDENTITY", total)
    builder.append(Operator("IDENTITY", [builder.emit("ADD", after, after)], [total]))
    graph = Graph([Block(MAIN, [x], [before, after], builder.operators)], output_names=["a", "b"])
    run_passes(graph, *FLOAT_PASSES)
    Model(finalize(graph)).save(tmp_path / "model.tosa")
    model = load(tmp_path / "model.tosa")
    results = [[y.item() for y in model.run({"x": [2]}).values()] for _ in range(2)]
    assert results == [[1, 3], [6, 8]]


def test_a_call_stays_only_if_its_region_writes_a_variable():
    def region(name, variable):
        x, y = Value(DType.FP32, (1,)), Value(DType.FP32, (1,), variable=variable)
        return Block(name, [x], [x], [Operator("IDENTITY", [x], [y])])

    flag, x = Value(DType.BOOL, (), "flag"), Value(DType.FP32, (1,), "x")
    calls = [
        Operator(
            "COND_IF", [flag, x], [Value(x.dtype, x.shape)], {"then_graph": n, "else_graph": n}
        )
        for n in ("pure", "writing")
    ]
    regions = region("pure", None), region("writing", Variable("last", None))
    graph = Graph([Block(MAIN, [flag, x], [x], list(calls)), *regions])
    run_passes(graph, *FLOAT_PASSES)
    assert graph.main.operators == calls[1:]
