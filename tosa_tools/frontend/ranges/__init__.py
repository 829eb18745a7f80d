"""Checks that 32 bits and static shapes give ONNX's result, and for which inputs."""
