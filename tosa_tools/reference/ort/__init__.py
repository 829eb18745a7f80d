"""Runs an ONNX model on onnxruntime, working around the cases that onnxruntime gets wrong."""
