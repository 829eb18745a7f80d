"""Stores provenance in the operators' location text, as `docs/format.md` describes."""

import json
import math
from collections.abc import Sequence
from typing import Any, TypeVar

import numpy as np

from tosa_tools.ir.graph import Block, Operator, Value
from tosa_tools.ir.provenance import CacheWindow, Encoding, Label, Origin, Record
from tosa_tools.ir.quant_params import QuantParams
from tosa_tools.ir.shuffle import Shuffle
from tosa_tools.spec.types import DType

VERSION = 1
_KEY = "tosa_tools"
_PREFIX = f'{{"{_KEY}":{VERSION},'
_MAX_AXES = 64  # numpy's limit.
_ONLY_IF_SET = ("float16", "windows", "preprocessing", "agreement")

_to_text = json.JSONEncoder(separators=(",", ":"), default=lambda item: item.tolist()).encode

T = TypeVar("T")


def location_text(operator: Operator, inputs: Sequence[Value], record: Record | None) -> str:
    """Return the location text that stores an operator's provenance.

    A block's first operator also carries the labels of the block's `inputs`. That of the main block
    carries the `record` as well.
    """
    note: dict[str, Any] = {}
    if operator.origin:
        note |= vars(operator.origin)
    if fused := operator.origins[1:]:
        note["fused"] = [vars(origin) for origin in fused]
    for key, values in (("labels", operator.outputs), ("input_labels", inputs)):
        if any(value.labels for value in values):
            note[key] = [[_label_to_json(label) for label in value.labels] for value in values]
    if record:
        note["record"] = _record_to_json(record)
    if not note:
        return operator.location
    if operator.location:
        note["text"] = operator.location
    return _to_text({_KEY: VERSION, **note})


def _label_to_json(label: Label) -> dict[str, Any]:
    stored: dict[str, Any] = {"tensor": label.tensor}
    if not label.shuffle.is_identity:
        stored |= {"shape": label.shuffle.shape, "perm": label.shuffle.perm}
    if params := label.params:
        stored["scale"] = params.scales if params.channel_scales else params.scale
    if zero_point := params.zero_point if params else -label.offset:
        stored["zero_point"] = zero_point
    return stored


def _record_to_json(record: Record) -> dict[str, Any]:
    ports_by_key = {"inputs": record.inputs, "outputs": record.outputs}
    fields = vars(record) | {"windows": {name: vars(x) for name, x in record.windows.items()}}
    fields = {key: item for key, item in fields.items() if item or key not in _ONLY_IF_SET}
    return fields | {
        key: {name: _port_to_json(port) for name, port in ports.items()}
        for key, ports in ports_by_key.items()
    }


def _port_to_json(port: Encoding) -> dict[str, Any]:
    scale, zero_point = (port.params.scale, port.params.zero_point) if port.params else (None, None)
    return {
        "onnx_dtype": port.onnx_dtype,
        "scale": scale,
        "zero_point": zero_point,
        "perm": port.perm,
    } | ({"range": port.range} if port.range else {})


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
    """Parse one operator's location text. Nothing changes unless the whole text is valid."""
    note = json.loads(operator.location)
    nodes = [note, *_checked(list, note.get("fused", []))] if "node" in note else []
    origins = tuple(map(_origin, nodes))
    labeled = [
        (value, tuple(_label(item, value) for item in _checked(list, items)))
        for key, values in (("labels", operator.outputs), ("input_labels", block.inputs))
        if key in note
        for value, items in zip(values, _checked(list, note[key]), strict=True)
    ]
    record = _record(_checked(dict, note["record"]), block) if "record" in note and first else None
    operator.location, operator.origins = _checked(str, note.get("text", "")), origins
    for value, labels in labeled:
        value.labels = labels
    return record


def _checked(kind: type[T], item: Any) -> T:
    if type(item) is not kind:
        raise ValueError(f"not a {kind.__name__}")
    return item


def _optional(kind: type[T], item: Any) -> T | None:
    return None if item is None else _checked(kind, item)


