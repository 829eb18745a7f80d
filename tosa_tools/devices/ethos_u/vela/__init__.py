"""Runs Vela, and reads what it writes in the names of the ONNX model."""
