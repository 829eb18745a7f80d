"""Lowers ONNX's and onnxruntime's quantised operators."""
