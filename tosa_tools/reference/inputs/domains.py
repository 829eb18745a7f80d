"""Gives the valid ranges of the integer inputs of onnxruntime's own operators, and of Slice."""

from collections.abc import Iterator

from tosa_tools.reference.ort.runtime import NodeCall

Range = tuple[float, float]

MASK = (0.0, 1.0)
# Maps an operator to the position of each input of indices, and of the table that they index.
_LOOKUPS = {
    "EmbedLayerNormalization": {0: 2, 1: 4, 8: 3},
    "GroupQueryAttention": {9: 7},
    "QEmbedLayerNormalization": {0: 2, 1: 4},
    "RotaryEmbedding": {1: 2},
}
_MASKS = {
    "Attention": 3,
    "EmbedLayerNormalization": 7,
    "MultiHeadAttention": 4,
    "QAttention": 5,
    "QEmbedLayerNormalization": 7,
}


def index_ranges(call: NodeCall) -> Iterator[tuple[int, Range]]:
    """Yield (index, range) for each such input of a call."""
    if call.op_type == "Slice" and call.input(2) is not None:
        yield from _start_range(call)
    if call.domain != "com.microsoft":
        return
    for operand, table in _LOOKUPS.get(call.op_type, {}).items():
        if (indices := call.input(operand)) is not None and call.input(table) is not None:
            # A single position is that of the first of several rows.
            rows = call.inputs[0].shape[-2] if "Rotary" in call.op_type and indices.size == 1 else 1
            yield operand, (0, len(call.inputs[table]) - rows)
    if call.op_type in _MASKS and (mask := call.input(_MASKS[call.op_type])) is not None:
        is_lengths = mask.shape == call.inputs[0].shape[:1]
        yield _MASKS[call.op_type], (1, call.inputs[0].shape[1]) if is_lengths else MASK
    if call.op_type == "GatherBlockQuantized":
        data = call.inputs[0]
        yield 1, (0, data.shape[call.get("gather_axis", 0) % data.ndim] - 1)
    if call.op_type == "GroupQueryAttention" and call.input(6) is not None:
        length, total = call.inputs[0].shape[1], call.inputs[6].item()
        past = 0 if call.input(3) is None else call.inputs[3].shape[2]
        yield 5, (length - 1, min(total, past + length) - 1)


def _start_range(call: NodeCall) -> Iterator[tuple[int, Range]]:
    """Yield the starts at which a slice of the same length stays within its axes."""
    data, starts, ends = call.inputs[:3]
    axes = range(starts.size) if call.input(3) is None else call.inputs[3].ravel().tolist()
    bounds = zip(axes, starts.ravel().tolist(), ends.ravel().tolist(), strict=False)
    spans = [(data.shape[axis % data.ndim], end - start) for axis, start, end in bounds]
    if moving := [(size, span) for size, span in spans if 0 < abs(span) < size]:
        low = max(max(0, -span) for _, span in moving)
        yield 1, (low, min(size - max(span, 1) for size, span in moving))
