"""Lowers onnxruntime's float operators, in the domain com.microsoft."""