def _number(item: Any) -> float:
    return float(item) if type(item) is int else _checked(float, item)


def _integer(item: Any) -> int:
    if abs(_checked(int, item)) >= 1 << 63:
        raise ValueError("too large")
    return int(item)


def _permutation(items: Any, rank: int) -> tuple[int, ...]:
    perm = tuple(map(_integer, _checked(list, items)))
    if rank > _MAX_AXES or sorted(perm) != list(range(rank)):
        raise ValueError("not a permutation")
    return perm


def _origin(item: Any) -> Origin:
    stored = _checked(dict, item)
    return Origin(_checked(str, stored.get("node")), _checked(str, stored.get("op_type")))


def _label(item: Any, value: Value) -> Label:
    stored, shuffle = _checked(dict, item), Shuffle()
    if "perm" in stored:
        shape = tuple(map(_integer, _checked(list, stored.get("shape"))))
        shuffle = Shuffle(shape, _permutation(stored["perm"], len(shape)))
        if min(shape, default=0) < 1 or math.prod(shape) != value.size:
            raise ValueError("not this value's shape")
    tensor = _checked(str, stored.get("tensor"))
    if params := _params(stored, value):
        return Label(tensor, shuffle, params)
    return Label(tensor, shuffle, offset=-_integer(stored.get("zero_point", 0)))


def _params(stored: dict[str, Any], value: Value | None) -> QuantParams | None:
    if (scale := stored.get("scale")) is None:
        return None
    dtype, zero_point = (
        value.dtype if value else DType.UNKNOWN,
        _integer(stored.get("zero_point") or 0),
    )
    if not isinstance(scale, list):
        return QuantParams(dtype, _number(scale), zero_point)
    if value is None or (len(scale),) not in ((1,), value.shape[-1:]):
        raise ValueError("not one scale for each channel")
    return QuantParams(dtype, 1.0, zero_point, tuple(map(_number, scale)))


def _port(item: Any, value: Value | None) -> Encoding:
    stored = _checked(dict, item)
    if (dtype := _checked(str, stored.get("onnx_dtype"))) not in np.sctypeDict:
        raise ValueError("not a numpy type")
    if (perm := stored.get("perm")) is not None:
        perm = _permutation(perm, value.rank if value else len(_checked(list, perm)))
    if (params := _params(stored, value)) and params.channel_scales:
        raise ValueError("not one scale")
    return Encoding(dtype, params, perm, _range(stored.get("range")))


def _range(item: Any) -> tuple[int, int] | None:
    if item is None:
        return None
    low, high = map(_integer, _checked(list, item))
    if low > high:
        raise ValueError("not a range")
    return low, high


def _window(item: Any) -> CacheWindow:
    stored = _checked(dict, item)
    return CacheWindow(_integer(stored.get("axis")), _integer(stored.get("start")))


def _constant(item: Any) -> Any:
    if np.asarray(item).dtype.kind not in "biuf":
        raise ValueError("not an array of numbers")
    return item


def _record(stored: dict[str, Any], block: Block) -> Record:
    def entries(key: str) -> list[tuple[str, Any]]:
        return list(_checked(dict, stored.get(key, {})).items())

    def ports(key: str, values: list[Value]) -> dict[str, Encoding]:
        by_name = {value.name: value for value in values}
        return {name: _port(item, by_name.get(name)) for name, item in entries(key)}

    return Record(
        target=_checked(str, stored.get("target", "generic")),
        inputs=ports("inputs", block.inputs),
        outputs=ports("outputs", block.outputs),
        constants={name: _constant(item) for name, item in entries("constants")},
        states={name: _checked(str, item) for name, item in entries("states")},
        windows={name: _window(item) for name, item in entries("windows")},
        quantize=_optional(str, stored.get("quantize")),
        snr_db={name: _number(item) for name, item in entries("snr_db")},
        float16=_checked(bool, stored.get("float16", False)),
        preprocessing={name: _checked(dict, item) for name, item in entries("preprocessing")},
        agreement={name: _number(item) for name, item in entries("agreement")},
    )
