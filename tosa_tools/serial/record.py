"""Stores provenance in the operators' location text (`docs/internals/format.md`).

msgspec checks the types. The json module reads and writes the text, because msgspec's JSON has no
infinity, no NaN and no lone surrogate.
"""

import json
import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Annotated, Any

import msgspec
import numpy as np

from tosa_tools.ir.graph import Block, Operator, Value
from tosa_tools.ir.parts import Part, whole_size
from tosa_tools.ir.provenance import Encoding, Label, Origin, Pixels, Record
from tosa_tools.ir.quant_params import QuantParams
from tosa_tools.ir.shuffle import Shuffle, invert
from tosa_tools.spec.types import DType

VERSION = 1
_PREFIX = f'{{"tosa_tools":{VERSION},'

_Int64 = Annotated[int, msgspec.Meta(ge=1 - 2**63, le=2**63 - 1)]
_Axes = Annotated[tuple[_Int64, ...], msgspec.Meta(max_length=64)]  # numpy's limit.


class _Label(msgspec.Struct, omit_defaults=True):
    tensor: str
    shape: _Axes = ()
    perm: _Axes | None = None
    scale: float | list[float] | None = None
    zero_point: _Int64 | None = None
    parts: tuple[Part, ...] = ()


class _Port(msgspec.Struct):
    onnx_dtype: str
    scale: float | None = None
    zero_point: _Int64 | None = None
    perm: _Axes | None = None
    range: tuple[_Int64, _Int64] | None = None
    pixels: Pixels | None = None


class _Location(msgspec.Struct, omit_defaults=True):
    tosa_tools: int
    node: str | None = None
    op_type: str | None = None
    fused: tuple[Origin, ...] = ()
    labels: list[list[_Label]] | None = None
    input_labels: list[list[_Label]] | None = None
    record: dict[str, Any] | None = None  # The fields of `Record`, with each port as a `_Port`.
    text: str = ""


def location_text(operator: Operator, inputs: Sequence[Value], record: Record | None) -> str:
    """Return the location text that stores an operator's provenance.

    A block's first operator also carries the labels of the block's `inputs`. That of the main block
    carries the `record` as well.
    """
    location = _Location(
        VERSION,
        **(vars(operator.origin) if operator.origin else {}),
        fused=operator.origins[1:],
        labels=_stored_labels(operator.outputs),
        input_labels=_stored_labels(inputs),
        record=_stored_record(record) if record else None,
    )
    if location == _Location(VERSION):
        return operator.location
    location.text = operator.location
    plain = msgspec.to_builtins(location, enc_hook=lambda array: array.tolist())
    return json.dumps(plain, separators=(",", ":"))


def _stored_labels(values: Sequence[Value]) -> list[list[_Label]] | None:
    labels = [[_stored_label(label) for label in value.labels] for value in values]
    return labels if any(labels) else None


def _stored_label(label: Label) -> _Label:
    stored = _Label(label.tensor, parts=label.parts)
    if not label.shuffle.is_identity:
        stored.shape, stored.perm = label.shuffle.shape, label.shuffle.perm
    if params := label.params:
        stored.scale = params.scales.tolist()
    stored.zero_point = (params.zero_point if params else -label.offset) or None
    return stored


def _stored_record(record: Record) -> dict[str, Any]:
    def ports(encodings: dict[str, Encoding]) -> dict[str, _Port]:
        return {name: _stored_port(encoding) for name, encoding in encodings.items()}

    return vars(record) | {"inputs": ports(record.inputs), "outputs": ports(record.outputs)}


def _stored_port(port: Encoding) -> _Port:
    scale, zero_point = (port.params.scale, port.params.zero_point) if port.params else (None, None)
    return _Port(port.onnx_dtype, scale, zero_point, port.perm, port.range, port.pixels)


