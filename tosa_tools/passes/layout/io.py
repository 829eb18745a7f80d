"""Changes the order of the axes of a graph's inputs and outputs."""

from dataclasses import replace

from tosa_tools.ir.editing import Editor
from tosa_tools.ir.graph import Graph, Operator, Value
from tosa_tools.ir.provenance import Record
from tosa_tools.ir.shuffle import invert

NHWC = (0, 2, 3, 1)


def put_channels_last(graph: Graph) -> None:
    """Make every input and output of rank 4 NHWC, and note that in the record."""
    main, record = graph.main, graph.record or Record()
    given: dict[Value, Value] = {}
    with Editor(main) as editor:
        editor.insert_at_start()
        for index, value in enumerate(main.inputs):
            if value.rank == len(NHWC):
                shape = tuple(value.shape[axis] for axis in NHWC)
                given[value] = main.inputs[index] = Value(value.dtype, shape, value.name)
                editor.append(
                    Operator("TRANSPOSE", [given[value]], [value], {"perms": invert(NHWC)})
                )
                record.inputs[value.name] = replace(record.inputs[value.name], perm=NHWC)
        editor.insert_before(None)
        for index, (name, value) in enumerate(graph.named_outputs()):
            if value.rank == len(NHWC):
                editor.set_output(index, given.get(value) or editor.transpose(value, NHWC))
                record.outputs[name] = replace(record.outputs[name], perm=NHWC)
