"""Turns the products of a dynamically quantised model back into float ones.

onnxruntime's `quantize_dynamic` rounds each product's input at a scale that it computes at run
time. An NPU needs fixed scales, and calibration can find them only for a float product.
"""

from collections.abc import Callable, Iterator, Sequence
from typing import Any

import onnx
from onnx import GraphProto, NodeProto, helper

from tosa_tools.frontend.protos import subgraphs

_FLOAT_FORMS = {"MatMulInteger": "MatMul", "ConvInteger": "Conv"}
_STARTS = ("DynamicQuantizeLinear", "DynamicQuantizeMatMul", "DynamicQuantizeLSTM")


def _graphs(graph: GraphProto) -> Iterator[GraphProto]:
    yield graph
    for node in graph.node:
        for inner in subgraphs(node):
            yield from _graphs(inner)


def quantizes_at_run_time(model: onnx.ModelProto) -> bool:
    return any(node.op_type in _STARTS for graph in _graphs(model.graph) for node in graph.node)


def with_float_products(model: onnx.ModelProto) -> onnx.ModelProto:
    """Return a rewritten copy, or the model itself if it quantises nothing at run time."""
    if not quantizes_at_run_time(model):
        return model
    copy = onnx.ModelProto()
    copy.CopyFrom(model)
    for graph in reversed(list(_graphs(copy.graph))):
        producers = {name: node for node in graph.node for name in node.output}
        nodes = [new for node in graph.node for new in _Rewrite(node, producers).nodes()]
        graph.ClearField("node")
        graph.node.extend(nodes)
    return copy


def _padded(names: Sequence[str], count: int) -> list[str]:
    return [*names, *[""] * count][:count]


class _Rewrite:
    """Replaces the node that ends one product. Those before it are left unused."""

    def __init__(self, last: NodeProto, producers: dict[str, NodeProto]) -> None:
        self._last, self._producers = last, producers
        self._emitted: list[NodeProto] = []
        self._name = last.name

    def nodes(self) -> list[NodeProto]:
        forms: dict[str, Callable[[], bool]] = {
            "Mul": self._scaled_product,
            "MatMulIntegerToFloat": self._integer_to_float,
            "DynamicQuantizeMatMul": self._dynamic_matmul,
            "DynamicQuantizeLSTM": self._lstm,
        }
        if (form := forms.get(self._last.op_type)) is None or not form():
            return [self._last]
        self._emitted[-1].output[:] = self._last.output
        return self._emitted

    def _made_by(self, name: str, *op_types: str) -> NodeProto | None:
        node = self._producers.get(name)
        return node if node and node.op_type in op_types else None

    def _emit(self, op_type: str, *inputs: str, **attributes: Any) -> str:
        result = f"{''.join(self._last.output)}/float/{len(self._emitted)}"
        node = helper.make_node(op_type, inputs, [result], self._name, **attributes)
        self._emitted.append(node)
        return result

    def _float(self, name: str) -> str:
        return self._emit("Cast", name, to=onnx.TensorProto.FLOAT)

    def _steps(self, stored: str, zero_point: str, is_filter: bool = False) -> str:
        """Subtract a zero point. It runs along a matrix's last axis, and a filter's first."""
        real = self._float(stored)
        if not zero_point:
            return real
        if not is_filter:
            return self._emit("Sub", real, self._float(zero_point))
        moved = self._emit("Sub", self._emit("Transpose", real), self._float(zero_point))
        return self._emit("Transpose", moved)

    def _unrounded(self, stored: str, zero_point: str, scales: list[str]) -> str | None:
        """Return what was quantised at run time, and take its scale out of the list."""
        node = self._made_by(stored, "DynamicQuantizeLinear")
        if node is None or node.output[2:] != [zero_point] or node.output[1] not in scales:
            return None
        scales.remove(node.output[1])
        return str(node.input[0])

    def _product(
        self, product: NodeProto, operands: Sequence[str], scales: list[str]
    ) -> str | None:
        a, b, a_point, b_point = operands
        if (x := self._unrounded(a, a_point, scales)) is None:
            return None
        op_type, self._name = _FLOAT_FORMS.get(product.op_type, "MatMul"), product.name
        weights = self._unrounded(b, b_point, scales) or self._steps(b, b_point, op_type == "Conv")
        y = self._emit(op_type, x, weights)
        self._emitted[-1].attribute.extend(product.attribute)
        return self._emit("Mul", y, scales[0]) if scales else y

    def _scaled_product(self) -> bool:
        for sums, scale in (self._last.input[:2], self._last.input[1::-1]):
            cast, scales = self._made_by(sums, "Cast"), self._made_by(scale, "Mul")
            if cast and scales and (product := self._made_by(cast.input[0], *_FLOAT_FORMS)):
                return bool(self._product(product, _padded(product.input, 4), list(scales.input)))
        return False

    def _integer_to_float(self) -> bool:
        a, b, a_scale, b_scale, a_point, b_point, bias = _padded(self._last.input, 7)
        y = self._product(self._last, (a, b, a_point, b_point), [a_scale, b_scale])
        return bool(self._emit("Add", y, bias) if y and bias else y)

    def _dynamic_matmul(self) -> bool:
        x, weights, scale, point, bias = _padded(self._last.input, 5)
        y = self._emit("MatMul", x, self._emit("Mul", self._steps(weights, point), scale))
        return bool(self._emit("Add", y, bias) if bias else y)

    def _lstm(self) -> bool:
        x, w, r, *rest, w_scale, w_point, r_scale, r_point = _padded(self._last.input, 12)
        self._emit(
            "LSTM",
            x,
            self._lstm_weights(w, w_scale, w_point),
            self._lstm_weights(r, r_scale, r_point),
            *rest,
        )
        self._emitted[-1].attribute.extend(self._last.attribute)
        return True

    def _lstm_weights(self, stored: str, scale: str, zero_point: str) -> str:
        """The stored axes are directions, inputs and gates. A scale lacks the last one or two."""
        inputs_first = self._emit("Transpose", self._float(stored), perm=(1, 0, 2))
        point, factor = (self._emit("Flatten", self._float(v)) for v in (zero_point, scale))
        real = self._emit("Mul", self._emit("Sub", inputs_first, point), factor)
        return self._emit("Transpose", real, perm=(1, 2, 0))
