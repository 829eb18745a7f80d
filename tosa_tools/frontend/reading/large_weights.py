"""Parses an ONNX file without its large weights, which become external data in that same file.

protobuf would copy each weight twice: into the message, and out of it again. Parsing the pieces of
a message one after another is the same as parsing it whole, so the weights can be left out.
"""

from collections.abc import Iterator

from onnx import GraphProto, ModelProto, TensorProto

from tosa_tools.frontend.reading.external_data import MAP_FROM_BYTES

_LARGE = 1 << 16  # Bytes.
_VARINT, _LENGTH_DELIMITED = 0, 2  # protobuf's wire types.

Message = ModelProto | GraphProto | TensorProto


def parse_without_weights(model: ModelProto, data: memoryview, file_name: str) -> None:
    for graph in _merge_around(model, ModelProto.GRAPH_FIELD_NUMBER, data, range(len(data))):
        for whole in _merge_around(model.graph, GraphProto.INITIALIZER_FIELD_NUMBER, data, graph):
            tensor = model.graph.initializer.add()
            raw = list(_merge_around(tensor, TensorProto.RAW_DATA_FIELD_NUMBER, data, whole))
            is_plain = len(raw) == 1 and not (tensor.data_location or tensor.external_data)
            # A larger one would be mapped, and so change if the user saved the model again.
            if is_plain and len(raw[0]) < MAP_FROM_BYTES and not tensor.HasField("raw_data"):
                tensor.data_location = TensorProto.EXTERNAL
                place = {"location": file_name, "offset": raw[0].start, "length": len(raw[0])}
                for key, value in place.items():
                    tensor.external_data.add(key=key, value=str(value))
            else:
                tensor.ParseFromString(data[whole.start : whole.stop])


def _merge_around(message: Message, number: int, data: memoryview, span: range) -> Iterator[range]:
    """Parse a span into the message, but yield where the large fields of this number lie instead.

    Whatever is not understood is left to protobuf, which also finds any damage.
    """
    merged = at = span.start
    while at < span.stop:
        tag, after_tag = _varint(data, at)
        value, start = _varint(data, after_tag)
        stop = start + (value if tag & 7 == _LENGTH_DELIMITED else 0)
        if tag & 7 not in (_VARINT, _LENGTH_DELIMITED) or stop > span.stop:
            break
        if tag >> 3 == number and stop - start >= _LARGE:
            message.MergeFromString(data[merged:at])
            yield range(start, merged := stop)
        at = stop
    message.MergeFromString(data[merged : span.stop])


def _varint(data: memoryview, at: int) -> tuple[int, int]:
    """Return a number and where it ends. A damaged one ends beyond the data."""
    value = 0
    for index, byte in enumerate(data[at : at + 10]):
        value |= (byte & 0x7F) << 7 * index
        if byte < 0x80:
            return value, at + index + 1
    return 0, len(data) + 1
