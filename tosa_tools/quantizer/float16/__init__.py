"""Narrows an FP32 graph to FP16, apart from what needs the range or the precision."""
