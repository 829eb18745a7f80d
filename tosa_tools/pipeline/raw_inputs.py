"""Lets an input take raw data: a camera's bytes, or a microphone's 16-bit PCM."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from tosa_tools.data.dataset import Dataset
from tosa_tools.ir.builder import constant, filled
from tosa_tools.ir.dead_code import remove_dead_code
from tosa_tools.ir.editing import Editor
from tosa_tools.ir.graph import Graph, Operator, Value
from tosa_tools.ir.provenance import Pixels
from tosa_tools.ir.quant_params import QuantParams
from tosa_tools.options import ConvertOptions, Preprocessing
from tosa_tools.quantizer.analysis.filters import has_constant_weights
from tosa_tools.runtime.ports import Port, Signature
from tosa_tools.spec.shapes import with_size
from tosa_tools.spec.types import Array, DType
from tosa_tools.support.errors import UsageError, wrong_option
from tosa_tools.support.messages import Message, Option

_WHITE, _MIDDLE, _PCM = 255, 128, 32768
_SAME_LEVEL = 1e-3


def take_raw_inputs(
    graph: Graph,
    options: ConvertOptions,
    recorded: Mapping[str, Mapping[str, Any]],
    is_quantized: bool,
) -> None:
    """`recorded` says how the calibration data was read. The option `scaling` takes its place."""
    assert graph.record
    given = vars(options.scaling) if isinstance(options.scaling, Preprocessing) else {}
    for port in Signature.of(graph).inputs:
        asked, stated = (
            options.io_types.get(port.name),
            {k: x for k, x in given.items() if k != "sources" and x is not None},
        )
        settings = Dataset((), **{**recorded.get(port.name, {}), **stated})
        if port.value.dtype.is_float and asked == "uint8":
            _take_pixels(graph, port, _pixels_of(port, settings, graph), is_quantized)
        elif port.value.dtype.is_float and asked == "int16" and settings.audio_max:
            _take_pcm(graph, port, settings.audio_max, is_quantized)


def _pixels_of(port: Port, settings: Dataset, graph: Graph) -> Pixels:
    from tosa_tools.data.pictures import channel_axis, normalization

    assert graph.record
    if not any(map(settings.numbers, ("mean", "std", "pixel_max"))):
        start = f"for '{port.name}' to take pixels, say how the model scales them, with "
        raise UsageError(
            Message(start, Option("pixel_max"), ", ", Option("mean"), " and ", Option("std"))
        )
    expected = next(x for x in Signature.of(graph).expected if x.name == port.name)
    axis = (
        channel_axis(expected) if len(settings.numbers("mean") + settings.numbers("std")) > 2 else 0
    )
    white, mean, std = normalization(settings, expected, port.real_shape[axis] if port.shape else 1)
    known = {"pixel_max": float(white), "mean": mean.tolist(), "std": std.tolist()}
    graph.record.preprocessing[port.name] = graph.record.preprocessing.get(port.name, {}) | known
    scales, offsets = np.broadcast_arrays(white / _WHITE / std, -mean / std)
    return Pixels(tuple(scales.tolist()), tuple(offsets.tolist()), axis)


def _stored_input(editor: Editor, port: Port, dtype: DType) -> Value:
    editor.insert_at_start()
    stored = editor.block.inputs[port.index] = Value(dtype, port.shape, port.name)
    return stored


def _real(editor: Editor, x: Value, params: QuantParams, is_quantized: bool) -> Value:
    if is_quantized:
        return editor.emit("DEQUANTIZE", x, params=params)
    steps = editor.emit(
        "SUB", editor.cast(x, DType.FP32), filled(params.zero_point, DType.FP32, x.rank)
    )
    return editor.multiply(steps, filled(params.scale, DType.FP32, x.rank))


def _take_pcm(graph: Graph, port: Port, audio_max: float, is_quantized: bool) -> None:
    assert graph.record
    params = QuantParams(DType.INT16, audio_max / _PCM)
    graph.record.inputs[port.name] = replace(port.encoding, params=params)
    graph.record.preprocessing.setdefault(port.name, {"audio_max": audio_max})
    with Editor(graph.main) as editor:
        real = _real(editor, _stored_input(editor, port, DType.INT16), params, is_quantized)
        editor.replace_all_uses(port.value, editor.cast(real, port.value.dtype))


def _take_pixels(graph: Graph, port: Port, pixels: Pixels, is_quantized: bool) -> None:
    assert graph.record
    if port.name in graph.record.states:
        raise wrong_option("io_types", f"'{port.name}' is a state, so it takes no pixels")
    graph.record.inputs[port.name] = replace(port.encoding, pixels=pixels)
    scales, offsets = (port.in_stored_layout(x) for x in pixels.arrays(len(port.shape)))
    # One scale and zero point serve all channels. What is left of each goes into the weights.
    black, scale = int(np.rint(np.mean(-offsets / scales)).clip(0, _WHITE)), float(scales.mean())
    factors, shifts = scales / scale, offsets + black * scales
    with Editor(graph.main) as editor:
        stored = _stored_input(editor, port, DType.INT8)
        signed = editor.rescale(stored, DType.INT8, zero_points=(_MIDDLE, 0), input_unsigned=True)
        real = _real(editor, signed, QuantParams(DType.INT8, scale, black - _MIDDLE), is_quantized)
        is_whole = np.allclose(factors, 1) and np.allclose(shifts / scales, 0, atol=_SAME_LEVEL)
        if not (is_whole or (is_quantized and _fold(editor, port.value, factors, shifts, scale))):
            real = editor.multiply(real, constant(factors, DType.FP32))
            real = editor.emit("ADD", real, constant(shifts, DType.FP32))
        editor.replace_all_uses(port.value, editor.cast(real, port.value.dtype))
    remove_dead_code(graph.main)


def _fold(editor: Editor, x: Value, factors: Array, shifts: Array, step: float) -> bool:
    """Put `x * factors + shifts` into the convolution that alone reads it, if there is one."""
    reader = editor.sole_reader(x)
    while (
        reader
        and reader.kind in ("TRANSPOSE", "RESHAPE")
        and (reader.kind == "TRANSPOSE" or factors.size == 1)
    ):
        if reader.kind == "TRANSPOSE":
            factors, shifts = (a.transpose(reader.attributes["perms"]) for a in (factors, shifts))
        reader.output.labels, reader = (), editor.sole_reader(reader.output)
    is_dense = reader and reader.kind == "CONV2D" and has_constant_weights(reader)
    if not (reader and is_dense and reader.inputs[2].data is not None and x.dtype is DType.FP32):
        return False
    if factors.size != factors.shape[-1]:
        return False
    factors, shifts, weights = factors.ravel(), shifts.ravel(), reader.setting(1)
    bias = reader.setting(2) + (weights * shifts).sum((1, 2, 3))
    constants = (constant(a, DType.FP32) for a in (weights * factors, bias))
    source = _with_border(
        editor, reader, np.rint(-shifts / factors / step * (1 - _SAME_LEVEL)) * step
    )
    editor.set_inputs(reader, [source, *constants, *reader.inputs[3:]])
    return True


def _with_border(editor: Editor, convolution: Operator, zeros: Array) -> Value:
    """Pad each channel with the pixel that stands for its zero, to the nearest level."""
    x, pad = convolution.inputs[0], convolution.attributes["pad"]
    if not zeros.any():
        return x
    editor.insert_before(convolution)
    editor.inherit(convolution)
    for axis, ends in ((1, pad[:2]), (2, pad[2:])):
        before, after = (
            [constant(np.broadcast_to(zeros, with_size(x.shape, axis, n)), x.dtype)] if n else []
            for n in ends
        )
        x = editor.emit("CONCAT", *before, x, *after, axis=axis) if any(ends) else x
    convolution.attributes = convolution.attributes | {"pad": (0, 0, 0, 0)}
    return x
