"""TOSA 0.80 files made from plain tables."""

import numpy as np

from tosa_tools.serial.encoding import encode
from tosa_tools.serial.schema import load_schema

SCHEMA = load_schema("tosa_0_80")
STAMP = {"_major": 0, "_minor": 80, "_patch": 1, "_draft": False}


def op(kind, inputs, outputs, table=None, **fields):
    return {
        "op": kind,
        "inputs": inputs.split(),
        "outputs": outputs.split(),
        "attribute_type": table and f"{table}Attribute",
        "attribute": fields if table else None,
    }


def tensor(dtype, *shape, **fields):
    return {"type": dtype, "shape": shape, **fields}


def const(dtype, array):
    return tensor(dtype, *np.shape(array), data=np.asarray(array))


def entries(values, width=6):
    """A constant of type SHAPE."""
    data = b"".join(int(v).to_bytes(width, "little", signed=True) for v in np.ravel(values))
    return tensor("SHAPE", *np.shape(values), data=data)


def fp32(number):
    return np.float32(number).tobytes()


def block(*operators, name="main", inputs="x", outputs="y", **tensors):
    """Each tensor with data gets its CONST."""
    stored = [n for n, t in tensors.items() if "data" in t and not t.get("variable")]
    return {
        "name": name,
        "operators": [*(op("CONST", "", n) for n in stored), *operators],
        "tensors": [{"name": n, **t} for n, t in tensors.items()],
        "inputs": inputs.split(),
        "outputs": outputs.split(),
    }


def file_of(*blocks, stamp=STAMP, regions=None, schema=SCHEMA):
    regions = [{"name": "main", "blocks": blocks}] if regions is None else regions
    return bytes(encode(schema, {"version": stamp, "regions": regions}))
