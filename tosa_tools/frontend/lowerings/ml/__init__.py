"""Lowers the numeric operators of ai.onnx.ml, as onnxruntime computes them."""
