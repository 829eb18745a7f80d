"""Holds exact rewrites of the operators that an NPU's compiler refuses or compiles badly."""
