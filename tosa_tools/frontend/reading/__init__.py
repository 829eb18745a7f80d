"""Reads ONNX files, and the tensors that they hold or point to."""
