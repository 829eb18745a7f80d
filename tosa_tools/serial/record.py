"""Stores provenance in the operators' location text, as `docs/format.md` describes."""

import json
import math
from collections.abc import Sequence
from dataclasses import asdict
from typing import Any, TypeVar

import numpy as np

from tosa_tools.ir.graph import Block, Operator, Value
from tosa_tools.ir.provenance import Label, Origin, Port, Record
from tosa_tools.ir.shuffle import Shuffle

VERSION = 1
_KEY = "tosa_tools"
_PREFIX = f'{{"{_KEY}":{VERSION},'
_MAX_AXES = 64  # numpy's limit.

_to_text = json.JSONEncoder(separators=(",", ":"), default=lambda item: item.tolist()).encode

T = TypeVar("T")


def location_text(operator: Operator, inputs: Sequence[Value], record: Record | None) -> str:
    """A block's first operator also carries the labels of its `inputs`; main's, the `record`."""
    note: dict[str, Any] = {}
    if operator.origin:
        note |= {"node": operator.origin.node, "op_type": operator.origin.op_type}
    for key, values in (("labels", operator.outputs), ("input_labels", inputs)):
        if any(value.labels for value in values):
            note[key] = [[_label_to_json(label) for label in value.labels] for value in values]
    if record:
        note["record"] = asdict(record)
    if not note:
        return operator.location
    if operator.location:
        note["text"] = operator.location
    return _to_text({_KEY: VERSION, **note})


def _label_to_json(label: Label) -> dict[str, Any]:
    stored: dict[str, Any] = {"tensor": label.tensor}
    if not label.shuffle.is_identity:
        stored |= {"shape": label.shuffle.shape, "perm": label.shuffle.perm}
    if label.scale is not None:
        stored["scale"] = label.scale
    if label.zero_point:
        stored["zero_point"] = label.zero_point
    return stored


def restore(block: Block) -> Record | None:
    """Turn our location text back into origins and labels. Any other text is left where it is."""
    record = None
    for index, operator in enumerate(block.operators):
        if operator.location.startswith(_PREFIX):
            try:
                found = _restore(operator, block, first=index == 0)
            except (ValueError, OverflowError, RecursionError):
                continue
            record = record if index else found
    return record


def _restore(operator: Operator, block: Block, first: bool) -> Record | None:
    """Changes nothing unless the whole text is sound."""
    note = json.loads(operator.location)
    origin = None
    if "node" in note:
        origin = Origin(_a(str, note["node"]), _a(str, note.get("op_type")))
    labelled = [
        (value, tuple(_label(item, value) for item in _a(list, items)))
        for key, values in (("labels", operator.outputs), ("input_labels", block.inputs))
        if key in note
        for value, items in zip(values, _a(list, note[key]), strict=True)
    ]
    record = _record(_a(dict, note["record"]), block) if "record" in note and first else None
    operator.location, operator.origin = _a(str, note.get("text", "")), origin
    for value, labels in labelled:
        value.labels = labels
    return record


def _a(kind: type[T], item: Any) -> T:
    if type(item) is not kind:
        raise ValueError(f"not a {kind.__name__}")
    return item


def _optional(kind: type[T], item: Any) -> T | None:
    return None if item is None else _a(kind, item)


def _number(item: Any) -> float:
    return float(item) if type(item) is int else _a(float, item)


def _integer(item: Any) -> int:
    if abs(_a(int, item)) >= 1 << 63:
        raise ValueError("too large")
    return int(item)


def _permutation(items: Any, rank: int) -> tuple[int, ...]:
    perm = tuple(map(_integer, _a(list, items)))
    if rank > _MAX_AXES or sorted(perm) != list(range(rank)):
        raise ValueError("not a permutation")
    return perm


def _label(item: Any, value: Value) -> Label:
    stored, shuffle = _a(dict, item), Shuffle()
    if "perm" in stored:
        shape = tuple(map(_integer, _a(list, stored.get("shape"))))
        shuffle = Shuffle(shape, _permutation(stored["perm"], len(shape)))
        if min(shape, default=0) < 1 or math.prod(shape) != value.size:
            raise ValueError("not this value's shape")
    scale = stored.get("scale")
    if isinstance(scale, list):
        scale = tuple(map(_number, scale))
        if (len(scale),) not in ((1,), value.shape[-1:]):
            raise ValueError("not one scale for each channel")
    elif scale is not None:
        scale = _number(scale)
    zero_point = _integer(stored.get("zero_point", 0))
    return Label(_a(str, stored.get("tensor")), shuffle, scale, zero_point)


def _port(item: Any, rank: int | None) -> Port:
    stored = _a(dict, item)
    scale, zero_point, perm = (stored.get(key) for key in ("scale", "zero_point", "perm"))
    if (dtype := _a(str, stored.get("onnx_dtype"))) not in np.sctypeDict:
        raise ValueError("not a numpy type")
    if perm is not None:
        perm = _permutation(perm, len(_a(list, perm)) if rank is None else rank)
    return Port(
        dtype,
        None if scale is None else _number(scale),
        None if zero_point is None else _integer(zero_point),
        perm,
    )


def _constant(item: Any) -> Any:
    if np.asarray(item).dtype.kind not in "biuf":
        raise ValueError("not an array of numbers")
    return item


def _record(stored: dict[str, Any], block: Block) -> Record:
    def entries(key: str) -> list[tuple[str, Any]]:
        return list(_a(dict, stored.get(key, {})).items())

    def ports(key: str, values: list[Value]) -> dict[str, Port]:
        ranks = {value.name: value.rank for value in values}
        return {name: _port(item, ranks.get(name)) for name, item in entries(key)}

    return Record(
        target=_a(str, stored.get("target", "generic")),
        inputs=ports("inputs", block.inputs),
        outputs=ports("outputs", block.outputs),
        constants={name: _constant(item) for name, item in entries("constants")},
        states={name: _a(str, item) for name, item in entries("states")},
        quantize=_optional(str, stored.get("quantize")),
        snr_db={name: _number(item) for name, item in entries("snr_db")},
    )