def restore(block: Block) -> Record | None:
    """Turn our location text back into origins and labels. Any other text is left where it is."""
    record = None
    for index, operator in enumerate(block.operators):
        if operator.location.startswith(_PREFIX):
            try:
                found = _restore(operator, block, first=index == 0)
            except (msgspec.ValidationError, ValueError, OverflowError, RecursionError):
                continue
            record = record if index else found
    return record


def _restore(operator: Operator, block: Block, first: bool) -> Record | None:
    """Parse one operator's location text. Nothing changes unless the whole text is valid."""
    document = json.loads(operator.location)
    stored = msgspec.convert(document, _Location)
    origins = () if stored.node is None else (msgspec.convert(document, Origin), *stored.fused)
    labeled = [
        (value, tuple(_label(label, value) for label in labels))
        for values, each in ((operator.outputs, stored.labels), (block.inputs, stored.input_labels))
        if each is not None
        for value, labels in zip(values, each, strict=True)
    ]
    record = _record(stored.record, block) if first and stored.record is not None else None
    operator.location, operator.origins = stored.text, origins
    for value, labels in labeled:
        value.labels = labels
    return record


def _require(condition: bool, what: str) -> None:
    if not condition:
        raise ValueError(f"not {what}")


def _label(stored: _Label, value: Value) -> Label:
    shape, scale, zero_point = stored.shape, stored.scale, stored.zero_point or 0
    _require(whole_size(value.size, stored.parts) is not None, "parts of a tensor")
    label = Label(stored.tensor, parts=stored.parts)
    if stored.perm is not None:
        _require(sorted(stored.perm) == list(range(len(shape))), "a permutation")
        _require(min(shape, default=0) > 0 and math.prod(shape) == value.size, "this value's shape")
        label = replace(label, shuffle=Shuffle(shape, stored.perm))
    if scale is None:
        return replace(label, offset=-zero_point)
    if isinstance(scale, float):
        return replace(label, params=QuantParams(value.dtype, scale, zero_point))
    _require((len(scale),) in ((1,), value.shape[-1:]), "one scale for each channel")
    return replace(label, params=QuantParams(value.dtype, 1.0, zero_point, tuple(scale)))


def _encoding(port: _Port, value: Value | None) -> Encoding:
    _require(port.onnx_dtype in np.sctypeDict, "a numpy type")
    _require(port.range is None or port.range[0] <= port.range[1], "a range")
    if port.perm is not None:
        rank = value.rank if value else len(port.perm)
        _require(sorted(port.perm) == list(range(rank)), "a permutation")
    if (pixels := port.pixels) and value:
        shape = [value.shape[axis] for axis in invert(port.perm)] if port.perm else value.shape
        counts = {1, *shape[pixels.axis :][:1]} if pixels.axis >= 0 else set()
        _require(value.dtype is DType.INT8 and len(pixels.offsets) in counts, "pixels")
        _require(len(pixels.scales) == len(pixels.offsets) and min(pixels.scales) > 0, "scales")
    dtype = value.dtype if value else DType.UNKNOWN
    params = None if port.scale is None else QuantParams(dtype, port.scale, port.zero_point or 0)
    return Encoding(port.onnx_dtype, params, port.perm, port.range, port.pixels)


def _record(stored: dict[str, Any], block: Block) -> Record:
    def encodings(key: str, values: list[Value]) -> dict[str, Encoding]:
        ports = msgspec.convert(stored.pop(key, {}), dict[str, _Port])
        by_name = {value.name: value for value in values}
        return {name: _encoding(port, by_name.get(name)) for name, port in ports.items()}

    inputs, outputs = encodings("inputs", block.inputs), encodings("outputs", block.outputs)
    record = msgspec.convert(stored, Record)
    _require(all(np.asarray(x).dtype.kind in "biuf" for x in record.constants.values()), "numbers")
    _require(all(abs(x.start) < 2**63 for x in record.windows.values()), "an int64")
    return replace(record, inputs=inputs, outputs=outputs)
