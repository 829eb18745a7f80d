"""Files made from plain tables, so that a test can make one wrong in any way."""

import numpy as np

from tosa_tools.api.model import Model
from tosa_tools.serial.encoding import encode
from tosa_tools.serial.reader import read_graph
from tosa_tools.serial.schema import load_schema

SCHEMA = load_schema("tosa_1_0")


def tensor(name, dtype="FP32", shape=(2,), **fields):
    return {"name": name, "type": dtype, "shape": shape, **fields}


def shape(name, *entries):
    return {"name": name, "rank": len(entries), "data": np.array(entries, np.int64)}


def op(kind, inputs, outputs, location=None, **attributes):
    table = SCHEMA.enums["Attribute"].names.get(SCHEMA.enums["Op"].numbers.get(kind))
    return {
        "op": kind,
        "inputs": inputs.split(),
        "outputs": outputs.split(),
        "attribute_type": table,
        "attribute": attributes if table else None,
        "location": location and {"text": location},
    }


def block(*operators, name="main", inputs="x", outputs="y", tensors=(), shapes=()):
    """A name that is used but not given is declared as FP32[2], unless it starts with '?'."""
    used = [*inputs.split(), *outputs.split()]
    used += [name for o in operators for name in o["inputs"] + o["outputs"]]
    given = {table["name"] for table in (*tensors, *shapes)}
    implied = [tensor(n) for n in dict.fromkeys(used) if n not in given and n[0] != "?"]
    return {
        "name": name,
        "operators": operators,
        "tensors": [*tensors, *implied],
        "shapes": shapes,
        "inputs": inputs.split(),
        "outputs": outputs.split(),
    }


def file_of(*blocks, version=(1, 0, 0, False), **fields):
    stamp = dict(zip(("_major", "_minor", "_patch", "_draft"), version, strict=False))
    regions = [{"name": b.get("region", b["name"]), "blocks": [b]} for b in blocks]
    return bytes(encode(SCHEMA, {"version": stamp, "regions": regions, **fields}))


def model_of(data):
    return Model(read_graph(data, "model.tosa"))


def codes(*blocks, **device):
    return [error.code for error in model_of(file_of(*blocks)).validate(**device).errors]


ABS = op("ABS", "x", "y")
FLAG = tensor("c", "BOOL", ())


def branching(then="a", otherwise="a", **options):
    call = op("COND_IF", "c x", "y", then_graph=then, else_graph=otherwise)
    return block(call, inputs="c x", tensors=[FLAG], **options)


def varied_file():
    """Valid, with a constant, a shape, attributes, a variable, provenance and a region."""
    note = '{"tosa_tools":1,"node":"n","op_type":"Pad","record":{"constants":{"k":[1]}}}'
    bound = np.float32(1).tobytes()
    return file_of(
        block(
            op("CONST", "", "fill", note),
            op("CONST_SHAPE", "", "pads"),
            op("CLAMP", "x", "k", min_val=bound, max_val=bound, nan_mode="IGNORE"),
            op("IDENTITY", "k", "state"),
            op("COND_IF", "c k", "t", then_graph="a", else_graph="a"),
            op("PAD", "t pads fill", "p"),
            op("TRANSPOSE", "p", "y", perms=[0]),
            inputs="c x",
            tensors=[
                FLAG,
                tensor("fill", shape=(1,), data=bound),
                tensor("state", variable=True, data=bytes(8)),
                tensor("p", shape=(5,)),
                tensor("y", shape=(5,)),
            ],
            shapes=[shape("pads", 1, 2)],
        ),
        block(ABS, name="a"),
    )
