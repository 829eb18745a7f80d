"""Exact rewrites of what an NPU's compiler refuses, or compiles badly."""
