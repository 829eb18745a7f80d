"""Lowerings of ONNX's and onnxruntime's quantised operators."""
