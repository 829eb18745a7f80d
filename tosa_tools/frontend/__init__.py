"""Reads ONNX, walks its graph, and lowers each node to TOSA."""
