"""Runs an Ethos-U's command stream, and gives the bytes that the NPU would. It has no timing."""
